// The CPU function of the attention mask.
#include "ambient/ops/ops.h"

namespace ambient::cpu {

void run(const mask_op &op, int thread, int threads) {
    for (int token = thread; token < op.streams * op.tokens; token += threads) {
        for (int key = 0; key < op.keys; key++) {
            op.write(token, key);
        }
    }
}

} // namespace ambient::cpu
