// The highest members of a group of tokens: see token_groups. A workgroup has a group, and each thread four members.
#include "teams.glsl"

const uint run = 8, most_members = 1024;

shared uint counts[32], subgroup_counts[threads / lanes];

#define group gl_WorkGroupID.x

// It may lie past the vocabulary's end.
uvec4 own_tokens(uint groups) { return (thread / 2 * groups + group) * run + thread % 2 * 4 + uvec4(0, 1, 2, 3); }

vec4 gathered(uint64_t values, uvec4 ids, uint tokens) {
    ids = min(ids, tokens - 1);
    floats_out all = floats_out(values);
    return vec4(all.at[ids.x], all.at[ids.y], all.at[ids.z], all.at[ids.w]);
}

uint count_of(bvec4 flags) { return uint(flags.x) + uint(flags.y) + uint(flags.z) + uint(flags.w); }

// Which of its members a thread keeps. The least key that is kept is found bit by bit.
bvec4 highest(vec4 values, bvec4 exists, uint quota) {
    const uvec4 bits = floatBitsToUint(values),
                ordered = mix(bits | 0x80000000u, ~bits, notEqual(bits >> 31, uvec4(0)));
    const uvec4 members = 4 * thread + uvec4(0, 1, 2, 3);
    const uvec4 keys =
        mix(uvec4(0), max(ordered & ~(most_members - 1), most_members) | most_members - 1 - members, exists);
    if (thread < 32) {
        counts[thread] = 0;
    }
    barrier();
    uint least = 0;
    for (int bit = 31; bit >= 0; bit--) {
        const uint found = subgroupAdd(count_of(greaterThanEqual(keys, uvec4(least | 1u << bit))));
        if (subgroupElect()) {
            atomicAdd(counts[bit], found);
        }
        barrier();
        least |= counts[bit] >= quota ? 1u << bit : 0;
    }
    return greaterThanEqual(keys, uvec4(max(least, 1)));
}

// How many members the threads before this one keep, and how many all do.
uvec2 kept_before_and_in_all(bvec4 kept) {
    subgroup_counts[gl_SubgroupID] = subgroupAdd(count_of(kept));
    uvec2 found = uvec2(subgroupExclusiveAdd(count_of(kept)), 0);
    barrier();
    for (uint other = 0; other < threads / lanes; other++) {
        found += uvec2(other < gl_SubgroupID, 1) * subgroup_counts[other];
    }
    return found;
}
