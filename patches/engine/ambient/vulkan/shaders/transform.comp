#version 460
// The rotation alone, for embedding rows. As a matrix product, its bits would depend on the number of rows.
#include "common.glsl"
#include "hadamard.glsl"

layout(push_constant) uniform arguments {
    uint64_t x, result;
    uint count;
};

void main() {
    vec4 values[4];
    [[unroll]] for (uint chunk = 0; chunk < chunks; chunk++) {
        values[chunk] = floats4_in(x).at[min(place_of(chunk), count - 4) / 4];
    }
    rotate(values);
    [[unroll]] for (uint chunk = 0; chunk < chunks; chunk++) {
        if (place_of(chunk) < count) {
            floats4_out(result).at[place_of(chunk) / 4] = values[chunk];
        }
    }
}
