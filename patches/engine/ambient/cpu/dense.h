// The dense formats' weights as floats. A test holds them against ggml's.
#pragma once

#include "ambient/cpu/math.h"
#include "ambient/ops/layout.h"

namespace ambient::cpu {

inline float half_at(const uint8_t *bytes) { return half_floats()[bytes[0] | bytes[1] << 8]; }

// out[i] = code(i) * scale + offset
template <int Count, typename Code> void scale_codes(float *__restrict out, float scale, float offset, Code code) {
#pragma GCC unroll 1 // left as a loop, it is vectorised
    for (int i = 0; i < Count; i++) {
        out[i] = float(code(i)) * scale + offset;
    }
}

// One quarter of a block: 32 weights.
inline void unpack_quarter(weight_format format, const uint8_t *row, int block, int quarter, float *out) {
    if (format == weight_format::q8_0) {
        const uint8_t *from = row + (4 * block + quarter) * 34;
        scale_codes<32>(out, half_at(from), 0, [&](int i) { return int8_t(from[2 + i]); });
    } else if (format == weight_format::q4_0) {
        const uint8_t *from = row + (4 * block + quarter) * 18;
        for (int half = 0; half < 2; half++) {
            scale_codes<16>(out + 16 * half, half_at(from), 0,
                            [&](int i) { return (from[2 + i] >> 4 * half & 15) - 8; });
        }
    } else if (format == weight_format::q4_k) {
        // Eight scales and eight minima of six bits share twelve bytes.
        const uint8_t *from = row + block / 2 * 144, *six = from + 4 + quarter;
        const uint8_t *codes = from + 16 + block % 2 * 64 + quarter / 2 * 32;
        const int scale = block % 2 ? (six[8] & 15) | six[0] >> 6 << 4 : six[0] & 63;
        const int least = block % 2 ? six[8] >> 4 | six[4] >> 6 << 4 : six[4] & 63;
        scale_codes<32>(out, half_at(from) * float(scale), -half_at(from + 2) * float(least),
                        [&](int i) { return codes[i] >> quarter % 2 * 4 & 15; });
    } else {
        const uint8_t *from = row + block / 2 * 210;
        for (int half = 0; half < 2; half++) {
            const uint8_t *low = from + block % 2 * 64 + quarter % 2 * 32 + 16 * half;
            const uint8_t *high = from + 128 + block % 2 * 32 + 16 * half;
            const float scale = half_at(from + 208) * float(int8_t(from[192 + block % 2 * 8 + 2 * quarter + half]));
            scale_codes<16>(out + 16 * half, scale, 0, [&](int i) {
                return ((low[i] >> quarter / 2 * 4 & 15) | (high[i] >> 2 * quarter & 3) << 4) - 32;
            });
        }
    }
}

inline void unpack_dense(weight_format format, const uint8_t *row, int block, float *out) {
    for (int quarter = 0; quarter < 4; quarter++) {
        unpack_quarter(format, row, block, quarter, out + 32 * quarter);
    }
}

} // namespace ambient::cpu
