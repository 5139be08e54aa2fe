// The shaders of all operations but the products.
#include "ambient-shaders.h"
#include "ambient/vulkan/dispatch.h"

#include <algorithm>

namespace ambient::vulkan {
namespace {

void record_barrier(VkCommandBuffer commands, VkPipelineStageFlags later, VkAccessFlags accesses) {
    constexpr VkPipelineStageFlags earlier = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                     VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT, accesses};
    vkCmdPipelineBarrier(commands, earlier, later, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

int span_of(int hadamard) { return std::max(hadamard, chunk_weights); }

} // namespace

void record_barrier(VkCommandBuffer commands) {
    record_barrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                   VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
}

void record(const recorder &to, const quantise_op &op) {
    const int side_rows = op.kind == prologue::rms_norm ? op.side_rows : 0;
    const int side_bytes = side_rows == 0 ? 0 : op.side_is_bf16 ? 2 : 4;
    dispatch(to, specialised(shaders::quantise, usual_threads, op.hadamard, op.kind, op.format, op.width, side_bytes),
             {op.width / span_of(op.hadamard) + ceil_div(2 * side_rows, 4), op.columns, 1}, op.x, op.gate, op.weight,
             op.signs, op.out, op.side[0], op.side[1], op.side_out, op.columns, int(op.key_heads), int(op.parts),
             int(op.is_spread), side_rows, op.epsilon);
}

void record(const recorder &to, const transform_op &op) {
    dispatch(to, specialised(shaders::transform, usual_threads, op.size), {ceil_div(op.count, span_of(op.size)), 1, 1},
             op.x, op.out, op.count);
}

void record(const recorder &to, const adapt_op &op) {
    for (int target = 0; target < adapt_op::most_targets && op.rows[target] > 0; target++) {
        const adapt_op::share whole = op.share_of(target, INT32_MAX / 2);
        dispatch(to, specialised(shaders::adapt, usual_threads), {ceil_div(whole.height, usual_threads), op.columns, 1},
                 whole.results, op.of_digits + adapt_op::digit_row(target, 0, 0, op.rank),
                 op.up + size_t(whole.rows_before) * op.rank, op.residual,
                 op.out + size_t(whole.rows_before) * op.columns, whole.height, op.rank, op.digit_rows, op.scale);
    }
}

void record(const recorder &to, const recur_op &op) {
    static_assert(sizeof(sequence_control) == 128, "recur.comp has the same fields");
    constexpr int columns_each = 32;
    const recurrent_layout &layout = op.layout;
    dispatch(to, specialised(shaders::recur, usual_threads),
             {delta_head / columns_each, layout.value_heads, op.sequences}, op.qkv, op.alpha, op.beta, op.conv,
             op.dt_bias, op.decay_rate, op.control, op.cache, op.out, layout.key_heads, layout.value_heads,
             layout.depth, layout.capacity(), layout.row_floats(), layout.inputs(0),
             layout.inputs(1) - layout.inputs(0), layout.journal(0), layout.journal(1) - layout.journal(0),
             layout.entry_floats(), op.layer * layout.snapshot_floats(), op.floor.added, op.floor.least);
}

void record(const recorder &to, const rotate_op &op) {
    uint32_t sections;
    std::memcpy(&sections, op.sections, sizeof sections);
    dispatch(to, specialised(shaders::rotate, attention_head / 4), {op.heads + 2 * op.kv_heads, op.tokens, 1}, op.q,
             op.k, op.v, op.q_weight, op.k_weight, op.positions, op.cells, op.k_cache, op.v_cache, op.out, op.heads,
             op.kv_heads, op.tokens, op.rotated, sections, int(op.spreads_keys), int(op.spreads_values),
             int(op.formats.keys), int(op.formats.values), std::log2(op.frequency_step), op.epsilon);
}

void record(const recorder &to, const attend_op &op) {
    const abilities &can = to.card.can;
    const matrix_shape shape = can.half_matrices.value_or(matrix_shape());
    const int rows = can.shared_bytes >= 48 << 10 ? 32 : 16;
    const variant which =
        specialised(can.half_matrices ? shaders::attend_matrices : shaders::attend_scalars, usual_threads,
                    op.formats.keys, op.formats.values, rows, shape.m, shape.n, shape.k);
    dispatch(to, which, {ceil_div(op.tokens * op.heads / op.kv_heads, rows), op.parts * op.kv_heads, op.streams}, op.q,
             op.k_cache, op.v_cache, op.mask, op.runs, op.out, op.heads, op.kv_heads, op.tokens, op.keys, op.parts,
             uint32_t(op.stream_cells), op.window, op.scale);
}

void record(const recorder &to, const mask_op &op) {
    dispatch(to, specialised(shaders::mask, usual_threads),
             {ceil_div(op.keys, usual_threads), op.streams * op.tokens, 1}, op.positions, op.out, op.keys, op.tokens,
             op.streams);
}

void record(const recorder &to, const pick_op &op) {
    dispatch(to, specialised(shaders::pick, usual_threads), {op.rows, 1, 1}, op.logits, op.tokens, op.drafts, op.out,
             op.count, op.first_draft);
}

void record(const recorder &to, const nominate_op &op) {
    dispatch(to, specialised(shaders::nominate, token_groups::most_members / 4), {op.vocabulary.count, 1, 1}, op.logits,
             op.scores, op.chosen, op.vocabulary.tokens, op.rows, op.quota, op.fading, op.highest_score);
}

void record(const recorder &to, const sift_op &op) {
    dispatch(to, specialised(shaders::sift, token_groups::most_members / 4), {sifted_row::groups, op.rows, 1},
             op.logits, op.out, op.tokens);
    // The host reads these where they lie.
    if (to.commands) {
        record_barrier(to.commands, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    }
}

void record(const recorder &to, const fetch_op &op) {
    dispatch(to, specialised(shaders::fetch, usual_threads), {ceil_div(op.row_bytes, usual_threads), op.rows, 1},
             op.table, op.tokens, op.drafts, op.out, op.row_bytes);
}

} // namespace ambient::vulkan
