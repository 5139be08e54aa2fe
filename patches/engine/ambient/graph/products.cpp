// How the builder turns a projection into nodes: the quantiser, the products, and the terms of adapters.
#include "ambient/core/options.h"
#include "ambient/graph/adapters.h"
#include "ambient/graph/builder.h"
#include "ambient/graph/placement.h"

#include <utility>

namespace ambient {

ggml_tensor *builder::quantise(pending_input &input, const std::vector<matrix> &readers,
                               const std::vector<matrix> &side) {
    const pending_input source = fuses(input) ? input : pending_input{prologue::none, compute(input)};
    const fold folded = input_form(readers[0]);
    quantise_op op = {};
    op.kind = source.kind;
    op.format = folded.format;
    op.width = int32_t(readers[0].weight->ne[0]);
    op.columns = int32_t(input.columns());
    op.hadamard = int32_t(folded.block_size);
    op.key_heads = int16_t(folded.key_heads);
    op.is_spread = source.is_spread;
    op.parts = source.kind == prologue::attention_join ? int16_t(source.x->ne[1]) : 0;
    op.prefetch_kib = int16_t(is_round ? options().prefetch_kib : 0);
    op.is_deferred = true;
    op.is_deferred =
        allows(feature::fuse_quantiser, unless(has_kernel(own.device, op), obstacle::no_fusion)) && is_round;
    op.epsilon = norm_rms_eps;

    ggml_tensor *first = side.empty() ? nullptr : side[0].weight, *second = side.empty() ? nullptr : side[1].weight;
    const int64_t floats =
        op_traits<quantise_op>::record_bytes(op) / sizeof(float) + (first ? 2 * first->ne[1] * op.columns : 0);
    ggml_tensor *quantised =
        node(op, {source.x, source.gate, source.weight, folded.signs, first, second}, {floats, 1, 1});
    deferred_quantiser = op.is_deferred ? quantised : nullptr;
    return ggml_set_name(quantised, "ambient_quantise");
}

std::vector<ggml_tensor *> builder::multiply(ggml_tensor *quantised, weight_format format,
                                             const std::vector<matrix> &matrices, int64_t columns,
                                             ggml_tensor *residual, ggml_tensor *chosen) {
    project_op op = {};
    op.format = format;
    op.width = int32_t(matrices[0].weight->ne[0]);
    op.columns = int32_t(columns);
    std::vector<ggml_tensor *> sources = {nullptr, nullptr, nullptr, quantised, residual, chosen};
    for (size_t i = 0; i < matrices.size(); i++) {
        sources[i] = matrices[i].weight;
        op.stack.rows[i] = int32_t(chosen ? ggml_nelements(chosen) : matrices[i].weight->ne[1]);
    }
    if (std::exchange(deferred_quantiser, nullptr) == quantised) {
        sources.insert(sources.end(), {quantised->src[0], quantised->src[1]});
    }
    ggml_tensor *all = ggml_set_name(node(op, sources, {op.total_rows(), columns, 1}), "ambient_project");
    using traits = op_traits<project_op>;
    if (last_product && is_round && !chosen) {
        std::copy_n(sources.begin(), traits::most_next_matrices, last_product->src + traits::next_matrices);
    }
    last_product = all;
    // Straight away, so that the quantised input is released before anything else is computed.
    ggml_build_forward_expand(gf, all);
    return matrices.size() == 1 ? std::vector{all} : one_after_another(all, op.stack.rows, matrices.size(), columns);
}

std::vector<ggml_tensor *> builder::one_after_another(ggml_tensor *all, const int32_t *heights, size_t count,
                                                      int64_t columns, size_t offset) {
    std::vector<ggml_tensor *> views;
    for (size_t i = 0; i < count; offset += ggml_nbytes(views[i++])) {
        views.push_back(ggml_view_2d(ctx0, all, heights[i], columns, heights[i] * sizeof(float), offset));
    }
    return views;
}

// The results of matrices that are all ours, then those of `side`, which the quantiser computes if `with_side`.
std::vector<ggml_tensor *> builder::project_together(pending_input &input, const std::vector<matrix> &matrices,
                                                     ggml_tensor *residual, const std::vector<matrix> &side,
                                                     bool with_side) {
    const int64_t columns = input.columns();
    const fold form = input_form(matrices[0]);
    std::vector<ggml_tensor *> weights;
    for (const auto &some : {matrices, side}) {
        for (const matrix &each : some) {
            weights.push_back(each.weight);
        }
    }
    const std::vector<low_rank_term> terms = terms_for(weights, form);
    std::vector<matrix> all = matrices;
    for (const low_rank_term &term : terms) {
        all.push_back({term.digits, nullptr});
    }
    ggml_tensor *quantised = quantise(input, matrices, with_side ? side : std::vector<matrix>());
    std::vector<ggml_tensor *> results;
    for (auto first = all.begin(), end = first; first != all.end(); first = end) {
        end = first + std::min<ptrdiff_t>(max_matrices, all.end() - first);
        const auto some = multiply(quantised, form.format, {first, end}, columns, terms.empty() ? residual : nullptr);
        results.insert(results.end(), some.begin(), some.end());
    }
    const std::vector<ggml_tensor *> of_digits(results.begin() + matrices.size(), results.end());
    results.resize(matrices.size());
    if (with_side) {
        const int32_t heights[] = {int32_t(side[0].weight->ne[1]), int32_t(side[1].weight->ne[1])};
        const size_t start = ggml_nbytes(quantised) - (heights[0] + heights[1]) * columns * sizeof(float);
        const auto thin = one_after_another(quantised, heights, side.size(), columns, start);
        results.insert(results.end(), thin.begin(), thin.end());
    }
    for (size_t i = 0; !with_side && i < side.size(); i++) {
        results.push_back(ggml_mul_mat(ctx0, side[i].weight, compute(input)));
    }
    for (size_t i = 0; i < terms.size(); i++) {
        results = adapt(results, terms[i], of_digits[i], i == 0 ? residual : nullptr);
    }
    return results;
}

// With the scales of this batch.
std::vector<low_rank_term> builder::terms_for(const std::vector<ggml_tensor *> &weights, const fold &form) {
    std::vector<low_rank_term> terms;
    for (const auto &entry : *loras) {
        if (std::any_of(weights.begin(), weights.end(),
                        [&](ggml_tensor *each) { return entry.first->get_weight(each); })) {
            own.adapters = own.adapters ? own.adapters : std::make_shared<low_rank_terms>();
            terms.push_back(own.adapters->of(*entry.first, weights, form, own.device));
            terms.back().scale *= entry.second;
        }
    }
    return terms;
}

std::vector<ggml_tensor *> builder::adapt(const std::vector<ggml_tensor *> &results, const low_rank_term &term,
                                          ggml_tensor *of_digits, ggml_tensor *residual) {
    adapt_op op = {};
    op.columns = int32_t(of_digits->ne[1]);
    op.rank = int32_t(term.up->ne[0]);
    op.digit_rows = int32_t(of_digits->ne[0]);
    op.scale = term.scale;
    std::vector<ggml_tensor *> sources = {nullptr, nullptr, nullptr, nullptr, of_digits, term.up, residual};
    int64_t all_rows = 0;
    for (size_t i = 0; i < results.size(); i++) {
        all_rows += op.rows[i] = int32_t((sources[i] = results[i])->ne[0]);
    }
    ggml_tensor *all = ggml_set_name(node(op, sources, {all_rows, op.columns, 1}), "ambient_adapt");
    ggml_build_forward_expand(gf, all);
    return results.size() == 1 ? std::vector{all} : one_after_another(all, op.rows, results.size(), op.columns);
}

std::vector<ggml_tensor *> builder::project(pending_input &input, const std::vector<matrix> &matrices,
                                            ggml_tensor *residual, const std::vector<matrix> &side) {
    const int64_t columns = input.columns();
    // Rows in fours keep every result aligned for the kernels that read it.
    const bool shared =
        enabled(feature::share) && std::all_of(matrices.begin(), matrices.end(), [&](const matrix &m) {
            return is_ours(m, columns) && m.weight->ne[1] % 4 == 0 && input_form(m) == input_form(matrices[0]);
        });
    const bool is_side_plain = shared && std::none_of(side.begin(), side.end(), [&](const matrix &thin) {
                                   return thin.scale || is_rotated(model, thin.weight);
                               });
    std::vector<ggml_tensor *> results;
    if (shared) {
        results = project_together(input, matrices, residual, is_side_plain ? side : std::vector<matrix>(),
                                   is_side_plain && takes_side(input, side));
    }
    for (size_t i = results.size(); i < matrices.size(); i++) {
        const matrix &m = matrices[i];
        if (is_ours(m, columns)) {
            results.push_back(project_together(input, {m}, residual, {}, false)[0]);
        } else {
            ggml_tensor *product = build_lora_mm(m.weight, compute(input), m.scale);
            results.push_back(residual ? ggml_add(ctx0, product, residual) : product);
        }
    }
    for (size_t i = 0; !is_side_plain && i < side.size(); i++) {
        results.push_back(build_lora_mm(side[i].weight, compute(input), side[i].scale));
    }
    return results;
}

ggml_tensor *builder::project_chosen(ggml_tensor *columns, const matrix &whole, ggml_tensor *chosen) {
    pending_input plain = {prologue::none, columns};
    return multiply(quantise(plain, {whole}, {}), input_form(whole).format, {whole}, columns->ne[1], nullptr,
                    chosen)[0];
}

} // namespace ambient
