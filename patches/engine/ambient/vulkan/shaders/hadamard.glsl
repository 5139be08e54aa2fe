// The rotation of the weights' inputs. A workgroup of 256 threads takes a chunk of 1,024 values, or four of them where
// the blocks are of 4,096.
#include "teams.glsl"

layout(constant_id = 3) const uint hadamard = 1024;
const uint chunk_weights = 1024, chunks = hadamard > chunk_weights ? 4 : 1;

// Of this thread's four values in a column.
uint place_of(uint chunk) { return (gl_WorkGroupID.x * chunks + chunk) * chunk_weights + 4 * thread; }

void rotate(inout vec4 values[4]) {
    if (chunks > 1) {
        const vec4 a = values[0] + values[1], b = values[0] - values[1];
        const vec4 c = values[2] + values[3], d = values[2] - values[3];
        values = vec4[]((a + c) / 2, (b + d) / 2, (a - c) / 2, (b - d) / 2);
    }
    [[unroll]] for (uint chunk = 0; chunk < chunks; chunk++) {
        values[chunk] = spread(values[chunk], hadamard / chunks);
    }
}
