// Records operations in a command buffer. Their pointers are device addresses, and the caller puts barriers between.
#pragma once

#include "ambient/ops/ops.h"
#include "ambient/vulkan/tiles.h"

namespace ambient::vulkan {

struct recorder {
    device &card;
    tiling tiles;
    VkCommandBuffer commands; // null to compile the shaders and record nothing
};

// Three of ggml's own operations, for the types and sizes that its shaders may lack.

// PTQ1_0 or PQ2_0 times floats, [column][element].
struct plain_product_op : project_op {};

// The chosen rows of such a matrix as floats.
struct lookup_op : project_op {};

// The Walsh-Hadamard transform of each `size` values.
struct transform_op {
    int32_t size, count;
    const float *x;
    float *out;
};

// Only for ternary formats.
void record(const recorder &to, const quantise_op &op);
void record(const recorder &to, const project_op &op);

void record(const recorder &to, const adapt_op &op);
void record(const recorder &to, const recur_op &op);
void record(const recorder &to, const rotate_op &op);
void record(const recorder &to, const attend_op &op);
void record(const recorder &to, const mask_op &op);
void record(const recorder &to, const pick_op &op);
void record(const recorder &to, const nominate_op &op);
void record(const recorder &to, const sift_op &op);
void record(const recorder &to, const fetch_op &op);
void record(const recorder &to, const plain_product_op &op);
void record(const recorder &to, const lookup_op &op);
void record(const recorder &to, const transform_op &op);

// What was recorded before this ends, and its writes are seen, before what follows starts.
void record_barrier(VkCommandBuffer commands);

} // namespace ambient::vulkan
