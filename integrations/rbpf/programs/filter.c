// Accepts unfragmented TCP over IPv4 to some ports, and picks a queue from the flow.
#include "packet.h"

#define WORD(at) ((uint32_t)frame[at] << 8 | frame[at + 1])

uint64_t run(struct packet *packet) {
    const uint8_t *frame = packet->bytes;
    if (packet->length < 54 || WORD(12) != 0x0800) return 0;
    if (frame[14] != 0x45 || WORD(20) & 0x3fff || frame[22] < 2 || frame[23] != 6) return 0;
    uint32_t source = WORD(34), port = WORD(36);
    if (port != 80 && port != 443 && port < 8000) return 0;
    if ((frame[47] & 3) == 3) return 0;
    uint32_t addresses = (WORD(26) << 16 | WORD(28)) ^ (WORD(30) << 16 | WORD(32));
    return 1 + ((addresses ^ source ^ port) * 0x9e3779b1u >> 24);
}
