#version 460
// ggml's own product of ternary weights and floats, which runs where the engine's products are off.
#include "common.glsl"
#include "product.glsl"
#include "levels.glsl"
#include "slices.glsl"

void multiply_slice(uint64_t row, uint slice, inout float sums[tile_columns]) {
    uint index = slice;
    do {
        const uint64_t block = row + index * block_bytes;
        const float scale = scale_of(block);
        [[dont_unroll]] for (uint first = 0; first < block_weights / 4; first += 4) {
            [[unroll]] for (uint each = 0; each < 4; each++) {
                const vec4 weights = four_levels(block, first + each) * scale;
                [[unroll]] for (uint i = 0; i < tile_columns; i++) {
                    const vec4 x =
                        floats4_in(inputs + (column_of(i) * blocks + index) * (4 * block_weights)).at[first + each];
                    sums[i] =
                        fma(weights.w, x.w, fma(weights.z, x.z, fma(weights.y, x.y, fma(weights.x, x.x, sums[i]))));
                }
            }
        }
    } while ((index += slices) < blocks);
}
