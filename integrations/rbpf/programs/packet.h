// What each program is given: an Ethernet frame after its length, and room for output after that.
#include <stdint.h>

enum { CAPACITY = 1528 };

struct packet {
    uint64_t length;
    uint8_t bytes[CAPACITY];
    uint8_t output[CAPACITY];
};
