#include "ambient/vulkan/backend.h"

#include "ambient/core/switches.h"
#include "ambient/ops/addresses.h"
#include "ambient/ops/node.h"
#include "ambient/vulkan/record.h"

#include <cstdio>
#include <cstdlib>

namespace ambient::vulkan {
namespace {

// NVIDIA's driver crashes as its libraries are finalised, which would turn a finished run into a failed one. The last
// handler to be registered runs first, so a shader is compiled beforehand: that loads the last of those libraries.
void spare_driver_its_exit(device &card, VkPhysicalDevice physical) {
    constexpr uint32_t nvidia = 0x10de;
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(physical, &properties);
    if (properties.vendorID == nvidia) {
        record({card, {}, VK_NULL_HANDLE}, mask_op());
        on_exit([](int status, void *) { std::fflush(nullptr), std::_Exit(status); }, nullptr);
    }
}

// Null if the shaders cannot run there. They are never freed, because ggml's devices may end first as the process does.
device *card_numbered(size_t number) {
    static std::mutex mutex;
    static std::map<size_t, device *> cards;
    const std::lock_guard<std::mutex> lock(mutex);
    const auto [found, is_new] = cards.try_emplace(number, nullptr);
    if (is_new) {
        const tree::vulkan_handles handles = tree::handles_of(number);
        const auto can = abilities_of(handles.instance, handles.physical, handles.has_byte_dots, handles.has_matrices);
        if (can) {
            spare_driver_its_exit(*(found->second = new device(handles.logical, *can)), handles.physical);
        }
    }
    return found->second;
}

std::optional<weight_format> format_without_shaders(const ggml_tensor *matrix) {
    const bool is_plain = ggml_is_matrix(matrix) && ggml_is_contiguous(matrix);
    return is_plain && matrix->type == GGML_TYPE_PTQ1_0  ? weight_format::ptq1_0
           : is_plain && matrix->type == GGML_TYPE_PQ2_0 ? weight_format::pq2_0
                                                         : std::optional<weight_format>();
}

bool is_dense_array(const ggml_tensor *tensor, ggml_type type) {
    return tensor->type == type && ggml_is_contiguous(tensor);
}

bool is_transform(const ggml_tensor *node) {
    const int64_t size = node->src[0]->ne[0];
    return node->op_params[1] == GGML_HINT_SRC0_IS_HADAMARD && (size == 1024 || size == 4096) &&
           enabled(feature::embedding);
}

bool has_shader(const ggml_tensor *node) {
    if (is_ours(node) && params_of(node).id == op_id::quantise) {
        return !scalars_of<quantise_op>(node).is_deferred && is_ternary(scalars_of<quantise_op>(node).format);
    }
    if (node->op == GGML_OP_MUL_MAT) {
        return (format_without_shaders(node->src[0]) || is_transform(node)) &&
               is_dense_array(node->src[1], GGML_TYPE_F32);
    }
    if (node->op == GGML_OP_GET_ROWS) {
        return format_without_shaders(node->src[0]) && is_dense_array(node->src[1], GGML_TYPE_I32);
    }
    return is_ours(node);
}

struct addresses {
    size_t device;

    void *operator()(const ggml_tensor *tensor) const { return of(tensor->buffer, tensor->data); }

    void *of(ggml_backend_buffer_t buffer, const void *data) const {
        void *address = tree::device_address(device, buffer, data);
        GGML_ASSERT(address && "the device cannot reach this memory");
        return address;
    }
};

void record_for_ggml(const recorder &to, const ggml_tensor *node, addresses address_of) {
    const ggml_tensor *matrix = node->src[0], *given = node->src[1];
    auto *const out = static_cast<float *>(address_of(node));
    const std::optional<weight_format> format = format_without_shaders(matrix);
    if (!format) {
        return record(to, transform_op{int32_t(matrix->ne[0]), int32_t(ggml_nelements(node)),
                                       static_cast<const float *>(address_of(given)), out});
    }
    project_op op = {};
    op.format = *format, op.width = int32_t(matrix->ne[0]), op.out = out;
    op.stack.weights[0] = static_cast<const uint8_t *>(address_of(matrix));
    if (node->op == GGML_OP_GET_ROWS) {
        op.stack.rows[0] = int32_t(ggml_nelements(given)), op.chosen = static_cast<const int32_t *>(address_of(given));
        return record(to, lookup_op{op});
    }
    op.stack.rows[0] = int32_t(matrix->ne[1]), op.columns = int32_t(ggml_nrows(given)), op.in = address_of(given);
    record(to, plain_product_op{op});
}

template <typename Op> void record_ours(const recorder &to, Op op, addresses address_of) {
    if constexpr (std::is_same_v<Op, sift_op>) {
        op.out = static_cast<sifted_row *>(address_of.of(nullptr, op.out));
    } else if constexpr (std::is_same_v<Op, fetch_op>) {
        op.table = static_cast<const uint8_t *>(address_of.of(nullptr, op.table));
    }
    record(to, op);
}

} // namespace

bool claims(const ggml_tensor *node, size_t device) { return has_shader(node) && card_numbered(device); }

bool compute(ggml_backend_vk_context &context, const ggml_tensor *node) {
    const addresses address_of = {tree::device_of(context)};
    device *const card = card_numbered(address_of.device);
    if (!card || !has_shader(node)) {
        return false;
    }
    const tree::vulkan_commands commands = tree::take_over_node(context);
    // ggml's own barriers overlook what our nodes write to their sources.
    if (!commands.follows_barrier) {
        record_barrier(commands.buffer);
    }
    const recorder to = {*card, chosen_tiling(), commands.buffer};
    if (is_ours(node)) {
        with_operation(node, address_of, [&](const auto &op) { record_ours(to, op, address_of); });
    } else {
        record_for_ggml(to, node, address_of);
    }
    return true;
}

uint64_t flops_of(const ggml_tensor *node) {
    if (is_ours(node) && params_of(node).id == op_id::project) {
        return 2 * uint64_t(ggml_nelements(node)) * scalars_of<project_op>(node).width;
    }
    if (is_ours(node) && params_of(node).id == op_id::attend) {
        // Only the card knows how long a bundle's runs are, so this is for a full cache.
        const attend_op op = scalars_of<attend_op>(node);
        return op.tokens > narrow_columns ? 4 * uint64_t(ggml_nelements(node->src[0])) * op.keys : 0;
    }
    return 0;
}

bool keeps_order(ggml_cgraph *graph) {
    return std::any_of(ggml_graph_nodes(graph), ggml_graph_nodes(graph) + ggml_graph_n_nodes(graph), is_ours);
}

void *function_named(ggml_backend_reg_t, const char *name) {
    const address_finder find = [](ggml_backend_dev_t device, ggml_backend_buffer_t buffer) {
        size_t number = 0;
        while (ggml_backend_reg_dev_get(ggml_backend_dev_backend_reg(device), number) != device) {
            number++;
        }
        return tree::device_address(number, buffer, ggml_backend_buffer_get_base(buffer));
    };
    return std::strcmp(name, address_finder_name) == 0 ? reinterpret_cast<void *>(find) : nullptr;
}

} // namespace ambient::vulkan
