// Ordinary loops, most of which give an optimiser little to gain: short and random trip counts, searches, chases, branchy
// bodies, calls and crowded registers. None may become slower.
// parts: add-fields scale-by-field count-in-field copy-bytes zero-words swap-ends least-of-few push-few checked-few dot-few
// parts: mode-few shift-digits xor-key bump-totals pack-bits sum-words sum-floats fill-bytes copy-words copy-backwards
// parts: hash-name mix-gains checked-sum checked-store append-text widen-bytes running-total strided-sum overlapping-copy
// parts: negate-if add-arrays largest count-spaces blend-floats lower-case translate histogram differences checked-copy
// parts: carry-add find-space find-word common-prefix binary-search probe-table skip-and-copy insert-sorted sum-until
// parts: read-varint trim-back mark-until sift-up chase-list chase-indices chase-and-count chase-and-store chase-two
// parts: chase-in-field walk-tree state-machine generator xorshift horner one-pole remainders crc-table keep-odd partition
// parts: merge-runs classify run-lengths bytecodes rare-record escape-text collatz clip-peaks ring-buffer bit-writer
// parts: call-each call-with-fields call-through-pointer call-keeps-floats call-sometimes call-rarely call-after-rows
// parts: call-to-compare call-to-flush call-library many-sums many-fields many-counters many-taps many-streams many-rounds
// parts: many-constants many-checks ragged-rows triangle small-matrices bubble-pass
#include "common.h"

typedef uint64_t U;
typedef struct Node { struct Node *next; int value; } Node;
typedef struct State {
    int *a, *b, *out, *sorted, *links, key, mask, mode, flip, stride, capacity, limit, length, count, tally[10];
    float *f, *g, *weights, gain, bias;
    uint8_t *bytes;
    const uint8_t *text;
    Node *head, *cursor;
    int (*visit)(int);
    U total;
} State;

void touch(void *);
__attribute__((noinline)) static int opaque(int x) { touch(0); return x ^ x >> 3; }
#define CHECK(condition) if (!(condition)) __builtin_trap()
#define LOOP(name) static U name(State *s, int n)

// What `n` is on each call: always 2; 0 to 15 at random; 0 to 63 at random; a random place to start; always 500.
enum { FIXED_SHORT, RANDOM_SHORT, RANDOM_MEDIUM, SEARCH, LONG };

LOOP(add_fields) { for (int i = 0; i < n; i++) s->out[i] = s->a[i] + s->b[i]; return 0; }
LOOP(scale_by_field) { for (int i = 0; i < n; i++) s->f[i] = s->g[i] * s->gain; return 0; }
LOOP(count_in_field) { for (int i = 0; i < n; i++) s->count += s->a[i] & 1; return s->count; }
LOOP(copy_bytes) { for (int i = 0; i < n; i++) s->bytes[i] = s->text[i]; return 0; }
LOOP(zero_words) { for (int i = 0; i < n; i++) s->out[i] = 0; return 0; }
LOOP(swap_ends) { for (int i = 0; i < n; i++) { int t = s->out[i]; s->out[i] = s->out[63 - i], s->out[63 - i] = t; } return 0; }
LOOP(least_of_few) { int m = s->a[0]; for (int i = 0; i < n; i++) m = s->a[i] < m ? s->a[i] : m; return m; }
LOOP(push_few) { s->length = 0; for (int i = 0; i < n; i++) s->out[s->length++] = s->a[i]; return s->length; }
LOOP(checked_few) { for (int i = 0; i < n; i++) { CHECK(i < s->capacity); s->out[i] += s->key; } return 0; }
LOOP(dot_few) { float t = 0; for (int i = 0; i < n; i++) t += s->f[i] * s->g[i]; return t > 0; }
LOOP(mode_few) { for (int i = 0; i < n; i++) s->out[i] = s->mode ? s->a[i] : s->b[i]; return 0; }
LOOP(shift_digits) { U t = 0; for (int i = 0; i < n; i++) t = t * 10 + s->text[i]; return t; }
LOOP(xor_key) { for (int i = 0; i < n; i++) s->bytes[i] ^= s->key; return 0; }
LOOP(bump_totals) { for (int i = 0; i < n; i++) s->total += s->a[i], s->count++; return 0; }
LOOP(pack_bits) { U t = 0; for (int i = 0; i < n; i++) t |= (U)(s->a[i] & 1) << i; return t; }

LOOP(sum_words) { U t = 0; for (int i = 0; i < n; i++) t += s->a[i]; return t; }
LOOP(sum_floats) { float t = 0; for (int i = 0; i < n; i++) t += s->g[i]; return t > 0; }
LOOP(fill_bytes) { for (int i = 0; i < n; i++) s->bytes[i] = s->key; return 0; }
LOOP(copy_words) { for (int i = 0; i < n; i++) s->out[i] = s->a[i]; return 0; }
LOOP(copy_backwards) { while (n--) s->out[n] = s->b[n]; return 0; }
LOOP(hash_name) { unsigned h = 5381; for (int i = 0; i < n; i++) h = h * 33 ^ s->text[i]; return h; }
LOOP(mix_gains) { for (int i = 0; i < n; i++) s->f[i] = s->g[i] * s->gain + s->bias; return 0; }
LOOP(checked_sum) { U t = 0; for (int i = 0; i < n; i++) { CHECK(i < s->capacity); t += s->a[i]; } return t; }
LOOP(checked_store) { for (int i = 0; i < n; i++) { CHECK(i < s->capacity); s->out[i] = i; } return 0; }
LOOP(append_text) { s->length = 0; for (int i = 0; i < n; i++) s->bytes[s->length++] = s->text[i]; return s->length; }
LOOP(widen_bytes) { for (int i = 0; i < n; i++) s->out[i] = s->text[i]; return 0; }
LOOP(running_total) { for (int i = 0; i < n; i++) s->out[i] = s->count += s->a[i] & 3; return 0; }
LOOP(strided_sum) { U t = 0; for (int i = 0; i < n; i++) t += s->a[i * s->stride]; return t; }
LOOP(overlapping_copy) { uint8_t *p = s->bytes + 8; for (int i = 0; i < n; i++) p[i] = p[i - 3] + 1; return 0; }
LOOP(negate_if) { for (int i = 0; i < n; i++) s->out[i] = s->flip ? -s->a[i] : s->a[i]; s->flip = s->b[n + s->count++ % 256] & 1; return 0; }

LOOP(add_arrays) { for (int i = 0; i < n; i++) s->out[i] = s->a[i] + s->b[i]; return 0; }
LOOP(largest) { int m = 0; for (int i = 0; i < n; i++) m = s->a[i] > m ? s->a[i] : m; return m; }
LOOP(count_spaces) { int t = 0; for (int i = 0; i < n; i++) t += s->text[i] == ' '; return t; }
LOOP(blend_floats) { for (int i = 0; i < n; i++) s->f[i] = s->f[i] * 0.5f + s->g[i]; return 0; }
LOOP(lower_case) { for (int i = 0; i < n; i++) s->bytes[i] = s->text[i] | 32; return 0; }
LOOP(translate) { for (int i = 0; i < n; i++) s->bytes[i] = s->text[s->text[i]]; return 0; }
LOOP(histogram) { for (int i = 0; i < n; i++) s->out[s->text[i] & s->mask]++; return 0; }
LOOP(differences) { for (int i = 0; i < n; i++) s->out[i] = s->a[i + 1] - s->a[i]; return 0; }
LOOP(checked_copy) { for (int i = 0; i < n; i++) { CHECK(i < s->capacity); s->out[i] = s->a[i]; } return 0; }
LOOP(carry_add) { U c = 0; for (int i = 0; i < n; i++) c += (U)(unsigned)s->a[i] + (unsigned)s->b[i], s->out[i] = c, c >>= 32; return c; }

LOOP(find_space) { const uint8_t *p = s->text + n; while (*p != ' ') p++; return p - s->text; }
LOOP(find_word) { for (int i = n; i < s->capacity; i++) if ((s->a[i] & 3) == 0) return i; return 0; }
LOOP(common_prefix) { int i = 0; while (i < 64 && (s->text[n + i] ^ s->text[i]) & 6) i++; return i; }
LOOP(binary_search) {
    int low = 0, high = 1024; while (low < high) { int m = (low + high) / 2; if (s->sorted[m] < n * 3) low = m + 1; else high = m; } return
        low;
}
LOOP(probe_table) { unsigned i = n * 2654435761u >> 22; while (s->a[i] & 3) i = (i + 1) & 1023; return i; }
LOOP(skip_and_copy) { int i = n; s->length = 0; while (s->text[i] > ' ') s->bytes[s->length++] = s->text[i++]; return i; }
LOOP(insert_sorted) { int i = 40 + n % 8; while (i > 0 && s->sorted[i - 1] > 100) s->out[i] = s->sorted[i - 1], i--; return i; }
LOOP(sum_until) { U t = 0; for (int i = n; i < s->capacity && t < s->limit; i++) t += s->text[i]; return t; }
LOOP(read_varint) { U t = 0; for (int shift = 0;; shift += 7) { uint8_t c = s->a[n++]; t |= (U)(c & 127) << (shift & 63); if (c < 128) return t; } }
LOOP(trim_back) { int i = n + 16; while (i > 0 && s->text[i - 1] != ' ') i--; return i; }
LOOP(mark_until) { for (int i = n; i < s->capacity; i++) { if (s->b[i] & 1) return i; s->out[i] = s->key, s->count++; } return 0; }
LOOP(sift_up) { int i = n | 512; while (i && s->a[i / 2] > s->a[i]) s->out[i] = s->a[i / 2], i /= 2; return i; }

LOOP(chase_list) { U t = 0; for (Node *p = s->head; n--; p = p->next) t += p->value; return t; }
LOOP(chase_indices) { int j = 0; for (int i = 0; i < n; i++) j = s->links[j]; return j; }
LOOP(chase_and_count) { for (Node *p = s->head; n--; p = p->next) s->total += p->value; return s->total; }
LOOP(chase_and_store) { Node *p = s->head; for (int i = 0; i < n; i++) s->out[i] = p->value, p = p->next; return 0; }
LOOP(chase_two) { Node *p = s->head, *q = p->next->next; for (int i = 0; i < n; i++) p = p->next, q = q->next->next; return p->value + q->value; }
LOOP(chase_in_field) { for (int i = 0; i < n; i++) s->cursor = s->cursor->next; return s->cursor->value; }
LOOP(walk_tree) { int j = 1; for (int i = 0; i < n; i++) j = (2 * j + (s->a[j] > s->b[i])) & 1023; return j; }
LOOP(state_machine) { int q = 0; for (int i = 0; i < n; i++) q = s->links[(q + s->text[i]) & 1023]; return q; }
LOOP(generator) { U x = s->total; for (int i = 0; i < n; i++) x = x * 6364136223846793005u + 1; return s->total = x; }
LOOP(xorshift) { U x = s->total | 1; for (int i = 0; i < n; i++) x ^= x << 13, x ^= x >> 7, x ^= x << 17; return s->total = x; }
LOOP(horner) { float t = 0; for (int i = 0; i < n; i++) t = t * s->gain + s->g[i]; return t > 0; }
LOOP(one_pole) { for (int i = 0; i < n; i++) s->f[i] = s->bias = s->bias * s->gain + s->g[i]; return 0; }
LOOP(remainders) { unsigned t = 1; for (int i = 0; i < n; i++) t = (t * 31 + s->text[i]) % s->limit; return t; }
LOOP(crc_table) { unsigned c = 0; for (int i = 0; i < n; i++) c = s->a[(c ^ s->text[i]) & 255] ^ c >> 8; return c; }
LOOP(keep_odd) { s->length = 0; for (int i = 0; i < n; i++) if (s->a[i] & 1) s->out[s->length++] = s->a[i]; return s->length; }
LOOP(partition) {
    int low = 0, high = 1023; for (int i = 0; i < n; i++) if (s->a[i] < 0) s->out[low++] = s->a[i]; else s->out[high--] = s->a[i]; return
        low;
}
LOOP(merge_runs) { int x = 0, y = 0; for (int i = 0; i < n; i++) s->out[i] = s->a[x] < s->b[y] ? s->a[x++] : s->b[y++]; return x; }
LOOP(classify) {
    for (int i = 0; i < n; i++) if (s->text[i] == ' ') s->count++; else if (s->text[i] < 'h') s->total += 2; else s->length ^= 1; return
        s->total;
}
LOOP(run_lengths) {
    int run = 0, at = 0; for (int i = 0; i < n; i++) if ((s->text[i] ^ s->text[i + 1]) & 8) s->out[at++] = run, run = 0; else run++; return
        at;
}
LOOP(bytecodes) {
    U t = 0; for (int i = 0; i < n; i++) switch (s->text[i] & 7) { case 0: t += s->key; break; case 1: t ^= i; break; case 2: t *= 3; break;
        case 3: s->total = t; break; case 4: t >>= 1; break; default: t++; } return t;
}
LOOP(rare_record) { for (int i = 0; i < n; i++) if (s->a[i] > s->count) s->count = s->a[i], s->length = i; return s->length; }
LOOP(escape_text) { int at = 0; for (int i = 0; i < n; i++) { if (s->text[i] == ' ') s->bytes[at++] = '%'; s->bytes[at++] = s->text[i]; } return at; }
LOOP(collatz) { U t = 0; for (U x = s->key + 27; x != 1 && n--; t++) x = x & 1 ? 3 * x + 1 : x / 2; return t; }
LOOP(clip_peaks) { for (int i = 0; i < n; i++) if (s->g[i] > s->gain) s->f[i] = s->gain, s->count++; else s->f[i] = s->g[i]; return 0; }
LOOP(ring_buffer) { for (int i = 0; i < n; i++) { s->out[s->length] = s->a[i]; if (++s->length >= 37) s->length = 0; } return s->length; }
LOOP(bit_writer) {
    U bits = 0; int held = 0, at = 0; for (int i = 0; i < n; i++) { bits |= (U)(s->text[i] & 31) << held, held += 5; if (held >= 8)
        s->bytes[at++] = bits, bits >>= 8, held -= 8; } return at;
}
LOOP(call_each) { for (int i = 0; i < n; i++) s->total += opaque(s->a[i]); return s->total; }
LOOP(call_with_fields) { for (int i = 0; i < n; i++) s->out[i] = opaque(s->key + i) + s->mask; return 0; }
LOOP(call_through_pointer) { U t = 0; for (int i = 0; i < n; i++) t += s->visit(s->a[i]); return t; }
LOOP(call_keeps_floats) { float t = 0, u = 1; for (int i = 0; i < n; i++) t += s->g[i], u -= t * s->gain, touch(s); return t > u; }
LOOP(call_sometimes) { U t = 0; for (int i = 0; i < n; i++) if ((s->a[i] & 7) == 0) t += opaque(i); else t += s->key; return t; }
LOOP(call_rarely) { for (int i = 0; i < n; i++) { s->total += s->a[i]; if (__builtin_expect(s->text[i] == '\n', 0)) touch(s); } return s->total; }
LOOP(call_after_rows) {
    float top = 0; for (int row = 0; row < 8; row++) { for (int i = 0; i < n / 8; i++) if (s->g[row + i] > top) top = s->g[row + i];
        touch(s); } return top > 0;
}
LOOP(call_to_compare) { int best = 0; for (int i = 0; i < n; i++) if (opaque(s->a[i]) > opaque(s->a[best])) best = i; return best; }
LOOP(call_to_flush) {
    s->length = 0; for (int i = 0; i < n; i++) { if (s->length == 16) touch(s), s->length = 0; s->bytes[s->length++] = s->text[i]; } return
        0;
}
LOOP(call_library) { U t = 0; for (int i = 0; i < n; i++) t += memcmp(s->text + i, s->text + 7, s->stride) < 0; return t; }
LOOP(many_sums) {
    U t[14] = {0}; for (int i = 0; i < n; i++) { U x = s->a[i]; t[0] += x, t[1] ^= x, t[2] += t[0], t[3] += t[1], t[4] ^= t[2], t[5] +=
        t[3], t[6] += t[4], t[7] ^= t[5], t[8] += t[6], t[9] += t[7], t[10] ^= t[8], t[11] += t[9], t[12] += t[10], t[13] ^= t[11]; } return
        t[12] + t[13];
}
LOOP(many_fields) {
    for (int i = 0; i < n; i++) s->out[i] = (s->a[i] + s->key) * s->stride + (s->b[i] & s->mask) + s->limit - s->capacity + s->mode +
        s->text[i] + s->sorted[i] + s->links[i]; return 0;
}
LOOP(many_counters) {
    for (int i = 0; i < n; i++) { int x = s->a[i]; s->tally[0] += x & 1, s->tally[1] += x & 2, s->tally[2] += x & 4, s->tally[3] += x & 8,
        s->tally[4] ^= x, s->tally[5] += x >> 9, s->tally[6] |= x, s->tally[7] -= x, s->tally[8] += i, s->tally[9] ^= i, s->out[i] = x; }
        return s->tally[0];
}
LOOP(many_taps) {
    for (int i = 0; i < n; i++) { float *w = s->weights, *x = s->g + i; s->f[i] = w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3] +
        w[4] * x[4] + w[5] * x[5] + w[6] * x[6] + w[7] * x[7] + w[8] * x[8] + w[9] * x[9] + w[10] * x[10] + w[11] * x[11] + w[12] * x[12] +
        w[13] * x[13] + w[14] * x[14] + w[15] * x[15] + w[16] * x[16] + w[17] * x[17]; } return 0;
}
LOOP(many_streams) {
    for (int i = 0; i < n; i++) s->out[i] = s->a[i] + s->b[i], s->f[i] = s->g[i] + s->links[i], s->bytes[i] = s->text[i] + s->sorted[i];
        return 0;
}
LOOP(many_rounds) {
    unsigned a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8; for (int i = 0; i < n; i++) { unsigned t = h + (e >> 6 | e << 26) + (e
        & f ^ ~e & g) + s->a[i] + s->b[i]; h = g, g = f, f = e, e = d + t, d = c, c = b, b = a, a = t + (a >> 2 | a << 30) + (a & b ^ c); }
        return a + e;
}
LOOP(many_constants) {
    for (int i = 0; i < n; i++) { float x = s->g[i]; s->f[i] = ((((((x * 1.1f + 2.2f) * x + 3.3f) * x + 4.4f) * x + 5.5f) * x + 6.6f) * x +
        7.7f) * x + 8.8f; } return 0;
}
LOOP(many_checks) {
    U t = 0; for (int i = 0; i < n; i++) { CHECK(i < s->capacity); CHECK(i + 2 < s->limit); CHECK(s->links[i] < s->capacity); t +=
        s->a[s->links[i]] + s->b[i + 2]; } return t;
}
LOOP(ragged_rows) { U t = 0; for (int row = 0; row < n / 4; row++) for (int i = 0; i < (s->a[row] & 7); i++) t += s->b[row + i]; return t; }
LOOP(triangle) { for (int row = 0; row < 24; row++) for (int i = 0; i < row; i++) s->out[row] += s->a[i] & s->mask; return n; }
LOOP(small_matrices) {
    for (int at = 0; at < n - 9; at += 9) for (int i = 0; i < 3; i++) for (int j = 0; j < s->stride; j++) s->f[at + 3 * i + j] = s->g[at + 3
        * j + i] * s->gain; return 0;
}
LOOP(bubble_pass) {
    for (int i = 0; i < n; i++) if (s->out[i] > s->out[i + 1]) { int t = s->out[i]; s->out[i] = s->out[i + 1] ^ s->a[i], s->out[i + 1] = t;
        } return 0;
}

static const struct { U (*loop)(State *, int); int lengths; } loops[] = {
    {add_fields, FIXED_SHORT}, {scale_by_field, FIXED_SHORT}, {count_in_field, FIXED_SHORT}, {copy_bytes, FIXED_SHORT},
    {zero_words, FIXED_SHORT}, {swap_ends, FIXED_SHORT}, {least_of_few, FIXED_SHORT}, {push_few, FIXED_SHORT}, {checked_few, FIXED_SHORT},
    {dot_few, FIXED_SHORT}, {mode_few, FIXED_SHORT}, {shift_digits, FIXED_SHORT}, {xor_key, FIXED_SHORT}, {bump_totals, FIXED_SHORT},
    {pack_bits, FIXED_SHORT}, {sum_words, RANDOM_SHORT}, {sum_floats, RANDOM_SHORT}, {fill_bytes, RANDOM_SHORT}, {copy_words, RANDOM_SHORT},
    {copy_backwards, RANDOM_SHORT}, {hash_name, RANDOM_SHORT}, {mix_gains, RANDOM_SHORT}, {checked_sum, RANDOM_SHORT},
    {checked_store, RANDOM_SHORT}, {append_text, RANDOM_SHORT}, {widen_bytes, RANDOM_SHORT}, {running_total, RANDOM_SHORT},
    {strided_sum, RANDOM_SHORT}, {overlapping_copy, RANDOM_SHORT}, {negate_if, RANDOM_SHORT}, {add_arrays, RANDOM_MEDIUM},
    {largest, RANDOM_MEDIUM}, {count_spaces, RANDOM_MEDIUM}, {blend_floats, RANDOM_MEDIUM}, {lower_case, RANDOM_MEDIUM},
    {translate, RANDOM_MEDIUM}, {histogram, RANDOM_MEDIUM}, {differences, RANDOM_MEDIUM}, {checked_copy, RANDOM_MEDIUM},
    {carry_add, RANDOM_MEDIUM}, {find_space, SEARCH}, {find_word, SEARCH}, {common_prefix, SEARCH}, {binary_search, SEARCH},
    {probe_table, SEARCH}, {skip_and_copy, SEARCH}, {insert_sorted, SEARCH}, {sum_until, SEARCH}, {read_varint, SEARCH},
    {trim_back, SEARCH}, {mark_until, SEARCH}, {sift_up, SEARCH}, {chase_list, LONG}, {chase_indices, LONG}, {chase_and_count, LONG},
    {chase_and_store, LONG}, {chase_two, LONG}, {chase_in_field, LONG}, {walk_tree, LONG}, {state_machine, LONG}, {generator, LONG},
    {xorshift, LONG}, {horner, LONG}, {one_pole, LONG}, {remainders, LONG}, {crc_table, LONG}, {keep_odd, LONG}, {partition, LONG},
    {merge_runs, LONG}, {classify, LONG}, {run_lengths, LONG}, {bytecodes, LONG}, {rare_record, LONG}, {escape_text, LONG}, {collatz, LONG},
    {clip_peaks, LONG}, {ring_buffer, LONG}, {bit_writer, LONG}, {call_each, LONG}, {call_with_fields, LONG}, {call_through_pointer, LONG},
    {call_keeps_floats, LONG}, {call_sometimes, LONG}, {call_rarely, LONG}, {call_after_rows, LONG}, {call_to_compare, LONG},
    {call_to_flush, LONG}, {call_library, LONG}, {many_sums, LONG}, {many_fields, LONG}, {many_counters, LONG}, {many_taps, LONG},
    {many_streams, LONG}, {many_rounds, LONG}, {many_constants, LONG}, {many_checks, LONG}, {ragged_rows, LONG}, {triangle, LONG},
    {small_matrices, LONG}, {bubble_pass, LONG},
};

uint64_t run(const unsigned char *text, size_t size, int part) {
    enum { N = 1100, CALLS = 20000 };
    static int a[N], b[N], out[N], sorted[N], links[N];
    static float f[N], g[N];
    static uint8_t bytes[N];
    static Node nodes[1024];
    U random = 1, sum = 0;
#define NEXT (random = random * 6364136223846793005u + 1442695040888963407u, random >> 32)
    for (int i = 0; i < N; i++) a[i] = NEXT, b[i] = NEXT, out[i] = bytes[i] = f[i] = 0, sorted[i] = 3 * i, links[i] = (i * 37 + 11) & 1023;
    for (int i = 0; i < 1024; i++) nodes[i] = (Node){nodes + links[i], i};
    sound(text, g, N);
    State s = {a, b, out, sorted, links, .key = 7, .mask = 63, .mode = 1, .stride = 3, .capacity = N, .limit = 1009, .f = f, .g = g,
               .weights = g + 600, .gain = 0.25f, .bytes = bytes, .text = text, .head = nodes, .cursor = nodes, .visit = opaque};
    // The loop that calls the others is as tight as can be, so that no gain here hides a loss there.
    static const int masks[] = {0, 15, 63, 511, 0}, leasts[] = {2, 0, 0, 0, 500};
    int lengths = loops[part].lengths, mask = masks[lengths], least = leasts[lengths];
    U (*loop)(State *, int) = loops[part].loop;
    int calls = lengths == LONG ? CALLS / 100 : CALLS;
    do sum += loop(&s, least + (NEXT & mask));
    while (--calls);
    return sum + digest(out, sizeof out) + digest(f, sizeof f) + digest(bytes, sizeof bytes);
}
