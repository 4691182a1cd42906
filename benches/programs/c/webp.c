// crate: libwebp-sys@0.14.5
// sources: vendor/src/dec/*.c vendor/src/dsp/*.c vendor/src/enc/*.c vendor/src/utils/*.c vendor/sharpyuv/*.c
// flags: -Ivendor
#include "common.h"
#include "src/webp/decode.h"
#include "src/webp/encode.h"

uint64_t run(const unsigned char *text, size_t size) {
    enum { SIDE = 256 };
    static uint8_t picture[SIDE * SIDE * 4], restored[SIDE * SIDE * 4];
    for (int i = 0; i < SIDE * SIDE * 4; i++)
        picture[i] = i % 4 == 3 ? 255 : (i / 4 % SIDE * (i % 4 + 1) + i / 4 / SIDE * 2) / 3 + text[i / 4] / 4;
    uint64_t sum = 0;
    for (int lossless = 0; lossless < 2; lossless++) {
        uint8_t *file;
        size_t length = lossless ? WebPEncodeLosslessRGBA(picture, SIDE, SIDE / 4, SIDE * 4, &file)
                                 : WebPEncodeRGBA(picture, SIDE, SIDE, SIDE * 4, 80, &file);
        for (int view = 0; view < 4; view++)
            if (!WebPDecodeRGBAInto(file, length, restored, sizeof restored, SIDE * 4)) abort();
        sum = sum * 3 + digest(file, length) + digest(restored, sizeof restored);
        WebPFree(file);
    }
    return sum;
}
