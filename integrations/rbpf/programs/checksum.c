// The Internet checksum.
#include "packet.h"

uint64_t run(struct packet *packet) {
    const uint16_t *words = (const uint16_t *)packet->bytes;
    uint64_t sum = 0;
    for (uint64_t i = 0; i < packet->length / 2; i++) sum += words[i];
    while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
    return ~sum & 0xffff;
}
