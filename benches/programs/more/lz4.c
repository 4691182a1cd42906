// crate: lz4-sys@1.11.1
// sources: liblz4/lib/lz4.c liblz4/lib/lz4hc.c liblz4/lib/lz4frame.c liblz4/lib/xxhash.c
// flags: -Iliblz4/lib
#include "common.h"
#include "lz4frame.h"

static uint64_t round_trip(const unsigned char *text, size_t size, int level) {
    static char packed[1 << 19], plain[1 << 19];
    LZ4F_preferences_t preferences = {.frameInfo.contentChecksumFlag = LZ4F_contentChecksumEnabled,
                                      .compressionLevel = level};
    size_t length = LZ4F_compressFrame(packed, sizeof packed, text, size, &preferences);
    size_t restored = sizeof plain;
    LZ4F_dctx *context;
    if (LZ4F_isError(length) || LZ4F_createDecompressionContext(&context, LZ4F_VERSION)) abort();
    if (LZ4F_decompress(context, plain, &restored, packed, &length, NULL)) abort();
    LZ4F_freeDecompressionContext(context);
    return digest(packed, length) ^ digest(plain, restored);
}

uint64_t run(const unsigned char *text, size_t size) { return round_trip(text, size, 0) + round_trip(text, size, 4); }
