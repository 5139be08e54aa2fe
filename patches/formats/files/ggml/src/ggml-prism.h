// The PTQ1_0 and PQ2_0 blocks, element by element. Plain C, for the CPU and for CUDA alike.
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define PRISM_INLINE static __host__ __device__ inline
#else
#define PRISM_INLINE static inline
#endif

#define QK_PTQ1_0 128
#define QK_PQ2_0 128

typedef struct {
    uint8_t qs[26]; // base-3 fractions: 24 bytes of five digits, then two of four
    uint16_t d;     // F16
} block_ptq1_0;

typedef struct {
    uint16_t d;     // F16
    uint8_t qs[32]; // four two-bit codes each
} block_pq2_0;

typedef struct {
    int byte;
    int power; // of three; 1 for the most significant digit
} ptq1_0_place;

PRISM_INLINE ptq1_0_place ptq1_0_locate(int element) {
    const int first_element = element < 80 ? 0 : element < 120 ? 80 : 120;
    const int first_byte = first_element / 5;
    const int log2_bytes = element < 80 ? 4 : element < 120 ? 3 : 1;
    const int digit = (element - first_element) >> log2_bytes;
    const ptq1_0_place place = {first_byte + (element & ((1 << log2_bytes) - 1)),
                                (digit & 1 ? 3 : 1) * (digit & 2 ? 9 : 1) * (digit & 4 ? 81 : 1)};
    return place;
}

// A weight is its level times the block's scale.
PRISM_INLINE int ptq1_0_level(const block_ptq1_0 *block, int element) {
    const ptq1_0_place place = ptq1_0_locate(element);
    return (uint8_t)(block->qs[place.byte] * place.power) * 3 / 256 - 1;
}

PRISM_INLINE int pq2_0_level(const block_pq2_0 *block, int element) {
    return (block->qs[element / 4] >> 2 * (element % 4) & 3) - 1;
}
