#version 460
// pick_op, a workgroup to a row.
#include "common.glsl"
#include "teams.glsl"

layout(push_constant) uniform arguments {
    uint64_t logits, tokens, drafts, results;
    uint count, first_draft;
};

shared uint first_best;

void main() {
    const uint row = gl_WorkGroupID.x, at_once = 16;
    floats_in own = floats_in(logits + 4 * uint64_t(row) * count);
    float best = minus_infinity;
    uint index = 0;
    for (uint first = thread; first < count; first += at_once * threads) {
        [[unroll]] for (uint each = 0; each < at_once; each++) {
            const uint i = min(first + each * threads, count - 1);
            const float logit = own.at[i];
            index = logit > best ? i : index;
            best = logit > best ? logit : best;
        }
    }
    if (thread == 0) {
        first_best = count - 1;
    }
    barrier();
    if (best == team_peak(best, threads)) {
        atomicMin(first_best, index);
    }
    barrier();
    if (thread == 0) {
        // Lavapipe makes a load that all threads share even if none takes its branch, so the address is always valid.
        const uint listed = words_in(tokens != 0 ? tokens : logits).at[first_best];
        const uint token = tokens != 0 ? listed : first_best;
        words_out(results).at[row] = token, words_out(drafts).at[first_draft + row] = token;
    }
}
