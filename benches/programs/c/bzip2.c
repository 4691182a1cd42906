// crate: bzip2-sys@0.1.13
// sources: bzip2-1.0.8/blocksort.c bzip2-1.0.8/bzlib.c bzip2-1.0.8/compress.c bzip2-1.0.8/crctable.c
// sources: bzip2-1.0.8/decompress.c bzip2-1.0.8/huffman.c bzip2-1.0.8/randtable.c
// flags: -Ibzip2-1.0.8
#include "bzlib.h"
#include "common.h"

uint64_t run(const unsigned char *text, size_t size) {
    static char packed[1 << 19], plain[1 << 19];
    unsigned length = sizeof packed, restored = sizeof plain;
    if (BZ2_bzBuffToBuffCompress(packed, &length, (char *)text, size, 3, 0, 0) ||
        BZ2_bzBuffToBuffDecompress(plain, &restored, packed, length, 0, 0))
        abort();
    return digest(packed, length) ^ digest(plain, restored);
}
