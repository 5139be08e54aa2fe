// Graph building blocks that choose between our nodes and upstream's separate operations.
#pragma once

#include "ambient/graph/inputs.h"
#include "ambient/ops/node.h"
#include "ambient/tree/graph.h"
#include "ambient/tree/hadamard.h"

#include <array>

namespace ambient {

// A projection's input, not computed yet: our quantiser may do it on the way.
struct pending_input {
    prologue kind;
    ggml_tensor *x;                // [width, columns], or attention parts
    ggml_tensor *gate = nullptr;   // see prologue
    ggml_tensor *weight = nullptr; // of the norm
    ggml_tensor *computed = nullptr;
    bool is_spread = false; // see quantise_op

    int64_t columns() const { return (gate ? gate : x)->ne[1]; }
};

struct low_rank_term;

// Whether this is the wide batch by which upstream sets memory aside. Its tokens have no lists of sequences.
inline bool only_measures(const llama_ubatch &batch) {
    return batch.n_tokens > narrow_columns && (!batch.seq_id[0] || batch.seq_id[0] == batch.seq_id_unq);
}

// Some trees mix the rows of images with tokens.
inline bool is_text(const llama_ubatch &batch) { return batch.token && !batch.embd; }

inline feature product_of(int64_t columns) { return columns <= invariant_columns ? feature::matvec : feature::gemm; }

struct matrix {
    ggml_tensor *weight;
    ggml_tensor *scale;
};

// A run of a batch's or a matrix's rows.
struct rows {
    int64_t first;
    int64_t count;
};

class builder : public llm_build_delta_net_base {
  protected:
    builder(const llama_model &model, const llm_graph_params &params);

    // Each matrix times the input, as a contiguous [rows, columns]; plus `residual`, if there is only one matrix.
    // `side` are two thin matrices of the same input, whose results come last.
    std::vector<ggml_tensor *> project(pending_input &input, const std::vector<matrix> &matrices,
                                       ggml_tensor *residual = nullptr, const std::vector<matrix> &side = {});

    // The chosen rows of a matrix that `is_ours`, times a narrow input.
    ggml_tensor *project_chosen(ggml_tensor *columns, const matrix &whole, ggml_tensor *chosen);

    // Whether a feature may run, given what stands in its way, which is noted for the report.
    bool allows(feature which, obstacle found) const { return own.features.allow(which, found); }

    // Whether `project` would use our kernels, and what in the matrix keeps them away.
    bool is_ours(const matrix &candidate, int64_t columns) const;
    obstacle product_obstacle(const matrix &candidate) const;

    ggml_tensor *compute(pending_input &input);

    // The embeddings of a run of the batch's tokens, without adapters. Null where ggml has to look them up.
    ggml_tensor *embed_on_device(ggml_tensor *table, rows run);

    // Why the card cannot unpack this table's rows.
    obstacle unpack_obstacle(ggml_tensor *table) const;

    // Whether the next two may be used, for `reader`: the card itself can take rows from the context's table.
    bool can_fetch(feature reader, ggml_tensor *table) const;

    // The embeddings of tokens that are on the device. For the codes among them, see fetch_op.
    ggml_tensor *fetch_embeddings(ggml_tensor *table, ggml_tensor *tokens, ggml_tensor *drafts = nullptr);

    // The embeddings of the batch, whose placeholders stand for the round's drafts.
    ggml_tensor *embed_with_drafts(ggml_tensor *table);

    // What nodes should read in place of an input that the host fills. A graph ends with `finish_uploads`.
    ggml_tensor *uploaded(ggml_tensor *input);
    void finish_uploads();

    // An input that lies on the device.
    ggml_tensor *device_input(ggml_tensor *tensor);

    bool is_adapted(const matrix &candidate) const;
    bool is_plain_f32(const ggml_tensor *weight) const;

    // The sources are in the order of op_traits<Op>::bind.
    template <typename Op>
    ggml_tensor *node(const Op &op, std::vector<ggml_tensor *> sources, std::array<int64_t, 3> shape,
                      ggml_type type = GGML_TYPE_F32) {
        const ggml_custom_op_t on_cpu = [](ggml_tensor *dst, int thread, int threads, void *) {
            cpu::run(decode<Op>(dst), thread, threads);
        };
        ggml_tensor *out = ggml_custom_4d(ctx0, type, shape[0], shape[1], shape[2], 1, sources.data(),
                                          int(sources.size()), on_cpu, GGML_N_TASKS_MAX, nullptr);
        encode(out, op);
        // Left to itself the scheduler may move a node, and its writes to a cache would land in a copy.
        ggml_backend_sched_set_tensor_backend(sched, out, backend);
        return out;
    }

    const llama_model &model;
    const bool is_drafter;
    context_state &own;
    const ggml_backend_t backend;
    const bundle_input *const bundle;
    const bool is_bundle, is_round; // a round is narrow or a bundle: its host's time counts

  private:
    std::unique_ptr<uploads_input> uploads; // null where that is left to ggml
    ggml_tensor *row_numbers = nullptr;
    ggml_tensor *deferred_quantiser = nullptr; // until a product reads it
    ggml_tensor *last_product = nullptr;

    ggml_tensor *unpack(ggml_tensor *table, ggml_tensor *packed);
    std::optional<fold> folding(const ggml_tensor *weight) const;
    bool is_dense(const matrix &candidate) const;
    fold input_form(const matrix &reader) const; // of one that is ours
    bool fuses(const pending_input &input) const;
    bool takes_side(const pending_input &input, const std::vector<matrix> &side) const;
    ggml_tensor *quantise(pending_input &input, const std::vector<matrix> &readers, const std::vector<matrix> &side);
    std::vector<ggml_tensor *> multiply(ggml_tensor *quantised, weight_format format,
                                        const std::vector<matrix> &matrices, int64_t columns, ggml_tensor *residual,
                                        ggml_tensor *chosen = nullptr);
    std::vector<ggml_tensor *> one_after_another(ggml_tensor *all, const int32_t *heights, size_t count,
                                                 int64_t columns, size_t offset = 0);
    std::vector<ggml_tensor *> project_together(pending_input &input, const std::vector<matrix> &matrices,
                                                ggml_tensor *residual, const std::vector<matrix> &side, bool with_side);
    std::vector<low_rank_term> terms_for(const std::vector<ggml_tensor *> &weights, const fold &form);
    std::vector<ggml_tensor *> adapt(const std::vector<ggml_tensor *> &results, const low_rank_term &term,
                                     ggml_tensor *of_digits, ggml_tensor *residual);
};

} // namespace ambient
