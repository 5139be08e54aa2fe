#include "prism.cuh"

// A warp to each result; a lane takes pairs of weights. The input is rounded to Q8_1, as for upstream's own types.
template <dequantize_kernel_t Dequantise>
static __global__ void prism_mul_mat_vec(const void *weights, const float *input, float *out, int width) {
    const int64_t row = blockIdx.x;
    input += threadIdx.y * width;
    float sum = 0.0f;
    for (int i = 2 * threadIdx.x; i < width; i += 2 * WARP_SIZE) {
        float2 pair;
        Dequantise(weights, (row * width + i) / QK_PTQ1_0, i % QK_PTQ1_0, pair);
        const float step = warp_reduce_max<QK8_1 / 2>(fmaxf(fabsf(input[i]), fabsf(input[i + 1]))) / 127;
        if (step != 0.0f) {
            sum += __half2float(__float2half(step)) *
                   (pair.x * roundf(input[i] / step) + pair.y * roundf(input[i + 1] / step));
        }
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
    const auto kernel =
        weights->type == GGML_TYPE_PTQ1_0 ? prism_mul_mat_vec<dequantize_ptq1_0> : prism_mul_mat_vec<dequantize_pq2_0>;
    kernel<<<weights->ne[1], dim3(WARP_SIZE, columns), 0, ctx.stream()>>>(
        weights->data, static_cast<const float *>(input->data), static_cast<float *>(dst->data), width);
    return true;
}
