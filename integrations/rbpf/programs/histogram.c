// Counts bytes in 32 classes, on the stack, and returns the largest count.
#include "packet.h"

uint64_t run(struct packet *packet) {
    uint32_t counts[32] = {0};
    for (uint64_t i = 0; i < packet->length; i++) counts[packet->bytes[i] & 31]++;
    uint64_t most = 0;
    for (int i = 0; i < 32; i++)
        if (counts[i] > most) most = counts[i];
    return most;
}
