#version 460
// sift_op.
#include "common.glsl"
#include "highest.glsl"

layout(push_constant) uniform arguments {
    uint64_t logits, sifted;
    uint tokens;
};

const uint groups = 256, quota = 16; // see sifted_row

void main() {
    const uint row = gl_WorkGroupID.y;
    const uvec4 ids = own_tokens(groups);
    const bvec4 exists = lessThan(ids, uvec4(tokens));
    const vec4 none = vec4(minus_infinity);
    const vec4 own = mix(none, gathered(logits + 4 * uint64_t(row) * tokens, ids, tokens), exists);
    const bvec4 kept = highest(own, exists, quota);
    const float peak = team_peak(peak_of(mix(none, own, kept)), threads);
    const float bound = team_peak(peak_of(mix(own, none, kept)), threads);
    const uvec2 counted = kept_before_and_in_all(kept);

    words2_out pairs = words2_out(sifted + row * 8 * groups * (1 + quota));
    const uint first_entry = groups + group * quota;
    uint place = first_entry + counted.x;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (kept[i]) {
            pairs.at[place++] = uvec2(ids[i], floatBitsToUint(own[i]));
        }
    }
    if (thread >= counted.y && thread < quota) {
        pairs.at[first_entry + thread] = uvec2(-1, floatBitsToUint(minus_infinity));
    }
    if (thread == 0) {
        pairs.at[group] = floatBitsToUint(vec2(peak, bound));
    }
}
