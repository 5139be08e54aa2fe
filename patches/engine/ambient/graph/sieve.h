// A round's logits stay on the card, and only the highest of each row cross the bus. A sampler that needs more of a row
// fetches it.
#pragma once

#include "ambient/ops/layout.h"
#include "ggml-cpp.h"
#include "llama.h"

namespace ambient {

class LLAMA_API sieve {
  public:
    static constexpr int64_t most_rows = invariant_columns;

    // Null if the host cannot lock the memory.
    static std::unique_ptr<sieve> create(ggml_backend_dev_t device);

    // Set before a decode whose logits nothing reads but through this.
    bool is_wanted = false;

    // For the graph: where to write, and which logits that stands for, or null.
    sifted_row *rows() const { return static_cast<sifted_row *>(ggml_backend_buffer_get_base(memory.get())); }
    void hold(const ggml_tensor *all) { logits = all; }

    // For a sampler, once the decode has ended. Null if the context has the logits as usual.
    const sifted_row *row(int32_t index) const;

    // Puts a row where llama_get_logits_ith finds it.
    void fetch(llama_context *context, int32_t index) const;

  private:
    ggml_backend_buffer_ptr memory;
    const ggml_tensor *logits = nullptr;
};

} // namespace ambient
