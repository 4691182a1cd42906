// Input for the compressors, and the line by which their runs are compared.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Words from a made-up dictionary, some far more common than others, as in prose.
static char *make_text(size_t size) {
  char *text = malloc(size);
  uint64_t state = 1;
  for (size_t at = 0; at < size;) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    uint64_t word = 1 + (state >> 51 >> (state >> 32) % 12);
    uint64_t letters = word * 0x9e3779b97f4a7c15u >> 8;
    for (int length = 2 + word % 7; length > 0 && at < size; length--, letters /= 26)
      text[at++] = 'a' + letters % 26;
    if (at < size) text[at++] = ' ';
  }
  return text;
}

static void print_digest(const char *bytes, size_t size) {
  uint32_t hash = 0;
  for (size_t i = 0; i < size; i++) hash = hash * 31 + (uint8_t)bytes[i];
  printf("%zu bytes, hash %08x\n", size, hash);
}
