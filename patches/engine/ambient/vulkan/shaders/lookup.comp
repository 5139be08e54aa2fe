#version 460
// Rows of a ternary table as floats. A thread unpacks four weights.
#include "common.glsl"
#include "product.glsl"
#include "levels.glsl"

void main() {
    const uint row = gl_WorkGroupID.y, four = gl_WorkGroupID.x * threads + thread, fours = block_weights / 4;
    if (four < blocks * fours) {
        const uint64_t block = row_address(row) + four / fours * block_bytes;
        floats4_out(results).at[row * blocks * fours + four] = four_levels(block, four % fours) * scale_of(block);
    }
}
