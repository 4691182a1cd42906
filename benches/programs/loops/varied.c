// Loops from audio, image, text and numerical code, over pointers and over arrays of their own.
// parts: mix-pcm average-rows rgb-to-luma swap-channels split-stereo join-stereo byte-swap premultiply quantise
// parts: squared-error string-length all-equal index-of-least last-match wide-sum hash-lanes delta reverse
// parts: fir cubic norms widen-floats positive-part two-results next-element strided-add keep-if jacobi
// parts: column-scan matrix-vector
#include "common.h"
#define KERNEL __attribute__((noinline)) static
#define EACH(i, n) for (int i = 0; i < (n); i++)

enum { N = 2000, SIDE = 64 };
static float u[N], v[N], w[N], z[N], grid[SIDE][SIDE], next[SIDE][SIDE];

KERNEL void mix_pcm(short *out, short *x, int n) { EACH(i, n) { int s = out[i] + x[i]; out[i] = s > 32767 ? 32767 : s < -32768 ? -32768 : s; } }
KERNEL void average_rows(uint8_t *out, uint8_t *a, uint8_t *b, int n) { EACH(i, n) out[i] = (a[i] + b[i] + 1) / 2; }
KERNEL void rgb_to_luma(uint8_t *out, uint8_t *x, int n) { EACH(i, n) out[i] = (66 * x[3 * i] + 129 * x[3 * i + 1] + 25 * x[3 * i + 2] + 128) >> 8; }
KERNEL void swap_channels(uint8_t *x, int n) { for (; n > 0; n--, x += 4) { uint8_t red = x[0], green = x[1], blue = x[2], alpha = x[3]; x[0] = blue, x[1] = green, x[2] = red, x[3] = ~alpha; } }
KERNEL void split_stereo(float *left, float *right, float *x, int n) { EACH(i, n) left[i] = x[2 * i], right[i] = x[2 * i + 1]; }
KERNEL void join_stereo(short *out, short *left, short *right, int n) { EACH(i, n) *out++ = left[i], *out++ = right[i]; }
KERNEL void byte_swap(uint32_t *x, size_t n) { for (size_t i = 0; i < n; i++) x[i] = __builtin_bswap32(x[i]); }
KERNEL void premultiply(uint8_t *out, uint8_t *x, uint8_t *alpha, int n) { EACH(i, n) out[i] = x[i] * alpha[i] / 255; }
KERNEL void quantise(short *out, short *x, uint16_t *steps, int n) { EACH(i, n) { int size = x[i] < 0 ? -x[i] : x[i], level = size * steps[i] >> 16; out[i] = x[i] < 0 ? -level : level; } }
KERNEL unsigned squared_error(uint8_t *a, uint8_t *b, int n) { unsigned s = 0; EACH(i, n) { int d = a[i] - b[i]; s += d * d; } return s; }
KERNEL size_t string_length(short *s) { short *p = s; while (*p) p++; return p - s; }
KERNEL int all_equal(uint64_t *a, uint64_t *b, int n) { int same = 1; EACH(i, n) if (a[i] != b[i]) same = 0; return same; }
KERNEL int index_of_least(float *x, int n) { int at = 0; float least = x[0]; EACH(i, n) if (x[i] < least) least = x[i], at = i; return at; }
KERNEL int last_match(int *x, int k, int n) { int at = -1; EACH(i, n) if ((x[i] & 255) == k) at = i; return at; }
KERNEL int64_t wide_sum(int *x, int n) { int64_t s = 0; EACH(i, n) s += x[i]; return s; }
KERNEL void hash_lanes(uint32_t *out, uint32_t *x, int n) { EACH(i, n) { uint32_t h = x[i] * 0x9e3779b1u; h ^= h >> 15; out[i] = (h << 13 | h >> 19) + i; } }
KERNEL void delta(int *out, int *x, int n) { int last = 0; EACH(i, n) { int now = x[i]; out[i] = now - last; last = now; } }
KERNEL void reverse(int *out, int *x, int n) { EACH(i, n) out[i] = x[n - 1 - i]; }
KERNEL void fir(float *out, float *x, float *taps, int count, int n) { EACH(i, n) { float s = 0; EACH(k, count) s += taps[k] * x[i + k]; out[i] = s; } }
KERNEL void cubic(double *out, double *x, int n) { EACH(i, n) out[i] = ((0.25 * x[i] - 1.5) * x[i] + 2) * x[i] + 1; }
KERNEL void norms(float *out, float *x, int n) { EACH(i, n) out[i] = x[i] / (1 + x[i] * x[i]); }
KERNEL void widen_floats(double *out, float *x, int n) { EACH(i, n) out[i] = x[i] * 0.1; }
KERNEL void positive_part(void) { EACH(i, N) u[i] = v[i] > 0 ? v[i] * w[i] : z[i]; }
KERNEL void two_results(void) { EACH(i, N) { u[i] = v[i] + w[i]; z[i] = u[i] * w[i]; } }
KERNEL void next_element(void) { EACH(i, N - 1) { u[i] = v[i] * 0.5f; z[i] = u[i + 1] + w[i]; } }
KERNEL void strided_add(void) { EACH(i, N / 2) u[i] = v[2 * i] + w[i]; }
KERNEL void keep_if(float limit) { EACH(i, N) if (v[i] < limit) u[i] = v[i] + w[i]; }
KERNEL void jacobi(void) { for (int i = 1; i < SIDE - 1; i++) for (int j = 1; j < SIDE - 1; j++) next[i][j] = (grid[i - 1][j] + grid[i + 1][j] + grid[i][j - 1] + grid[i][j + 1]) * 0.25f; }
KERNEL void column_scan(void) { EACH(j, SIDE) for (int i = 1; i < SIDE; i++) next[i][j] = next[i - 1][j] + grid[i][j]; }
KERNEL void matrix_vector(int *out, short *m, short *x, int n) { EACH(i, n) { int s = 0; EACH(j, n) s += m[i * n + j] * x[j]; out[i] = s; } }

uint64_t run(const unsigned char *text, size_t size, int part) {
    enum { GAP = 8 * N + 712 };
    static uint64_t arena[5 * GAP / 8], initial[5 * GAP / 8], is_ready;
    static char *volatile hidden = (char *)arena;
    static volatile int count = N, one = 1;
    void *out = hidden, *f = hidden + GAP, *g = hidden + 2 * GAP, *a = hidden + 3 * GAP, *b = hidden + 4 * GAP;
    if (!is_ready++) {
        sound(text, out, 3 * GAP / 4), memcpy(a, text, GAP), memcpy(b, text + 7, GAP), ((short *)a)[N] = 0;
        memcpy(v, f, sizeof v), memcpy(w, g, sizeof w), memcpy(grid, out, sizeof grid), memcpy(initial, arena, sizeof arena);
    }
    memcpy(arena, initial, sizeof arena), memcpy(u, w, sizeof u), memcpy(z, v, sizeof z), memset(next, 0, sizeof next);
    uint64_t sum = 0;
    for (int round = 0; round < 1000; round++) {
        int n = count, k = one;
        switch (part) {
        case 0: mix_pcm(out, a, n); break;
        case 1: average_rows(out, a, b, n); break;
        case 2: rgb_to_luma(out, a, n); break;
        case 3: swap_channels(a, n); break;
        case 4: split_stereo(out, g, f, n); break;
        case 5: join_stereo(out, a, b, n); break;
        case 6: byte_swap(out, n); break;
        case 7: premultiply(out, a, b, n); break;
        case 8: quantise(out, f, b, n); break;
        case 9: sum += squared_error(a, b, n); break;
        case 10: sum += string_length(a + 2 * k); break;
        case 11: sum += all_equal(a, b - k + 1, n); break;
        case 12: sum += index_of_least(f, n); break;
        case 13: sum += last_match(a, 'q' * k, n); break;
        case 14: sum += wide_sum(a, n); break;
        case 15: hash_lanes(out, a, n); break;
        case 16: delta(out, a, n); break;
        case 17: reverse(out, a, n); break;
        case 18: fir(out, f, g, 12 * k, n / 4); break;
        case 19: cubic(out, f, n); break;
        case 20: norms(out, f, n); break;
        case 21: widen_floats(out, f, n); break;
        case 22: positive_part(); break;
        case 23: two_results(); break;
        case 24: next_element(); break;
        case 25: strided_add(); break;
        case 26: keep_if(100 * k); break;
        case 27: jacobi(); break;
        case 28: column_scan(); break;
        case 29: matrix_vector(out, a, b, n / 40); break;
        }
    }
    return sum + digest(out, GAP) + digest(g, GAP) + digest(a, GAP) + digest(u, sizeof u) + digest(z, sizeof z) + digest(next, sizeof next);
}
