// Small arithmetic that several kernels share.
#pragma once

#include "ambient/cuda/ptx.cuh"
#include "ambient/ops/layout.h"

namespace ambient::cuda {

// Sums over each aligned group of `Lanes` lanes; every lane gets the same bits.
template <int Lanes = 32> __device__ __forceinline__ float lane_sum(float value) {
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(whole_warp, value, distance);
    }
    return value;
}

template <int Lanes = 32> __device__ __forceinline__ float lane_max(float value) {
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2) {
        value = fmaxf(value, __shfl_xor_sync(whole_warp, value, distance));
    }
    return value;
}

template <int Warps> __device__ __forceinline__ float block_sum(float value, float (&scratch)[Warps]) {
    value = lane_sum(value);
    if (threadIdx.x % 32 == 0) {
        scratch[threadIdx.x / 32] = value;
    }
    __syncthreads();
    float sum = 0.0f;
#pragma unroll
    for (int w = 0; w < Warps; w++) {
        sum += scratch[w];
    }
    return sum;
}

__device__ __forceinline__ float4 load4(const float *from) { return *reinterpret_cast<const float4 *>(from); }
__device__ __forceinline__ void store4(float *to, float4 value) { *reinterpret_cast<float4 *>(to) = value; }

// Every product and sum is explicit: left to the compiler, two copies of one expression may be contracted differently,
// and results would depend on where in a batch a token stands.
__device__ __forceinline__ float4 times(float4 a, float4 b) {
    return {__fmul_rn(a.x, b.x), __fmul_rn(a.y, b.y), __fmul_rn(a.z, b.z), __fmul_rn(a.w, b.w)};
}

__device__ __forceinline__ float4 times(float4 a, float b) { return times(a, {b, b, b, b}); }

__device__ __forceinline__ float4 fma4(float4 a, float b, float4 c) {
    return {fmaf(a.x, b, c.x), fmaf(a.y, b, c.y), fmaf(a.z, b, c.z), fmaf(a.w, b, c.w)};
}

__device__ __forceinline__ float dot(float4 a, float4 b, float sum = 0.0f) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.0f, __fadd_rn(1.0f, __expf(-x))); }
__device__ __forceinline__ float4 sigmoid(float4 x) { return {sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w)}; }
__device__ __forceinline__ float4 silu(float4 x) { return times(x, sigmoid(x)); }

// Element i of the result is the convolution of element i of the four tokens.
__device__ __forceinline__ float4 convolve(const float4 (&x)[4], const float4 (&taps)[4]) {
    return silu({dot({x[0].x, x[1].x, x[2].x, x[3].x}, taps[0]), dot({x[0].y, x[1].y, x[2].y, x[3].y}, taps[1]),
                 dot({x[0].z, x[1].z, x[2].z, x[3].z}, taps[2]), dot({x[0].w, x[1].w, x[2].w, x[3].w}, taps[3])});
}

// The butterflies of a Walsh-Hadamard transform over four values a lane, in each aligned group of `Lanes` lanes.
template <int Lanes> __device__ __forceinline__ float4 mix_lanes(float4 v) {
    v = {v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w};
    v = {v.x + v.z, v.y + v.w, v.x - v.z, v.y - v.w};
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2) {
        const float4 other = {__shfl_xor_sync(whole_warp, v.x, distance), __shfl_xor_sync(whole_warp, v.y, distance),
                              __shfl_xor_sync(whole_warp, v.z, distance), __shfl_xor_sync(whole_warp, v.w, distance)};
        v = fma4(v, threadIdx.x & distance ? -1.0f : 1.0f, other);
    }
    return v;
}

// Of a vector that a warp holds.
__device__ __forceinline__ float4 unit_length(float4 v, length_floor floor) {
    return times(v, rsqrtf(fmaxf(lane_sum(dot(v, v)) + floor.added, floor.least)));
}

// The series keeps tiny results accurate, which decide how long a head remembers. Unlike log1pf it has no branch.
__device__ __forceinline__ float softplus(float x) {
    const float e = __expf(-fabsf(x));
    const float series = __fmul_rn(e, fmaf(e, fmaf(e, fmaf(e, -0.25f, 1.0f / 3), -0.5f), 1.0f));
    return __fadd_rn(fmaxf(x, 0.0f), e < 0.04f ? series : __logf(__fadd_rn(1.0f, e)));
}

__device__ __forceinline__ float inverse_rms(float squares, int count, float epsilon) {
    return rsqrtf(fmaf(squares, 1.0f / float(count), epsilon));
}

__device__ __forceinline__ __half2 halves_of(uint32_t bits) { return *reinterpret_cast<const __half2 *>(&bits); }
__device__ __forceinline__ uint32_t bits_of(__half2 pair) { return *reinterpret_cast<const uint32_t *>(&pair); }
__device__ __forceinline__ uint32_t pack_f16(float low, float high) { return bits_of(__floats2half2_rn(low, high)); }

// Calls visit(set of rows, first of eight columns, column among them, sum) for a lane's part of mma results.
template <int Sets, int ColumnSets, int Pairs, typename Visit>
__device__ __forceinline__ void for_each_in_fragments(float (&sums)[ColumnSets][Pairs][4], Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * ColumnSets * Sets; i++) {
        const int set = i % Sets, column = i / Sets;
        visit(set, column / 2 * 8, threadIdx.x % 4 * 2 + column % 2,
              sums[column / 2][set / 2][set % 2 * 2 + column % 2]);
    }
}

} // namespace ambient::cuda
