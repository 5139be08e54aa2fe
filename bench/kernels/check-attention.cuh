// Checks narrow-batch attention against its CPU functions, and that width and padding change no bit.
#pragma once

#include "ambient/cuda/attend.cuh"
#include "ambient/cuda/rotate.cuh"
#include "harness.cuh"

namespace bench {

inline void check_rotate(int heads, int kv_heads, int tokens) {
    const size_t q_count = size_t(tokens) * heads * attention_head,
                 kv_count = size_t(tokens) * kv_heads * attention_head;
    buffer<float> q(2 * q_count, normal()), k(kv_count, normal()), v(kv_count, normal()), out(q_count);
    buffer<float> q_weight(attention_head, normal(1, 0.2f)), k_weight(attention_head, normal(1, 0.2f));
    buffer<int32_t> positions(4 * tokens, [](size_t) { return int32_t(random_bits() % 2000); });
    buffer<int64_t> cells(tokens, [&](size_t i) { return int64_t(tokens - 1 - i); });
    buffer<uint16_t> k_cache(kv_count), v_cache(kv_count);
    const auto bind = [&](side where) {
        return rotate_op{heads,
                         kv_heads,
                         tokens,
                         64,
                         {11, 11, 10, 0},
                         std::pow(1e7f, -2.0f / 64),
                         1e-6f,
                         q.on(where),
                         k.on(where),
                         v.on(where),
                         q_weight.on(where),
                         k_weight.on(where),
                         positions.on(where),
                         cells.on(where),
                         k_cache.on(where),
                         v_cache.on(where),
                         out.on(where)};
    };
    run_reference(bind(side::host));
    cuda::run(bind(side::device), card());
    const std::string what = text("rotate, %d heads, %d tokens", heads, tokens);
    if (heads > 0) {
        expect_close(out.download(), out.host, 3e-3, what); // the angle is a float, as in upstream's kernel
    }
    expect_close(widened(k_cache.download()), widened(k_cache.host), 6e-3, what + ", keys");
    expect(v_cache.download() == v_cache.host, what + ": values differ");
}

// Comparable between the two sides: each part's weighted mean, and the logarithm of its weight.
inline std::vector<float> summarised(const std::vector<attention_part> &parts) {
    std::vector<float> out;
    for (const attention_part &part : parts) {
        for (const float value : part.values) {
            out.push_back(part.total == 0 ? 0 : value / part.total);
        }
        out.push_back(part.total == 0 ? part.peak == -INFINITY : part.peak + std::log(part.total));
    }
    return out;
}

inline bool same_parts(const std::vector<attention_part> &some, const attention_part *others) {
    return std::equal(some.begin(), some.end(), others, [](const attention_part &a, const attention_part &b) {
        return a.total == 0 ? b.total == 0 : same_bits(&a, &b, 1);
    });
}

struct attention_rig {
    int heads, kv_heads, all_tokens, streams, keys, parts;
    size_t stream_stride = size_t(keys) * kv_heads * attention_head;
    buffer<float> q{size_t(all_tokens) * heads * attention_head, normal()};
    buffer<uint16_t> k_cache = random_cache(), v_cache = random_cache();
    buffer<attention_part> out{size_t(all_tokens) * heads * parts}, alone{size_t(heads) * parts};

    buffer<uint16_t> random_cache() const {
        return {streams * stream_stride, [make = normal()](size_t i) mutable { return to_half(make(i)); }};
    }

    attend_op bind(side where, int tokens, const uint16_t *mask, const token_run *runs) {
        return {heads,     kv_heads,      tokens,      streams,           runs ? 0 : keys,   parts,
                1.0f / 16, stream_stride, q.on(where), k_cache.on(where), v_cache.on(where), mask,
                runs,      out.on(where)};
    }

    // Returns the card's parts.
    template <typename Bind> std::vector<attention_part> compare(Bind op_on, const std::string &what) {
        run_reference(op_on(side::host));
        cuda::run(op_on(side::device), card());
        const std::vector<attention_part> got = out.download();
        expect_close(summarised(got), summarised(out.host), 2e-2, what); // queries and weights are rounded to F16
        return got;
    }

    // Whether one token of a stream, with `mask` over so many keys, gets the bits that it has in `got`.
    bool is_same_alone(const std::vector<attention_part> &got, int token, int stream, const uint16_t *mask,
                       int masked_keys) {
        attend_op one = bind(side::device, 1, mask, nullptr);
        one.streams = 1, one.keys = masked_keys, one.out = alone.device;
        one.q += token * heads * attention_head;
        one.k_cache += stream * stream_stride, one.v_cache += stream * stream_stride;
        cuda::run(one, card());
        return same_parts(alone.download(), &got[token * heads * parts]);
    }
};

// Runs of these lengths and depths, on streams out of order. Each token must have the bits that a mask gives it alone.
inline void check_bundle(int heads, int kv_heads, const std::vector<std::pair<int, int>> &lengths_and_depths) {
    const int count = int(lengths_and_depths.size()), parts = max_attention_parts;
    buffer<token_run> runs(count);
    int tokens = 0, longest = 0, keys = 0;
    for (int i = 0; i < count; i++) {
        const auto [length, depth] = lengths_and_depths[i];
        runs.host[i] = {7 + tokens, length, count - 1 - i, depth}; // as if they were the last of a longer list
        tokens += length;
        longest = std::max(longest, length);
        keys = std::max(keys, ceil_div(depth + length, 256) * 256);
    }
    runs.upload();
    attention_rig rig{heads, kv_heads, tokens, count, keys, parts};
    const auto bind = [&](side where) { return rig.bind(where, longest, nullptr, runs.on(where)); };
    const std::string what = text("attend, %d heads, a bundle of %d runs", heads, count);
    const std::vector<attention_part> got = rig.compare(bind, what);
    for (int index = 0; index < count; index++) {
        const token_run run = bind(side::host).run(index);
        for (int i = 0; i < run.count; i++) {
            buffer<uint16_t> mask(keys,
                                  [&](size_t key) { return to_half(int(key) > run.earlier + i ? -INFINITY : 0); });
            expect(rig.is_same_alone(got, run.first + i, run.stream, mask.device, keys),
                   what + ": not bitwise the same as with a mask");
        }
    }
}

inline void check_attend(int heads, int kv_heads, int tokens, int streams, int used, int parts) {
    const int keys = ceil_div(used, 256) * 256 + 256;
    attention_rig rig{heads, kv_heads, streams * tokens, streams, keys, parts};
    buffer<uint16_t> mask(size_t(streams) * tokens * keys, [&](size_t i) {
        const int key = i % keys, token = i / keys % tokens;
        return to_half(key > used - tokens + token || key % 97 == 3 ? -INFINITY : 0);
    });
    const auto bind = [&](side where) { return rig.bind(where, tokens, mask.on(where), nullptr); };
    const std::string what = text("attend, %d heads, %d tokens, %d keys", heads, tokens, used);
    const std::vector<attention_part> got = rig.compare(bind, what);
    expect(rig.is_same_alone(got, tokens - 1, 0, mask.device + (tokens - 1) * keys, keys - 256),
           what + ": not bitwise the same alone and with less padding");
}

inline void check_attention(bool quick) {
    check_rotate(24, 4, 1);
    check_rotate(4, 2, 7);
    check_rotate(4, 2, 70);
    check_rotate(0, 4, 9);
    check_bundle(4, 2, {{4, 30}, {1, 0}, {3, 1100}});
    check_bundle(4, 2, {{2, 254}, {13, 25}, {5, 3}});
    check_attend(4, 2, 5, 2, 700, 3);
    check_attend(24, 4, 1, 1, 9, 32);
    if (!quick) {
        for (const int tokens : {1, 2, 3, 4, 5, 9, 16}) {
            check_attend(24, 4, tokens, 1, 5000, 32);
        }
        check_attend(16, 4, 3, 3, 2100, 20);
        check_bundle(24, 4, {{4, 3000}, {16, 500}, {1, 64}, {4, 2047}, {2, 1}});
    }
}

} // namespace bench
