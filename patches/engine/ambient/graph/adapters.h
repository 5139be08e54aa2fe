// A LoRA in the form that our products read.
//
// Its first matrices are rotated like the model's own weights, rounded to 8 bits, and written as six ternary digits.
// So they are just further rows of the product, which has the quantised input at hand anyway. One small launch then
// joins the digits and multiplies by the second matrices.
#pragma once

#include "ambient/tree/hadamard.h"
#include "ggml-alloc.h"
#include "ggml-cpp.h"

#include <map>

namespace ambient {

// For matrices that read one input. Where the adapter leaves one alone or has a lower rank, the rest is zero.
struct low_rank_term {
    ggml_tensor *digits; // ternary [width, matrix, digit, rank]
    ggml_tensor *up;     // F16 [rank, the rows of all the matrices]
    float scale;         // of the two together
};

// Each term is made when a graph first needs it, and kept.
class low_rank_terms {
  public:
    const low_rank_term &of(llama_adapter_lora &adapter, const std::vector<ggml_tensor *> &weights, const fold &form,
                            ggml_backend_dev_t device);

    const std::vector<ggml_backend_buffer_ptr> &memory() const { return buffers; }

  private:
    std::map<std::pair<const llama_adapter_lora *, std::vector<ggml_tensor *>>, low_rank_term> terms;
    std::vector<ggml_context_ptr> tensors;
    std::vector<ggml_backend_buffer_ptr> buffers;
    ggml_tallocr newest = {};

    ggml_tensor *upload(ggml_type type, int64_t width, int64_t rows, const void *bytes, ggml_backend_dev_t device);
};

} // namespace ambient
