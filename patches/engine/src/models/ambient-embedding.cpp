// Embedding rows go to the card as they lie in the file. ggml would unpack them on one thread, while the card waits.
#include "ambient-builder.h"
#include "ambient/switches.h"

#include <numeric>

namespace ambient {
namespace {

class packed_rows_input : public llm_graph_input_i {
  public:
    packed_rows_input(ggml_context *ctx, const ggml_tensor *table, rows run)
        : packed(ggml_new_tensor_2d(ctx, table->type, table->ne[0], run.count)),
          order(ggml_new_tensor_1d(ctx, GGML_TYPE_I32, run.count)), table(table), run(run) {
        ggml_set_input(packed);
        ggml_set_input(order);
    }

    void set_input(const llama_ubatch *ubatch) override {
        const size_t bytes = packed->nb[1];
        for (int64_t row = 0; row < run.count; row++) {
            const char *from = static_cast<const char *>(table->data) + ubatch->token[run.first + row] * table->nb[1];
            ggml_backend_tensor_set(packed, from, row * bytes, bytes);
        }
        std::vector<int32_t> each(run.count);
        std::iota(each.begin(), each.end(), 0);
        ggml_backend_tensor_set(order, each.data(), 0, ggml_nbytes(order));
    }

    bool can_reuse(const llm_graph_params &params) override { return params.ubatch.token != nullptr; }

    ggml_tensor *const packed, *const order;

  private:
    const ggml_tensor *const table;
    const rows run;
};

} // namespace

ggml_tensor *builder::embed_on_device(ggml_tensor *table, rows run) {
    if (!enabled(feature::embedding) || !table->buffer || !ggml_backend_buffer_is_host(table->buffer)) {
        return nullptr;
    }
    auto input = std::make_unique<packed_rows_input>(ctx0, table, run);
    ggml_tensor *unpacked = ggml_get_rows(ctx0, input->packed, input->order);
    if (!ggml_backend_supports_op(backend, unpacked)) {
        return nullptr;
    }
    res->add_input(std::move(input));
    ggml_backend_sched_set_tensor_backend(sched, unpacked, backend);
    return in_ordinary_basis(ctx0, model, table, unpacked);
}

} // namespace ambient
