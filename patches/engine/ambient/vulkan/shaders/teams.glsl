// Work that neighbouring threads share. A team may span subgroups, so every thread of the workgroup must make the call.
shared vec4 exchanged[threads];

vec4 team_sum(vec4 v, const uint size) {
    [[unroll]] for (uint distance = 1; distance < min(size, lanes); distance *= 2) {
        v += subgroupShuffleXor(v, distance);
    }
    if (size > lanes) {
        barrier();
        exchanged[thread] = v;
        barrier();
        v = vec4(0);
        [[unroll]] for (uint other = 0; other < size; other += lanes) { v += exchanged[thread / size * size + other]; }
    }
    return v;
}

float team_sum(float value, const uint size) { return team_sum(vec4(value), size).x; }

float team_peak(float value, const uint size) {
    [[unroll]] for (uint distance = 1; distance < min(size, lanes); distance *= 2) {
        value = max(value, subgroupShuffleXor(value, distance));
    }
    if (size > lanes) {
        barrier();
        exchanged[thread].x = value;
        barrier();
        [[unroll]] for (uint other = 0; other < size; other += lanes) {
            value = max(value, exchanged[thread / size * size + other].x);
        }
    }
    return value;
}

// The Walsh-Hadamard transform of each `size` values, which keeps their length. A thread has four of them.
vec4 spread(vec4 v, const uint size) {
    const uint team = size / 4;
    v = vec4(v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w);
    v = vec4(v.xy + v.zw, v.xy - v.zw);
    [[unroll]] for (uint distance = 1; distance < min(team, lanes); distance *= 2) {
        v = subgroupShuffleXor(v, distance) + ((thread & distance) == 0 ? v : -v);
    }
    if (team > lanes) {
        barrier();
        exchanged[thread] = v;
        barrier();
        v = vec4(0);
        [[unroll]] for (uint other = 0; other < team; other += lanes) {
            const float sign = bitCount(thread & other) % 2 == 0 ? 1 : -1;
            v += sign * exchanged[thread / team * team + other + gl_SubgroupInvocationID];
        }
    }
    return v * inversesqrt(float(size));
}
