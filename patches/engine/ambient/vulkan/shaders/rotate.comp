#version 460
// rotate_op. A workgroup takes one head of a token's queries, keys or values, and each thread four of its elements.
#include "common.glsl"
#include "teams.glsl"

layout(push_constant) uniform arguments {
    uint64_t q, k, v, q_weight, k_weight, positions, cells, k_cache, v_cache, results;
    uint heads, kv_heads, tokens, rotated, sections, spreads_keys, spreads_values, key_format, value_format;
    float log2_frequency_step, epsilon;
};

shared vec4 normalised[attention_head / 4];

#define token gl_WorkGroupID.y

uint plane_of(uint pair) {
    const uvec4 lengths = uvec4(sections) >> uvec4(0, 8, 16, 24) & 255;
    const uint sector = pair % (lengths.x + lengths.y + lengths.z + lengths.w);
    return sector < 3 * lengths[sector % 3] ? sector % 3 : 3;
}

// Vulkan promises an accurate sine only within half a turn, so whole turns are taken off first.
float angle_of(uint pair) {
    const float turn = 6.283185307179586, position = float(ints_in(positions).at[plane_of(pair) * tokens + token]);
    precise const float frequency = exp2(pair * log2_frequency_step) / turn, turns = position * frequency;
    precise const float rest = turns - roundEven(turns) + fma(position, frequency, -turns);
    return rest * turn;
}

vec4 normalised_and_rotated(vec4 x, uint64_t weight) {
    x *= floats4_in(weight).at[thread] * inversesqrt(team_sum(dot(x, x), threads) / attention_head + epsilon);
    normalised[thread] = x;
    barrier();
    const uint pairs = rotated / 2;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        const uint e = 4 * thread + i, other = e < pairs ? e + pairs : e - pairs;
        if (e < rotated) {
            const float angle = angle_of(min(e, other));
            x[i] = x[i] * cos(angle) + (e < pairs ? -1 : 1) * normalised[other / 4][other % 4] * sin(angle);
        }
    }
    return spreads_keys != 0 ? spread(x, attention_head) : x;
}

// A driver may round in any direction as it packs halves. The cache must hold what the CPU would store.
uvec2 nearest_halves(vec4 v) {
    const uvec4 bits = floatBitsToUint(abs(v));
    const uvec4 normal = min((bits + 0xfffu + (bits >> 13 & 1u) >> 13) - (112u << 10), 0x7c00u);
    const uvec4 subnormal = uvec4(roundEven(min(abs(v), 1) * float(1 << 24)));
    const uvec4 halves = mix(normal, subnormal, lessThan(bits, uvec4(113u << 23))) | floatBitsToUint(v) >> 31 << 15;
    return halves.xz | halves.yw << 16;
}

void store_head(vec4 x, uint format, uint64_t cache, uint kv_head) {
    const uint64_t head = cache + uint64_t(words2_in(cells).at[token].x * kv_heads + kv_head) * head_bytes(format);
    if (format == f16) {
        words2_out(head).at[thread] = nearest_halves(x);
        return;
    }
    const float highest = team_peak(peak_of(x), 8), lowest = -team_peak(peak_of(-x), 8);
    const float scale = format == q8_0 ? max(highest, -lowest) / 127 : (highest >= -lowest ? highest : lowest) / -8;
    const vec4 steps = scale == 0 ? vec4(0) : x * (1 / scale);
    const uvec4 levels = uvec4(ivec4(format == q8_0 ? steps + sign(steps) / 2 : min(steps + 8.5, 15))) & 255;
    uint word = levels.x | levels.y << 8 | levels.z << 16 | levels.w << 24;
    const uint later = subgroupShuffleXor(word, 4), member = thread % 8;
    word |= format == q4_0 ? later << 4 : 0;
    shorts_out block = shorts_out(head + thread / 8 * (head_bytes(format) / 8));
    if (member == 0) {
        block.at[0] = uint16_t(nearest_halves(vec4(scale)).x);
    }
    if (format == q8_0 || member < 4) {
        block.at[1 + 2 * member] = uint16_t(word), block.at[2 + 2 * member] = uint16_t(word >> 16);
    }
}

void main() {
    const uint fours = attention_head / 4, index = gl_WorkGroupID.x;
    if (index < heads + kv_heads) {
        const bool is_query = index < heads;
        const uint head = is_query ? token * heads + index : token * kv_heads + index - heads;
        const vec4 x =
            normalised_and_rotated(floats4_in(is_query ? q : k).at[(is_query ? 2 : 1) * head * fours + thread],
                                   is_query ? q_weight : k_weight);
        if (is_query) {
            floats4_out(results).at[head * fours + thread] = x;
        } else {
            store_head(x, key_format, k_cache, index - heads);
        }
    } else {
        const uint kv_head = index - heads - kv_heads;
        const vec4 x = floats4_in(v).at[(token * kv_heads + kv_head) * fours + thread];
        store_head(spreads_values != 0 ? spread(x, 64) : x, value_format, v_cache, kv_head);
    }
}
