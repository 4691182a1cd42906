// crate: pcre2-sys@0.2.10
// sources: upstream/src/pcre2_*.c
// except: upstream/src/pcre2_jit_m*.c upstream/src/pcre2_ucptables.c
// flags: -Iupstream/include -Iupstream/src -DPCRE2_CODE_UNIT_WIDTH=8 -DHAVE_CONFIG_H -DHAVE_MEMMOVE -DPCRE2_STATIC
#include "common.h"
#include "pcre2.h"

static uint64_t sum_of_matches(const char *pattern, const unsigned char *text, size_t size) {
    int error;
    size_t at = 0;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_MULTILINE, &error, &at, NULL);
    if (!code) abort();
    pcre2_match_data *match = pcre2_match_data_create_from_pattern(code, NULL);
    uint64_t sum = 0;
    for (at = 0; pcre2_match(code, text, size, at, 0, match, NULL) > 0; sum += at)
        at = pcre2_get_ovector_pointer(match)[1];
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return sum;
}

uint64_t run(const unsigned char *text, size_t size) {
    return sum_of_matches("\\b(\\w)\\w*\\1\\b", text, size) + sum_of_matches("^(?:[a-m]+ ){1,3}[n-z]", text, size) +
           sum_of_matches("(?i)Q(?!u)|x.{2,4}?z", text, size);
}
