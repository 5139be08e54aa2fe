// The CPU function of the drafter's greedy choice.
#include "ambient/ops/ops.h"

#include <algorithm>

namespace ambient::cpu {

void run(const pick_op &op, int thread, int) {
    if (thread == 0) {
        op.choose(int(std::max_element(op.logits, op.logits + op.count) - op.logits));
    }
}

} // namespace ambient::cpu
