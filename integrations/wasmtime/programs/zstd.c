// Compresses text with each of the four main match finders, and restores it.

#include "text.h"
#include "zstd.h"

int main(void) {
  static const struct { int level; size_t size; } runs[] = {
      {1, 3000000}, {3, 3000000}, {7, 1500000}, {16, 300000}};
  size_t capacity = runs[0].size;
  char *text = make_text(capacity), *packed = malloc(capacity), *restored = malloc(capacity);
  for (size_t i = 0; i < sizeof runs / sizeof *runs; i++) {
    size_t size = runs[i].size;
    size_t packed_size = ZSTD_compress(packed, capacity, text, size, runs[i].level);
    if (ZSTD_isError(packed_size)) return 1;
    print_digest(packed, packed_size);
    if (ZSTD_decompress(restored, capacity, packed, packed_size) != size) return 1;
    if (memcmp(text, restored, size) != 0) return 1;
  }
}
