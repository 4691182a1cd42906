// FNV-1a, a word at a time.
#include "packet.h"

uint64_t run(struct packet *packet) {
    const uint32_t *words = (const uint32_t *)packet->bytes;
    uint64_t hash = packet->length;
    for (uint64_t i = 0; i < packet->length / 4; i++)
        hash = (hash ^ words[i]) * 0x100000001b3;
    return hash ^ hash >> 32;
}
