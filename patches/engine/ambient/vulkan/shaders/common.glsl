// What every shader has: its thread's number, typed views of device addresses, and the sizes of ops/layout.h.
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require

// The pipeline holds the driver to full subgroups of so many lanes, from 8 to 64.
layout(constant_id = 0) const uint lanes = 32;
layout(local_size_x_id = 1) in;
layout(constant_id = 2) const uint threads = 256;

// Threads with neighbouring numbers share a subgroup, which gl_LocalInvocationIndex does not promise.
uint thread = gl_SubgroupID * lanes + gl_SubgroupInvocationID;

#define VIEWS(Type, bytes, readable, writable)                                                                         \
    layout(buffer_reference, buffer_reference_align = bytes) restrict readonly buffer readable { Type at[]; };         \
    layout(buffer_reference, buffer_reference_align = bytes) restrict buffer writable { Type at[]; };

VIEWS(int8_t, 1, bytes_in, bytes_out)
VIEWS(uint16_t, 2, shorts_in, shorts_out)
VIEWS(int, 4, ints_in, ints_out)
VIEWS(uint, 4, words_in, words_out)
VIEWS(uvec2, 8, words2_in, words2_out)
VIEWS(uvec4, 16, words4_in, words4_out)
VIEWS(float, 4, floats_in, floats_out)
VIEWS(vec4, 16, floats4_in, floats4_out)

const uint block_weights = 128, record_bytes = 144, delta_head = 128, attention_head = 256, narrow_columns = 32;
const uint ptq1_0 = 0, pq2_0 = 1, q2_0 = 2; // weight_format
const uint f16 = 0, q8_0 = 1, q4_0 = 2;     // cache_format
const uint part_bytes = 1040;               // attention_part

#define minus_infinity uintBitsToFloat(0xff800000u)

uint head_bytes(uint format) { return format == f16 ? 512 : format == q8_0 ? 272 : 144; }

vec4 sigmoid(vec4 x) { return 1 / (1 + exp(-x)); }

float sum_of(vec4 v) {
    precise float sum = (v.x + v.y) + (v.z + v.w);
    return sum;
}

float peak_of(vec4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

uvec2 to_halves(vec4 v) { return uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw)); }

vec4 from_halves(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }

// The word that starts in the middle of `low`.
uint straddling(uint low, uint high) { return low >> 16 | high << 16; }
