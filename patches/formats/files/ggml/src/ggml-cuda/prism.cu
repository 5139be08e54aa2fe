#include "prism.cuh"
#include "quantize.cuh"

// A warp to each result; a lane takes pairs of weights.
template <dequantize_kernel_t Dequantise>
static __global__ void prism_mul_mat_vec(const void *weights, const block_q8_1 *input, float *out, int width,
                                         int padded_width) {
    const int64_t row = blockIdx.x;
    input += threadIdx.y * (padded_width / QK8_1);
    float sum = 0.0f;
    for (int i = 2 * threadIdx.x; i < width; i += 2 * WARP_SIZE) {
        float2 pair;
        Dequantise(weights, (row * width + i) / QK_PTQ1_0, i % QK_PTQ1_0, pair);
        const block_q8_1 &x = input[i / QK8_1];
        sum += __low2float(x.ds) * (pair.x * x.qs[i % QK8_1] + pair.y * x.qs[i % QK8_1 + 1]);
    }
    sum = warp_reduce_sum(sum);
    if (threadIdx.x == 0) {
        out[threadIdx.y * gridDim.x + row] = sum;
    }
}

bool ggml_cuda_prism_mul_mat_vec(ggml_backend_cuda_context &ctx, const ggml_tensor *weights, const ggml_tensor *input,
                                 ggml_tensor *dst) {
    const int64_t width = weights->ne[0], columns = ggml_nrows(input);
    if (columns > 8 || !ggml_is_matrix(weights) || !ggml_is_contiguous(weights) || !ggml_is_contiguous(input) ||
        input->type != GGML_TYPE_F32 || dst->type != GGML_TYPE_F32) {
        return false;
    }
    const int64_t padded_width = GGML_PAD(width, MATRIX_ROW_PADDING);
    ggml_cuda_pool_alloc<block_q8_1> quantised(ctx.pool(), columns * padded_width / QK8_1);
    quantize_row_q8_1_cuda(static_cast<const float *>(input->data), nullptr, quantised.get(), weights->type, width,
                           width, width * columns, width * columns, padded_width, columns, 1, 1, ctx.stream());
    const auto kernel =
        weights->type == GGML_TYPE_PTQ1_0 ? prism_mul_mat_vec<dequantize_ptq1_0> : prism_mul_mat_vec<dequantize_pq2_0>;
    kernel<<<weights->ne[1], dim3(WARP_SIZE, columns), 0, ctx.stream()>>>(
        weights->data, quantised.get(), static_cast<float *>(dst->data), width, padded_width);
    return true;
}
