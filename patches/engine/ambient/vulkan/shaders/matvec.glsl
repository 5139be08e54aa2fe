// project_op on dot products of bytes: narrow batches, and wide ones too where a device has no cooperative matrices.
#include "product.glsl"
#include "slices.glsl"
#include "ternary.glsl"

// Where each thread's loads cost time even at one address, a subgroup fetches its inputs together, and shares them.
layout(constant_id = 6) const bool shares_inputs = false;

const uint record_units = record_bytes / 16, block_units = tile_columns * record_units;
const uint units_each = (block_units + lanes - 1) / lanes;
shared uvec4 shared_units[shares_inputs ? threads / lanes * block_units : 1];

uvec4 load_unit(uint block, uint index, uint unit) {
    return words4_in(inputs + (block * columns + column_of(index)) * record_bytes).at[unit];
}

uvec4 unit_of(uint block, uint index, uint unit) {
    if (shares_inputs) {
        return shared_units[gl_SubgroupID * block_units + index * record_units + unit];
    }
    return load_unit(block, index, unit);
}

void multiply_block(quad held, uint block, inout float sums[tile_columns]) {
    uint digits[32];
    const vec2 scales = unpack_first_block(held, digits);
    ivec2 dots[tile_columns]; // over each part
    float input_scales[tile_columns];
    [[unroll]] for (uint i = 0; i < tile_columns; i++) {
        const uvec2 scale_and_sum = unit_of(block, i, record_units - 1).zw;
        input_scales[i] = uintBitsToFloat(scale_and_sum.x);
        // A digit exceeds its level by one. The halves of Q2_0 cannot share that correction.
        dots[i] = ivec2(format == q2_0 ? 0 : -int(scale_and_sum.y), 0);
    }
    // Scalar loads take a whole record at a time, and there are too few scalar registers for all columns at once.
    const uint units = record_units - 1;
    [[unroll]] for (uint step = 0; step < units * tile_columns; step++) {
        const uint unit = shares_inputs ? step / tile_columns : step % units;
        const uint i = shares_inputs ? step % tile_columns : step / units;
        const ivec4 quants = ivec4(unit_of(block, i, unit));
        [[unroll]] for (uint word = 0; word < 4; word++) {
            const uint some = digits[4 * unit + word];
            dots[i][unit % parts] += dot_of_bytes(int(format == q2_0 ? levels_of(some) : some), quants[word]);
        }
    }
    [[unroll]] for (uint i = 0; i < tile_columns; i++) {
        [[unroll]] for (uint part = 0; part < parts; part++) {
            precise const float scale = scales[part] * input_scales[i];
            precise const float sum = fma(float(dots[i][part]), scale, sums[i]);
            sums[i] = sum;
        }
    }
}

uvec4 fetched[quad_blocks * units_each];

void fetch_inputs(uint first_block) {
    [[unroll]] for (uint i = 0; i < quad_blocks * units_each; i++) {
        const uint unit = min(i % units_each * lanes + gl_SubgroupInvocationID, block_units - 1);
        fetched[i] = load_unit(first_block + i / units_each, unit / record_units, unit % record_units);
    }
}

void share_inputs(const uint block) {
    subgroupBarrier();
    [[unroll]] for (uint i = 0; i < units_each; i++) {
        const uint unit = i * lanes + gl_SubgroupInvocationID;
        if (unit < block_units) {
            shared_units[gl_SubgroupID * block_units + unit] = fetched[block * units_each + i];
        }
    }
    subgroupBarrier();
}

void multiply_quad(uint64_t row, uint index, inout float sums[tile_columns]) {
    quad held = load_quad(row, index);
    if (shares_inputs) {
        fetch_inputs(index * quad_blocks);
    }
    [[unroll]] for (uint block = 0; block < quad_blocks; block++) {
        if (shares_inputs) {
            share_inputs(block);
        }
        multiply_block(held, index * quad_blocks + block, sums);
        drop_first_block(held);
    }
}

void multiply_slice(uint64_t row, uint slice, inout float sums[tile_columns]) {
    const uint quads = blocks / quad_blocks;
    for (uint first = 0; first < quads; first += slices) {
        const bool counts = slice < slices && first + slice < quads;
        // Lavapipe takes a subgroup's barrier for the whole workgroup's, so a subgroup without work goes along.
        if (counts || shares_inputs) {
            float added[tile_columns];
            [[unroll]] for (uint i = 0; i < tile_columns; i++) { added[i] = sums[i]; }
            multiply_quad(row, min(first + slice, quads - 1), added);
            [[unroll]] for (uint i = 0; i < tile_columns; i++) { sums[i] = counts ? added[i] : sums[i]; }
        }
    }
}
