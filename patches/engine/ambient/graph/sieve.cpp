#include "ambient/graph/sieve.h"

#include "ambient/graph/pinned.h"

namespace ambient {

std::unique_ptr<sieve> sieve::create(ggml_backend_dev_t device) {
    auto made = std::make_unique<sieve>();
    made->memory = shared_with(device, most_rows * sizeof(sifted_row));
    return made->memory ? std::move(made) : nullptr;
}

const sifted_row *sieve::row(int32_t index) const {
    GGML_ASSERT(!logits || (index >= 0 && index < logits->ne[1]));
    return logits ? rows() + index : nullptr;
}

void sieve::fetch(llama_context *context, int32_t index) const {
    if (row(index)) {
        ggml_backend_tensor_get(logits, llama_get_logits_ith(context, index), index * logits->nb[1], logits->nb[1]);
    }
}

} // namespace ambient
