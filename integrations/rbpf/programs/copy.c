// Copies the frame, byte by byte.
#include "packet.h"

uint64_t run(struct packet *packet) {
    uint64_t length = packet->length;
    for (uint64_t i = 0; i < length; i++) packet->output[i] = packet->bytes[i];
    return packet->output[length / 2];
}
