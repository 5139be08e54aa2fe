// Checks attention against its CPU functions, and that width and padding change no bit.
#pragma once

#include "ambient/checks/harness.h"
#include "ambient/cpu/cache.h"

namespace ambient::checks {

inline const std::vector<cache_formats> all_cache_formats = [] {
    std::vector<cache_formats> pairs;
    for (int pair = 0; pair < 9; pair++) {
        pairs.push_back({cache_format(pair / 3), cache_format(pair % 3)});
    }
    return pairs;
}();

inline std::string name_of(cache_formats formats) {
    const char *names[] = {"f16", "q8_0", "q4_0"};
    return text("%s/%s", names[int(formats.keys)], names[int(formats.values)]);
}

inline std::vector<float> loaded(cache_format format, const std::vector<uint8_t> &cache) {
    std::vector<float> values(cache.size() / head_bytes(format) * attention_head);
    for (size_t head = 0; head * attention_head < values.size(); head++) {
        cpu::load_head(format, &cache[head * head_bytes(format)], &values[head * attention_head]);
    }
    return values;
}

// The two sides round a few values to neighbouring levels, which moves the mean square far less than one level would.
inline void expect_same_levels(cache_format format, const buffer<uint8_t> &cache, const std::string &what) {
    const std::vector<float> got = loaded(format, cache.download()), reference = loaded(format, cache.host);
    double squares = 0;
    for (size_t i = 0; i < got.size(); i++) {
        squares += std::pow(got[i] - reference[i], 2) / got.size();
    }
    const double level = format == cache_format::q8_0 ? 0.02 : 0.3;
    expect(std::sqrt(squares) < level / 8, what + text(": %.2g levels apart", std::sqrt(squares) / level));
}

inline void check_rotate(cache_formats formats, int heads, int kv_heads, int tokens) {
    const float frequency_step = std::pow(1e7f, -2.0f / 64);
    const bool spreads_keys = formats.keys != cache_format::f16, spreads_values = formats.values != cache_format::f16;
    const size_t q_count = size_t(tokens) * heads * attention_head,
                 kv_count = size_t(tokens) * kv_heads * attention_head;
    buffer<float> q(2 * q_count, normal()), k(kv_count, normal()), v(kv_count, normal()), out(q_count);
    buffer<float> q_weight(attention_head, normal(1, 0.2f)), k_weight(attention_head, normal(1, 0.2f));
    buffer<int32_t> positions(4 * tokens, [](size_t) { return int32_t(random_bits() % 2000); });
    buffer<int64_t> cells(tokens, [&](size_t i) { return int64_t(tokens - 1 - i); });
    buffer<uint8_t> k_cache(tokens * kv_heads * head_bytes(formats.keys)),
        v_cache(tokens * kv_heads * head_bytes(formats.values));
    run_on_both([&](side where) {
        rotate_op op = {heads, kv_heads,     tokens,         64,     {11, 11, 10, 0}, frequency_step,
                        1e-6f, spreads_keys, spreads_values, formats};
        op.q = q.on(where);
        op.k = k.on(where);
        op.v = v.on(where);
        op.q_weight = q_weight.on(where);
        op.k_weight = k_weight.on(where);
        op.positions = positions.on(where);
        op.cells = cells.on(where);
        op.k_cache = k_cache.on(where);
        op.v_cache = v_cache.on(where);
        op.out = out.on(where);
        return op;
    });
    const std::string what = name_of(formats) + text(" rotate, %d heads, %d tokens", heads, tokens);
    if (heads > 0) {
        expect_close(out.download(), out.host, 3e-3, what); // the angle is a float, as in upstream's kernel
    }
    if (spreads_keys) {
        expect_same_levels(formats.keys, k_cache, what + ", keys");
    } else {
        expect_close(loaded(formats.keys, k_cache.download()), loaded(formats.keys, k_cache.host), 6e-3,
                     what + ", keys");
    }
    if (spreads_values) {
        expect_same_levels(formats.values, v_cache, what + ", values");
    } else {
        expect(v_cache.download() == v_cache.host, what + ": values differ");
    }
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
    cache_formats formats;
    int heads, kv_heads, all_tokens, streams, keys, parts, window = 0;
    buffer<float> q{size_t(all_tokens) * heads * attention_head, normal()};
    buffer<uint8_t> k_cache = random_cache(formats.keys), v_cache = random_cache(formats.values);
    buffer<attention_part> out{size_t(all_tokens) * heads * parts}, alone{size_t(heads) * parts};

    buffer<uint8_t> random_cache(cache_format format) const {
        std::vector<uint8_t> head(head_bytes(format));
        return {size_t(streams) * keys * kv_heads * head.size(), [&, make = normal()](size_t i) mutable {
                    if (float values[attention_head]; i % head.size() == 0) {
                        std::generate_n(values, attention_head, [&] { return make(i); });
                        cpu::store_head(format, values, head.data());
                    }
                    return head[i % head.size()];
                }};
    }

    attend_op bind(side where, int tokens, const uint16_t *mask, const token_run *runs) {
        return {
            heads,   kv_heads,     tokens,      streams,           runs ? 0 : keys,   parts, 1.0f / 16, window,
            formats, size_t(keys), q.on(where), k_cache.on(where), v_cache.on(where), mask,  runs,      out.on(where)};
    }

    // Returns the card's parts.
    template <typename Bind> std::vector<attention_part> compare(Bind bind, const std::string &what) {
        run_on_both(bind);
        const std::vector<attention_part> got = out.download();
        expect_close(summarised(got), summarised(out.host), 2e-2,
                     name_of(formats) + " " + what); // queries and weights are rounded to F16
        return got;
    }

    // Whether one token of a stream, with `mask` over so many keys, gets the bits that it has in `got`.
    bool is_same_alone(const std::vector<attention_part> &got, int token, int stream, const uint16_t *mask,
                       int masked_keys) {
        attend_op one = bind(side::device, 1, mask, nullptr);
        one.streams = 1, one.keys = masked_keys, one.out = alone.device;
        one.q += token * heads * attention_head;
        one.k_cache += stream * k_cache.bytes() / streams, one.v_cache += stream * v_cache.bytes() / streams;
        launch(one);
        return same_parts(alone.download(), &got[token * heads * parts]);
    }
};

// Runs of these lengths and depths, on streams out of order. Each token must have the bits that a mask gives it alone.
inline void check_bundle(cache_formats formats, int heads, int kv_heads,
                         const std::vector<std::pair<int, int>> &lengths_and_depths) {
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
    attention_rig rig{formats, heads, kv_heads, tokens, count, keys, parts};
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

inline void check_attend(cache_formats formats, int heads, int kv_heads, int tokens, int streams, int used, int parts) {
    const int keys = ceil_div(used, 256) * 256 + 256;
    attention_rig rig{formats, heads, kv_heads, streams * tokens, streams, keys, parts};
    buffer<uint16_t> mask(size_t(streams) * tokens * keys, [&](size_t i) {
        const int key = i % keys, token = i / keys % tokens;
        return to_half(key > used - tokens + token || key % 97 == 3 ? -INFINITY : 0);
    });
    const auto bind = [&](side where) { return rig.bind(where, tokens, mask.on(where), nullptr); };
    const std::string what = text("attend, %d heads, %d tokens, %d keys", heads, tokens, used);
    const std::vector<attention_part> got = rig.compare(bind, what);
    if (tokens <= narrow_columns) {
        expect(rig.is_same_alone(got, tokens - 1, 0, mask.device + (tokens - 1) * keys, keys - 256),
               what + ": not bitwise the same alone and with less padding");
    }
}

// One run on the second of two streams. A wide one's last part may be hidden from its first tokens altogether.
inline void check_run(cache_formats formats, int heads, int kv_heads, int tokens, int earlier, int window = 0) {
    buffer<token_run> run(1, [&](size_t) { return token_run{0, tokens, 1, earlier}; });
    const int parts = tokens > narrow_columns ? attend_op::wide_parts(heads, kv_heads, tokens, 1) : max_attention_parts;
    attention_rig rig{formats, heads, kv_heads, tokens, 2, ceil_div(earlier + tokens, 32) * 32, parts, window};
    const auto bind = [&](side where) {
        attend_op op = rig.bind(where, tokens, nullptr, run.on(where));
        return op.streams = 1, op;
    };
    rig.compare(bind, text("attend, %d heads, a run of %d after %d, window %d", heads, tokens, earlier, window));
}

inline void check_attention(bool quick) {
    for (const cache_formats formats : all_cache_formats) {
        check_rotate(formats, 24, 4, 1);
        check_rotate(formats, 4, 2, 7);
        check_rotate(formats, 4, 2, 70);
        check_rotate(formats, 0, 4, 9);
        check_bundle(formats, 4, 2, {{4, 30}, {1, 0}, {3, 1100}});
        check_bundle(formats, 4, 2, {{2, 254}, {13, 25}, {5, 3}, {32, 70}});
        check_attend(formats, 4, 2, 5, 2, 700, 3);
        check_attend(formats, 24, 4, 1, 1, 9, 32);
        check_attend(formats, 4, 2, 70, 2, 400, 2);
        check_attend(formats, 2, 1, 40, 1, 2200, 1); // several stretches
        check_run(formats, 6, 1, 33, 0);
        check_run(formats, 6, 1, 45, 700);
        check_run(formats, 6, 1, 2, 5000, 1500);
        if (!quick && formats.keys == formats.values) {
            for (const int tokens : {1, 3, 4, 5, 9, 16, 32}) {
                check_attend(formats, 24, 4, tokens, 1, 5000, 32);
            }
            check_attend(formats, 16, 4, 3, 3, 2100, 20);
            check_bundle(formats, 24, 4, {{4, 3000}, {16, 500}, {1, 64}, {4, 2047}, {2, 1}});
            check_run(formats, 6, 1, 4, 9000);
            check_run(formats, 24, 4, 512, 0);
            check_run(formats, 16, 4, 300, 1501);
        }
    }
}

} // namespace ambient::checks
