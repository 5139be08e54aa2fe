#version 460
// adapt_op, for one target. A workgroup takes some of its rows in one column.
#include "common.glsl"

layout(push_constant) uniform arguments {
    uint64_t products, of_digits, up, residual, results;
    uint height, rank, digit_rows;
    float scale;
};

const uint digits = 6;

shared float low_rank[threads];

void main() {
    const uint column = gl_WorkGroupID.y, row = gl_WorkGroupID.x * threads + thread;
    words2_in own = words2_in(up + 2 * min(row, height - 1) * rank);
    vec4 sums = vec4(0);
    for (uint first = 0; first < rank; first += threads) {
        float joined = 0;
        [[unroll]] for (uint digit = digits; digit > 0; digit--) {
            joined =
                fma(joined, 3,
                    floats_in(of_digits).at[column * digit_rows + (digit - 1) * rank + min(first + thread, rank - 1)]);
        }
        barrier();
        low_rank[thread] = joined;
        barrier();
        for (uint r = 0; r < min(rank - first, threads); r += 4) {
            sums += from_halves(own.at[(first + r) / 4]) *
                    vec4(low_rank[r], low_rank[r + 1], low_rank[r + 2], low_rank[r + 3]);
        }
    }
    if (row < height) {
        const uint at = column * height + row;
        floats_out(results).at[at] =
            sum_of(sums) * scale + floats_in(products).at[at] + (residual != 0 ? floats_in(residual).at[at] : 0);
    }
}
