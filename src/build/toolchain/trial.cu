// Uses each header, instruction and library that a build depends on. It is compiled and linked, never run.
#include <cmath>
#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <functional>

__global__ void kernel(float *x, unsigned *words) {
    __shared__ unsigned tile[128];
    const unsigned address = __cvta_generic_to_shared(tile);
    unsigned a, b = words[0];
    int sums[4] = {};
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(words));
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(a) : "r"(address));
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(b));
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%5,%5}, {%0,%1,%2,%3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a), "r"(b));
    *x = rsqrtf(*x) + __half2float(__int2half_rn(sums[0]));
}

int main() {
    cublasHandle_t handle;
    const std::function<int()> create = [&] { return cublasCreate(&handle); };
    kernel<<<1, 32>>>(nullptr, nullptr);
    return create();
}
