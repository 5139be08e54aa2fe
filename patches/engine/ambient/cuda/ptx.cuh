// The few PTX instructions we need by name. All exist on sm_80.
#pragma once

#include <cstdint>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace ambient::cuda {

constexpr unsigned whole_warp = 0xffffffff;

__device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

// The aligned `Around` bytes that hold the source come into the L2 cache with it.
template <int Bytes = 16, int Around = 128>
__device__ __forceinline__ void copy_async_if(uint32_t to, const void *from, bool wanted) {
    if constexpr (Bytes == 16) {
        asm volatile(
            "{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global.L2::%3B [%0], [%1], 16; }" ::"r"(to),
            "l"(from), "r"(int(wanted)), "n"(Around)
            : "memory");
    } else {
        asm volatile(
            "{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.ca.shared.global.L2::%3B [%0], [%1], %4; }" ::"r"(to),
            "l"(from), "r"(int(wanted)), "n"(Around), "n"(Bytes)
            : "memory");
    }
}

template <int Bytes = 16> __device__ __forceinline__ void copy_async(uint32_t to, const void *from) {
    copy_async_if<Bytes>(to, from, true);
}

__device__ __forceinline__ void prefetch(const void *from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// from + stride * count, in one instruction. The compiler's own form takes three, or a register pair for each count.
__device__ __forceinline__ const uint8_t *advanced(const uint8_t *from, uint32_t stride, uint32_t count) {
    asm volatile("mad.wide.u32 %0, %1, %2, %0;" : "+l"(from) : "r"(stride), "r"(count));
    return from;
}

// Hides where a value came from. Otherwise it may be computed anew in every round of a loop, to save a register.
__device__ __forceinline__ uint32_t kept(uint32_t value) {
    asm volatile("" : "+r"(value));
    return value;
}

// The compiler's own forms branch, and then each access waits for the one before.
__device__ __forceinline__ float load_if(const float *from, bool wanted) {
    float value = 0;
    asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.f32 %0, [%1]; }"
        : "+f"(value)
        : "l"(from), "r"(int(wanted)));
    return value;
}

__device__ __forceinline__ void store_if(float *to, float value, bool wanted) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.f32 [%0], %1; }" ::"l"(to), "f"(value),
                 "r"(int(wanted))
                 : "memory");
}

// Unlike __byte_perm, this does not mask a selector that is only known at run time.
__device__ __forceinline__ uint32_t permute(uint32_t a, uint32_t b, uint32_t selector) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(selector));
    return a;
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int StillPending> __device__ __forceinline__ void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(StillPending) : "memory");
}

// Volatile, so that the load is not moved past a branch.
__device__ __forceinline__ uint4 load_shared_now(uint32_t address) {
    uint4 value;
    asm volatile("ld.volatile.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "r"(address)
                 : "memory");
    return value;
}

// sum += a (16 x 32, unsigned) * b (32 x 8, signed)
__device__ __forceinline__ void mma_int8(int (&sum)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                                         uint32_t b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// The same with a signed `a`.
__device__ __forceinline__ void mma_signed(int (&sum)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                           uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// sum += a (16 x 16) * b (16 x 8)
__device__ __forceinline__ void mma_f16(float (&sum)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// The same into pairs of F16.
__device__ __forceinline__ void mma_f16(uint32_t (&sum)[2], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
        : "+r"(sum[0]), "+r"(sum[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], uint32_t row_address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row_address)
                 : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(uint32_t (&to)[4], uint32_t row_address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row_address)
                 : "memory");
}

// What another thread block wrote before it set these bits is visible afterwards.
__device__ __forceinline__ uint32_t load_acquired(const uint32_t *from) {
    uint32_t bits;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(bits) : "l"(from) : "memory");
    return bits;
}

__device__ __forceinline__ void set_released(uint32_t *to, uint32_t bits) {
    asm volatile("red.release.gpu.global.or.b32 [%0], %1;" ::"l"(to), "r"(bits) : "memory");
}

// Spelled out because fast math would flush the subnormal operand to zero.
__device__ __forceinline__ float fma_subnormal(int bits, float factor, float addend) {
    float result;
    asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(__int_as_float(bits)), "f"(factor), "f"(addend));
    return result;
}

} // namespace ambient::cuda
