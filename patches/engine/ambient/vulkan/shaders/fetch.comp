#version 460
// fetch_op. Each thread copies one byte, so that all reads cross the bus at once.
#include "common.glsl"

layout(push_constant) uniform arguments {
    uint64_t table, tokens, drafts, results;
    uint row_bytes;
};

void main() {
    const uint row = gl_WorkGroupID.y, byte = gl_WorkGroupID.x * threads + thread;
    int token = ints_in(tokens).at[row];
    if (token < 0) {
        token = ints_in(drafts).at[-1 - token];
    }
    if (byte < row_bytes) {
        bytes_out(results).at[row * row_bytes + byte] = bytes_in(table + uint64_t(token) * row_bytes).at[byte];
    }
}
