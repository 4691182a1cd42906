// crate: expat-sys@2.1.6
// sources: expat/lib/xmlparse.c expat/lib/xmlrole.c expat/lib/xmltok.c
// flags: -Iexpat/lib -DHAVE_MEMMOVE -DXML_NS -DXML_DTD -DBYTEORDER=1234 -DXML_CONTEXT_BYTES=1024
#include "common.h"
#include "expat.h"

static void on_element(void *sum, const char *name, const char **attributes) {
    *(uint64_t *)sum = *(uint64_t *)sum * 31 + strlen(name) + (attributes[0] ? attributes[1][0] : 0);
}

static void on_text(void *sum, const char *text, int length) { *(uint64_t *)sum += length * text[0]; }

static char *put(char *at, const void *bytes, size_t size) { return (char *)memcpy(at, bytes, size) + size; }

uint64_t run(const unsigned char *text, size_t size) {
    static char document[1 << 21];
    char *at = put(document, "<words xmlns='urn:words'>", 25);
    for (size_t start = 0, end = 0; end < size; end++) {
        if (text[end] >= 'a') continue;
        const unsigned char *word = text + start;
        size_t length = end - start;
        at = put(put(put(at, "<w", 2), word, length), " is='", 5);
        at = put(put(put(put(at, word, length), "'>&amp;", 7), word, length), "</w", 3);
        at = put(put(at, word, length), ">\n", 2);
        start = end + 1;
    }
    at = put(at, "</words>", 8);

    uint64_t sum = 0;
    XML_Parser parser = XML_ParserCreateNS(NULL, ' ');
    XML_SetHashSalt(parser, 1);
    XML_SetUserData(parser, &sum);
    XML_SetStartElementHandler(parser, on_element);
    XML_SetCharacterDataHandler(parser, on_text);
    if (!XML_Parse(parser, document, at - document, 1)) abort();
    XML_ParserFree(parser);
    return sum;
}
