// Loops as C programs write them, each over arrays that might overlap as far as the compiler can tell.
// parts: scale axpy axpy-down mix-three stencil in-place-shift clamp threshold to-float to-pcm complex-product pairs
// parts: sum-words dot-words count-bytes byte-distance peak-word peak-float checksum blend brighten upper-case grey
// parts: fill copy find-byte mismatch matrix-product transposed-sum lookup short-rows recurrence
#include "common.h"
#define KERNEL __attribute__((noinline)) static

KERNEL void scale(float *x, float k, int n) {
    for (int i = 0; i < n; i++) x[i] *= k;
}
KERNEL void axpy(double *y, double *x, double k, int n) {
    for (int i = 0; i < n; i++) y[i] += k * x[i];
}
KERNEL void axpy_down(float *y, float *x, float k, int n) {
    while (n--) y[n] += k * x[n];
}
KERNEL void mix_three(float *out, float *a, float *b, float *gains, int n) {
    for (int i = 0; i < n; i++) out[i] = a[i] * gains[0] + b[i] * gains[1] + out[i] * gains[2];
}
KERNEL void stencil(float *out, float *x, int n) {
    for (int i = 1; i < n - 1; i++) out[i] = (x[i - 1] + x[i] + x[i + 1]) * 0.33f;
}
KERNEL void in_place_shift(int *x, int by, int n) {
    for (int i = 0; i < n - by; i++) x[i] = x[i + by] ^ i;
}
KERNEL void clamp(float *out, float *x, int n) {
    for (int i = 0; i < n; i++) out[i] = x[i] > 0.3f ? 0.3f : x[i] < -0.3f ? -0.3f : x[i];
}
KERNEL void threshold(int *out, int *x, int k, int n) {
    for (int i = 0; i < n; i++)
        if (x[i] > k)
            out[i] = x[i] - k;
        else
            out[i] = k >> 2;
}
KERNEL void to_float(float *out, short *x, int n) {
    for (int i = 0; i < n; i++) out[i] = x[i] * (1.0f / 32768);
}
KERNEL void to_pcm(short *out, float *x, int n) {
    for (int i = 0; i < n; i++) out[i] = (int)(x[i] * 16384);
}
KERNEL void complex_product(float *out, float *a, float *b, int n) {
    for (int i = 0; i < n; i += 2) {
        float re = a[i] * b[i] - a[i + 1] * b[i + 1], im = a[i] * b[i + 1] + a[i + 1] * b[i];
        out[i] = re, out[i + 1] = im;
    }
}
KERNEL void pairs(double *p, double *v, double dt, int n) {
    for (int i = 0; i < n; i += 2) {
        double x = v[i], y = v[i + 1];
        p[i] += x * dt, p[i + 1] += y * dt;
    }
}
KERNEL unsigned sum_words(unsigned *x, int n) {
    unsigned s = 0;
    for (int i = 0; i < n; i++) s += x[i];
    return s;
}
KERNEL unsigned dot_words(short *a, short *b, int n) {
    unsigned s = 0;
    for (int i = 0; i < n; i++) s += a[i] * b[i];
    return s;
}
KERNEL int count_bytes(uint8_t *x, int n) {
    int s = 0;
    for (int i = 0; i < n; i++)
        if (x[i] == ' ') s++;
    return s;
}
KERNEL int byte_distance(uint8_t *a, uint8_t *b, int n) {
    int s = 0;
    for (int i = 0; i < n; i++) s += a[i] > b[i] ? a[i] - b[i] : b[i] - a[i];
    return s;
}
KERNEL int peak_word(int *x, int n) {
    int top = x[0];
    for (int i = 1; i < n; i++)
        if (x[i] > top) top = x[i];
    return top;
}
KERNEL float peak_float(float *x, int n) {
    float top = x[0];
    for (int i = 1; i < n; i++)
        if (x[i] > top) top = x[i];
    return top;
}
KERNEL uint64_t checksum(uint64_t *x, uint64_t *end) {
    uint64_t s = 0;
    while (x != end) s ^= *x >> 7 ^ *x, x++;
    return s;
}
KERNEL void blend(uint8_t *out, uint8_t *a, uint8_t *b, uint8_t k, int n) {
    for (int i = 0; i < n; i++) out[i] = (a[i] * k + b[i] * (255 - k)) >> 8;
}
KERNEL void brighten(uint8_t *out, uint8_t *x, int n) {
    for (int i = 0; i < n; i++) {
        int y = x[i] + 150;
        out[i] = y > 255 ? 255 : y;
    }
}
KERNEL void upper_case(uint8_t *out, uint8_t *x, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = x[i] >= 'a' && x[i] <= 'z' ? x[i] - 32 : x[i];
}
KERNEL void grey(uint8_t *out, unsigned *x, int n) {
    for (int i = 0; i < n; i++) out[i] = ((x[i] & 255) * 77 + (x[i] >> 8 & 255) * 150 + (x[i] >> 16 & 255) * 29) >> 8;
}
KERNEL void fill(int *x, int k, int n) {
    for (int i = 0; i < n; i++) x[i] = k;
}
KERNEL void copy(uint8_t *out, uint8_t *x, int n) {
    while (n-- > 0) *out++ = *x++;
}
KERNEL int find_byte(uint8_t *x, uint8_t k, int n) {
    for (int i = 0; i < n; i++)
        if (x[i] == k) return i;
    return -1;
}
KERNEL int mismatch(uint8_t *a, uint8_t *b, int n) {
    int i = 0;
    while (i < n && a[i] == b[i]) i++;
    return i;
}
KERNEL void matrix_product(float *c, float *a, float *b, int n) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            float s = 0;
            for (int k = 0; k < n; k++) s += a[i * n + k] * b[k * n + j];
            c[i * n + j] = s;
        }
}
KERNEL void transposed_sum(float *out, float *x, int n) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++) out[j] += x[i * n + j];
}
KERNEL void lookup(int *out, int *table, uint8_t *x, int n) {
    for (int i = 0; i < n; i++) out[i] = table[x[i]] + i;
}
KERNEL void short_rows(float *out, float *x, uint8_t *lengths, int n) {
    for (int row = 0; row < n / 8; row++)
        for (int i = 0; i < (lengths[row] & 7); i++) out[row * 8 + i] += x[i];
}
KERNEL void recurrence(float *y, float *x, int n) {
    for (int i = 1; i < n; i++) y[i] = y[i - 1] * 0.5f + x[i];
}

uint64_t run(const unsigned char *text, size_t size, int part) {
    enum { N = 3000, GAP = 8 * N + 328 };
    static uint64_t arena[5 * GAP / 8], initial[5 * GAP / 8], is_ready;
    static char *volatile hidden = (char *)arena;
    static volatile int count = N, one = 1;
    void *out = hidden, *f = hidden + GAP, *g = hidden + 2 * GAP, *a = hidden + 3 * GAP, *b = hidden + 4 * GAP;
    if (!is_ready++)
        sound(text, out, 3 * GAP / 4), memcpy(a, text, GAP), memcpy(b, text, GAP), memcpy(initial, arena, sizeof arena);
    memcpy(arena, initial, sizeof arena);
    uint64_t sum = 0;
    for (int round = 0; round < 400; round++) {
        int n = count, k = one;
        switch (part) {
        case 0:
            scale(out, -k, n);
            break;
        case 1:
            axpy(out, f, k, n);
            break;
        case 2:
            axpy_down(out, f, k, n);
            break;
        case 3:
            mix_three(out, f, g, f + 400, n);
            break;
        case 4:
            stencil(out, f, n);
            break;
        case 5:
            in_place_shift(out, 3 * k, n);
            break;
        case 6:
            clamp(out, f, n);
            break;
        case 7:
            threshold(out, a, k * 0x6c000000, n);
            break;
        case 8:
            to_float(out, a, n);
            break;
        case 9:
            to_pcm(out, f, n);
            break;
        case 10:
            complex_product(out, f, g, n);
            break;
        case 11:
            pairs(out, f, k, n);
            break;
        case 12:
            sum += sum_words(a, n);
            break;
        case 13:
            sum += dot_words(a, b + 2, n);
            break;
        case 14:
            sum += count_bytes(a, n);
            break;
        case 15:
            sum += byte_distance(a, b + 9, n);
            break;
        case 16:
            sum += peak_word(a, n);
            break;
        case 17:
            sum += peak_float(f, n) * 1000;
            break;
        case 18:
            sum += checksum(a, a + 8 * n);
            break;
        case 19:
            blend(out, a, b + 5, 70 * k, n);
            break;
        case 20:
            brighten(out, a, n);
            break;
        case 21:
            upper_case(out, a, n);
            break;
        case 22:
            grey(out, a, n);
            break;
        case 23:
            fill(out, k, n);
            break;
        case 24:
            copy(out, a, n);
            break;
        case 25:
            sum += find_byte(a, k, n);
            break;
        case 26:
            sum += mismatch(a, b, n);
            break;
        case 27:
            matrix_product(out, f, g, n / 125);
            break;
        case 28:
            transposed_sum(out, f, n / 50);
            break;
        case 29:
            lookup(out, b, a, n);
            break;
        case 30:
            short_rows(out, f, a, n);
            break;
        case 31:
            recurrence(out, f, n);
            break;
        }
    }
    return sum + digest(out, GAP);
}
