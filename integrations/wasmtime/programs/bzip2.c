// Compresses text and restores it.

#include "bzlib.h"
#include "text.h"

void bz_internal_error(int code) { exit(code); }

int main(void) {
  unsigned size = 1500000, packed_size = size, restored_size = size;
  char *text = make_text(size), *packed = malloc(size), *restored = malloc(size);
  if (BZ2_bzBuffToBuffCompress(packed, &packed_size, text, size, 5, 0, 0) != BZ_OK) return 1;
  print_digest(packed, packed_size);
  if (BZ2_bzBuffToBuffDecompress(restored, &restored_size, packed, packed_size, 0, 0) != BZ_OK)
    return 1;
  return restored_size != size || memcmp(text, restored, size) != 0;
}
