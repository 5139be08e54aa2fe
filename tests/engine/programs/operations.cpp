// The engine's CPU functions for ctypes.
#include "ambient/ops/ops.h"

#include <vector>

using namespace ambient;

// The weights of one block, as the product sees them: column e of the input picks element e.
extern "C" void multiply_by_identity(weight_format format, const uint8_t *block, float *weights) {
    std::vector<activation_record> identity(block_weights);
    for (int e = 0; e < block_weights; e++) {
        identity[e].quants[slot_of(format, e)] = 1;
        seal(identity[e], format, 1, 1);
    }
    cpu::run(
        project_op{format, block_weights, block_weights, {{1}, {block}}, identity.data(), nullptr, nullptr, weights}, 0,
        1);
}

// The forward transform, after quantisation.
extern "C" void transform(int width, int key_heads, const float *x, const float *signs, float *out) {
    std::vector<activation_record> records(width / block_weights);
    quantise_op op = {};
    op.width = width, op.columns = 1, op.hadamard = 1024, op.key_heads = key_heads;
    op.x = x, op.signs = signs, op.out = records.data();
    cpu::run(op, 0, 1);
    for (int i = 0; i < width; i++) {
        const activation_record &record = records[i / block_weights];
        out[i] = record.scale * record.quants[slot_of(op.format, i % block_weights)];
    }
}
