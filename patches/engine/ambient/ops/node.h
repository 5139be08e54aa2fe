// How an operation rides on a GGML_OP_CUSTOM node: its leading scalars in the op_params that ggml leaves free, and its
// pointers as the node's sources, in the order that `bind` reads them.
#pragma once

#include "ambient/ops/ops.h"
#include "ggml.h"

#include <algorithm>
#include <cstring>
#include <optional>

namespace ambient {

enum class op_id : int32_t { quantise, project, recur, rotate, attend, pick, fetch, mask, nominate, sift, adapt };

struct node_params {
    static constexpr uint32_t current_magic = 0x414d4201; // "AMB" and a version

    char ggml_part[24]; // function, task count, user data
    uint32_t magic;
    op_id id;
    char scalars[32];
};
static_assert(sizeof(node_params) == GGML_MAX_OP_PARAMS);

inline node_params params_of(const ggml_tensor *node) {
    node_params params;
    std::memcpy(&params, node->op_params, sizeof params);
    return params;
}

inline bool is_ours(const ggml_tensor *node) {
    return node->op == GGML_OP_CUSTOM && params_of(node).magic == node_params::current_magic;
}

inline std::optional<cache_format> cache_format_of(ggml_type type) {
    return type == GGML_TYPE_F16    ? cache_format::f16
           : type == GGML_TYPE_Q8_0 ? cache_format::q8_0
           : type == GGML_TYPE_Q4_0 ? cache_format::q4_0
                                    : std::optional<cache_format>();
}

inline cache_formats formats_of(const ggml_tensor *keys, const ggml_tensor *values) {
    return {*cache_format_of(keys->type), *cache_format_of(values->type)};
}

template <typename Op> struct op_traits;

// The operation's first `ScalarBytes` ride in the node's parameters.
template <op_id Id, size_t ScalarBytes> struct carried_as {
    static constexpr op_id id = Id;
    static constexpr size_t scalar_bytes = ScalarBytes;
};

// A node, and the way from a tensor to the address that a kernel needs.
template <typename AddressOf> struct addressed_node {
    const ggml_tensor *tensor;
    AddressOf address_of;

    void *data() const { return address_of(tensor); }

    // Points each of `fields` at the next source's data.
    template <typename... Pointers> void bind_sources(Pointers *&...fields) const {
        static_assert(sizeof...(fields) < GGML_MAX_SRC);
        const ggml_tensor *const *source = tensor->src;
        ((fields = *source ? static_cast<Pointers *>(address_of(*source)) : nullptr, source++), ...);
    }
};

struct own_address {
    void *operator()(const ggml_tensor *tensor) const { return tensor->data; }
};

template <>
struct op_traits<quantise_op> : carried_as<op_id::quantise, offsetof(quantise_op, epsilon) + sizeof(float)> {
    // The side rows' results follow the records.
    static size_t record_bytes(const quantise_op &op) {
        return size_t(ambient::record_bytes(op.format)) * (op.width / block_weights) * op.columns;
    }

    template <typename Node> static void bind(quantise_op &op, const Node &node) {
        node.bind_sources(op.x, op.gate, op.weight, op.signs, op.side[0], op.side[1]);
        const ggml_tensor *side = node.tensor->src[4];
        op.out = node.data();
        op.side_rows = side ? int32_t(side->ne[1]) : 0;
        op.side_is_bf16 = side && side->type == GGML_TYPE_BF16;
        op.side_out = static_cast<float *>(node.data()) + record_bytes(op) / sizeof(float);
    }
};

template <>
struct op_traits<project_op> : carried_as<op_id::project, offsetof(project_op, stack) + sizeof(matrix_stack::rows)> {
    // Further sources, which only a card reads. The first product of a deferred quantiser holds that one's inputs, so
    // that they stay allocated. Any product may name the next one's first matrices, to be prefetched.
    static constexpr int quantiser = 3, held_inputs = 6, next_matrices = 8, most_next_matrices = 2;
    static_assert(next_matrices + most_next_matrices <= GGML_MAX_SRC);

    template <typename Node> static void bind(project_op &op, const Node &node) {
        node.bind_sources(op.stack.weights[0], op.stack.weights[1], op.stack.weights[2], op.in, op.residual, op.chosen);
        op.out = static_cast<float *>(node.data());
    }
};

template <> struct op_traits<adapt_op> : carried_as<op_id::adapt, offsetof(adapt_op, scale) + sizeof(float)> {
    template <typename Node> static void bind(adapt_op &op, const Node &node) {
        node.bind_sources(op.results[0], op.results[1], op.results[2], op.results[3], op.of_digits, op.up, op.residual);
        op.out = static_cast<float *>(node.data());
    }
};

template <> struct op_traits<recur_op> : carried_as<op_id::recur, offsetof(recur_op, floor) + sizeof(length_floor)> {
    template <typename Node> static void bind(recur_op &op, const Node &node) {
        node.bind_sources(op.qkv, op.alpha, op.beta, op.conv, op.dt_bias, op.decay_rate, op.control, op.cache);
        op.out = static_cast<float *>(node.data());
    }
};

template <>
struct op_traits<rotate_op> : carried_as<op_id::rotate, offsetof(rotate_op, formats) + sizeof(cache_formats)> {
    template <typename Node> static void bind(rotate_op &op, const Node &node) {
        node.bind_sources(op.q, op.k, op.v, op.q_weight, op.k_weight, op.positions, op.cells, op.k_cache, op.v_cache);
        op.out = static_cast<float *>(node.data());
    }
};

template <> struct op_traits<attend_op> : carried_as<op_id::attend, offsetof(attend_op, window) + sizeof(int32_t)> {
    template <typename Node> static void bind(attend_op &op, const Node &node) {
        node.bind_sources(op.q, op.k_cache, op.v_cache, op.mask, op.runs);
        op.formats = formats_of(node.tensor->src[1], node.tensor->src[2]);
        op.stream_cells = node.tensor->src[1]->nb[3] / node.tensor->src[1]->nb[2];
        op.out = static_cast<attention_part *>(node.data());
    }
};

template <> struct op_traits<pick_op> : carried_as<op_id::pick, offsetof(pick_op, first_draft) + sizeof(int32_t)> {
    template <typename Node> static void bind(pick_op &op, const Node &node) {
        node.bind_sources(op.logits, op.tokens, op.drafts);
        op.out = static_cast<int32_t *>(node.data());
    }
};

template <>
struct op_traits<nominate_op> : carried_as<op_id::nominate, offsetof(nominate_op, quota) + sizeof(int32_t)> {
    template <typename Node> static void bind(nominate_op &op, const Node &node) {
        node.bind_sources(op.logits, op.scores, op.chosen);
    }
};

template <> struct op_traits<sift_op> : carried_as<op_id::sift, offsetof(sift_op, rows) + sizeof(int32_t)> {
    template <typename Node> static void bind(sift_op &op, const Node &node) { node.bind_sources(op.logits); }
};

template <> struct op_traits<fetch_op> : carried_as<op_id::fetch, offsetof(fetch_op, rows) + sizeof(int32_t)> {
    template <typename Node> static void bind(fetch_op &op, const Node &node) {
        node.bind_sources(op.tokens, op.drafts);
        op.out = static_cast<uint8_t *>(node.data());
    }
};

template <> struct op_traits<mask_op> : carried_as<op_id::mask, offsetof(mask_op, streams) + sizeof(int32_t)> {
    template <typename Node> static void bind(mask_op &op, const Node &node) {
        node.bind_sources(op.positions);
        op.out = static_cast<uint16_t *>(node.data());
    }
};

template <typename Op> void encode(ggml_tensor *node, const Op &op) {
    static_assert(op_traits<Op>::scalar_bytes <= sizeof(node_params::scalars));
    node_params params = params_of(node);
    // ggml leaves the padding after the task count unset, and CUDA graphs are only kept for nodes with equal bytes.
    std::memset(params.ggml_part + sizeof(ggml_custom_op_t) + sizeof(int), 0, sizeof(void *) - sizeof(int));
    params.magic = node_params::current_magic;
    params.id = op_traits<Op>::id;
    std::memcpy(params.scalars, &op, op_traits<Op>::scalar_bytes);
    std::memcpy(node->op_params, &params, sizeof params);
}

template <typename Op> Op scalars_of(const ggml_tensor *node) {
    Op op = {};
    std::memcpy(&op, params_of(node).scalars, op_traits<Op>::scalar_bytes);
    return op;
}

template <typename Op, typename AddressOf = own_address> Op decode(const ggml_tensor *node, AddressOf address_of = {}) {
    Op op = scalars_of<Op>(node);
    op_traits<Op>::bind(op, addressed_node<AddressOf>{node, address_of});
    return op;
}

template <typename... Ops> struct operation_list {
    template <typename AddressOf, typename Use>
    static void find(const ggml_tensor *node, AddressOf address_of, Use use) {
        const op_id id = params_of(node).id;
        ((op_traits<Ops>::id == id ? use(decode<Ops>(node, address_of)) : void()), ...);
    }
};

// Calls `use` with the operation that one of our nodes carries.
template <typename AddressOf, typename Use>
void with_operation(const ggml_tensor *node, AddressOf address_of, Use use) {
    operation_list<quantise_op, project_op, recur_op, rotate_op, attend_op, pick_op, fetch_op, mask_op, nominate_op,
                   sift_op, adapt_op>::find(node, address_of, use);
}

} // namespace ambient
