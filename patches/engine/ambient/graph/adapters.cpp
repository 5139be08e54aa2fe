#include "ambient/graph/adapters.h"

#include "ambient/ops/ops.h"
#include "llama-adapter.h"

#include <cmath>
#include <cstring>
#include <stdexcept>

namespace ambient {
namespace {

std::vector<float> floats_of(const ggml_tensor *tensor) {
    std::vector<uint8_t> bytes(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
    std::vector<float> floats(ggml_nelements(tensor));
    if (tensor->type == GGML_TYPE_F32) {
        std::memcpy(floats.data(), bytes.data(), bytes.size());
    } else {
        ggml_get_type_traits(tensor->type)->to_float(bytes.data(), floats.data(), int64_t(floats.size()));
    }
    return floats;
}

// Brings the largest to `size`, well within what F16 holds. Returns the factor that undoes it.
float normalise(std::vector<float> &values, float size) {
    float peak = 0;
    for (const float value : values) {
        peak = std::max(peak, std::abs(value));
    }
    for (float &value : values) {
        value = peak > 0 ? value / peak * size : 0;
    }
    return peak / size;
}

// Digits are levels plus one. A byte is a fraction of 256 whose first digit is the leading one.
template <int Bytes, int Digits> void pack_base3(const uint8_t *digits, uint8_t *bytes) {
    for (int m = 0; m < Bytes; m++) {
        int number = 0;
        for (int n = 0; n < 5; n++) {
            number = 3 * number + (n < Digits ? digits[n * Bytes + m] : 0);
        }
        bytes[m] = uint8_t(ceil_div(256 * number, 243));
    }
}

void pack_block(weight_format format, const uint8_t *digits, ggml_fp16_t scale, uint8_t *block) {
    if (format == weight_format::ptq1_0) {
        pack_base3<16, 5>(digits, block);
        pack_base3<8, 5>(digits + 80, block + 16);
        pack_base3<2, 4>(digits + 120, block + 24);
        std::memcpy(block + 26, &scale, sizeof scale);
        return;
    }
    for (int e = 0; e < block_weights; e += 4) {
        if (e == 0 || (format == weight_format::q2_0 && e == block_weights / 2)) {
            block = static_cast<uint8_t *>(std::memcpy(block, &scale, sizeof scale)) + sizeof scale;
        }
        *block++ = uint8_t(digits[e] | digits[e + 1] << 2 | digits[e + 2] << 4 | digits[e + 3] << 6);
    }
}

// The rotation keeps products, so a row that goes through the input's own quantiser meets it in the same basis.
std::vector<uint8_t> as_digits(const std::vector<float> &rows, int32_t width, int32_t rank, const fold &form) {
    const std::vector<float> signs = form.signs ? floats_of(form.signs) : std::vector<float>();
    const int32_t count = int32_t(rows.size() / width), blocks = width / block_weights;
    std::vector<activation_record> records(size_t(count) * blocks);
    quantise_op op = {};
    op.format = form.format, op.width = width, op.columns = count;
    op.hadamard = int32_t(form.block_size), op.key_heads = int16_t(form.key_heads);
    op.x = rows.data(), op.signs = form.signs ? signs.data() : nullptr, op.out = records.data();
    cpu::run(op, 0, 1);

    std::vector<uint8_t> packed(adapt_op::digits * records.size() * block_bytes(form.format));
    for (size_t index = 0; index < records.size(); index++) {
        const int32_t block = int32_t(index / count), row = int32_t(index % count);
        int rest[block_weights];
        for (int e = 0; e < block_weights; e++) {
            rest[e] = records[index].quants[slot_of(form.format, e)] + adapt_op::all_ones;
        }
        for (int digit = 0; digit < adapt_op::digits; digit++) {
            uint8_t digits[block_weights];
            for (int e = 0; e < block_weights; e++) {
                digits[e] = uint8_t(rest[e] % 3), rest[e] /= 3;
            }
            const size_t at = size_t(adapt_op::digit_row(row / rank, digit, row % rank, rank)) * blocks + block;
            pack_block(form.format, digits, ggml_fp32_to_fp16(records[index].scale),
                       &packed[at * block_bytes(form.format)]);
        }
    }
    return packed;
}

} // namespace

// The card hands out memory in pieces of 2 MiB, and there are hundreds of terms.
ggml_tensor *low_rank_terms::upload(ggml_type type, int64_t width, int64_t rows, const void *bytes,
                                    ggml_backend_dev_t device) {
    constexpr size_t least_buffer_bytes = 16 << 20;
    const ggml_backend_buffer_type_t kind = ggml_backend_dev_buffer_type(device);
    tensors.emplace_back(ggml_init({ggml_tensor_overhead(), nullptr, true}));
    ggml_tensor *tensor = ggml_set_name(ggml_new_tensor_2d(tensors.back().get(), type, width, rows), "ambient_adapter");
    const size_t needed = ggml_backend_buft_get_alloc_size(kind, tensor) + 2 * ggml_backend_buft_get_alignment(kind);
    if (buffers.empty() || newest.offset + needed > ggml_backend_buffer_get_size(newest.buffer)) {
        ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(kind, std::max(needed, least_buffer_bytes)));
        if (!buffer) {
            throw std::runtime_error("out of memory for an adapter; use a smaller context");
        }
        newest = ggml_tallocr_new(buffers.emplace_back(std::move(buffer)).get());
    }
    ggml_tallocr_alloc(&newest, tensor);
    ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
    return tensor;
}

const low_rank_term &low_rank_terms::of(llama_adapter_lora &adapter, const std::vector<ggml_tensor *> &weights,
                                        const fold &form, ggml_backend_dev_t device) {
    if (const auto known = terms.find({&adapter, weights}); known != terms.end()) {
        return known->second;
    }
    const int64_t width = weights[0]->ne[0];
    int64_t rank = 0;
    for (ggml_tensor *weight : weights) {
        const llama_adapter_lora_weight *pair = adapter.get_weight(weight);
        rank = std::max<int64_t>(rank, pair ? GGML_PAD(pair->b->ne[0], adapt_op::rank_step) : 0);
    }
    std::vector<float> down, up;
    for (ggml_tensor *weight : weights) {
        const size_t down_start = down.size(), up_start = up.size();
        down.resize(down_start + rank * width), up.resize(up_start + weight->ne[1] * rank);
        if (const llama_adapter_lora_weight *pair = adapter.get_weight(weight)) {
            const std::vector<float> a = floats_of(pair->a), b = floats_of(pair->b);
            const float scale = pair->get_scale(adapter.alpha, 1);
            std::copy(a.begin(), a.end(), down.begin() + down_start);
            for (size_t i = 0, own_rank = pair->b->ne[0]; i < b.size(); i++) {
                up[up_start + i / own_rank * rank + i % own_rank] = b[i] * scale;
            }
        }
    }
    const float scale = normalise(down, 4096) * normalise(up, 4096);
    const std::vector<uint8_t> digits = as_digits(down, int32_t(width), int32_t(rank), form);
    std::vector<ggml_fp16_t> halves(up.size());
    ggml_fp32_to_fp16_row(up.data(), halves.data(), int64_t(up.size()));
    return terms[{&adapter, weights}] = {
               upload(weights[0]->type, width, adapt_op::digits * rank * weights.size(), digits.data(), device),
               upload(GGML_TYPE_F16, rank, int64_t(up.size()) / rank, halves.data(), device), scale};
}

} // namespace ambient
