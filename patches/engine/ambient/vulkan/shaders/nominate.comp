#version 460
// nominate_op.
#include "common.glsl"
#include "highest.glsl"

layout(push_constant) uniform arguments {
    uint64_t logits, scores, chosen;
    uint tokens, rows, quota;
    float fading, highest_score;
};

void main() {
    const uvec4 ids = own_tokens(gl_NumWorkGroups.x);
    const bvec4 exists = lessThan(ids, uvec4(tokens));
    const float members = team_sum(float(count_of(exists)), threads);
    vec4 own = gathered(scores, ids, tokens) - fading;
    for (uint row = 0; row < rows; row++) {
        const vec4 given = mix(vec4(0), gathered(logits + 4 * uint64_t(row) * tokens, ids, tokens), exists);
        const vec4 rise = given - team_sum(sum_of(given), threads) / members;
        // A logit that is no number must not stay in the scores.
        own = min(mix(own, rise, greaterThan(rise, own)), highest_score);
    }
    const bvec4 kept = highest(own, exists, quota);
    uint place = group * quota + kept_before_and_in_all(kept).x;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (exists[i]) {
            floats_out(scores).at[ids[i]] = own[i];
        }
        if (kept[i]) {
            words_out(chosen).at[place++] = ids[i];
        }
    }
}
