#version 460
// mask_op.
#include "common.glsl"

layout(push_constant) uniform arguments {
    uint64_t positions, results;
    uint keys, tokens, streams;
};

void main() {
    const uint token = gl_WorkGroupID.y, key = gl_WorkGroupID.x * threads + thread;
    if (key < keys) {
        const bool is_seen =
            ints_in(positions).at[streams * tokens + token / tokens * keys + key] <= ints_in(positions).at[token];
        shorts_out(results + 2 * uint64_t(token) * keys).at[key] = uint16_t(is_seen ? 0 : 0xfc00);
    }
}
