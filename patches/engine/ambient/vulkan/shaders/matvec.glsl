// project_op on dot products of bytes: narrow batches, and wide ones too where a device has no cooperative matrices.
#include "product.glsl"
#include "slices.glsl"
#include "ternary.glsl"

void multiply_block(quad held, uint block, inout float sums[tile_columns]) {
    uint digits[32];
    const vec2 scales = unpack_first_block(held, digits);
    [[unroll]] for (uint i = 0; i < tile_columns; i++) {
        words4_in record = words4_in(inputs + (block * columns + column_of(i)) * record_bytes);
        const uvec2 scale_and_sum = words2_in(uint64_t(record)).at[block_weights / 8 + 1];
        // A digit exceeds its level by one. The halves of Q2_0 cannot share that correction.
        int dots[2] = {format == q2_0 ? 0 : -int(scale_and_sum.y), 0};
        [[unroll]] for (uint unit = 0; unit < 8; unit++) {
            const uvec4 quants = record.at[unit];
            [[unroll]] for (uint word = 0; word < 4; word++) {
                const uint some = digits[4 * unit + word];
                dots[unit % 2] += dot_of_bytes(int(format == q2_0 ? levels_of(some) : some), int(quants[word]));
            }
        }
        [[unroll]] for (uint part = 0; part < parts; part++) {
            precise const float scale = scales[part] * uintBitsToFloat(scale_and_sum.x);
            precise const float sum = fma(float(parts == 1 ? dots[0] + dots[1] : dots[part]), scale, sums[i]);
            sums[i] = sum;
        }
    }
}

void multiply_slice(uint64_t row, uint slice, inout float sums[tile_columns]) {
    uint index = slice;
    do {
        quad held = load_quad(row, index);
        [[unroll]] for (uint block = 0; block < quad_blocks; block++) {
            multiply_block(held, index * quad_blocks + block, sums);
            drop_first_block(held);
        }
    } while ((index += slices) < blocks / quad_blocks);
}
