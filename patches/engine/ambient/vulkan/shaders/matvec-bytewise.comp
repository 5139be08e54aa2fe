#version 460
// For a device without an instruction for the dot product of four bytes, on which ggml leaves that extension off.
#include "common.glsl"

int dot_of_bytes(int a, int b) {
    const ivec4 places = ivec4(24, 16, 8, 0), products = (ivec4(a) << places >> 24) * (ivec4(b) << places >> 24);
    return products.x + products.y + products.z + products.w;
}

#include "matvec.glsl"
