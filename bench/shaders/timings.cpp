// Times each shader on the 27B's shapes, with its large operand cold. With --statistics it only compiles them, and
// prints what the driver says of each.
#include "ambient/checks/vulkan/rig.h"
#include "ambient/vulkan/structures.h"

#include <cstdio>
#include <cstring>
#include <random>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

using namespace ambient;
using checks::side;

namespace {

constexpr int vocabulary = 248320, widest = 512;

const std::pair<const char *, project_op> products_of_27b[] = {{"qkv+gate", {{}, 5120, 0, {{10240, 6144}}}},
                                                               {"output", {{}, 6144, 0, {{5120}}}},
                                                               {"ffn gate+up", {{}, 5120, 0, {{17408, 17408}}}},
                                                               {"ffn down", {{}, 17408, 0, {{5120}}}}};

class timings {
  public:
    timings(checks::vulkan_rig &rig, bool only_compiles) : rig(rig), only_compiles(only_compiles) {}

    void products(weight_format format, std::vector<int> widths) {
        for (const int columns : widths) {
            std::printf("%s x %-3d", name_of(format), columns);
            for (auto [name, op] : products_of_27b) {
                op.format = format, op.columns = columns, op.in = floats, op.out = results;
                op.residual = op.stack.rows[1] ? nullptr : floats;
                const double time = microseconds(
                    [&, op = op](auto &to) mutable {
                        for (int m = 0; m < max_matrices; m++) {
                            op.stack.weights[m] = take_cold(size_t(op.stack.rows[m]) * op.row_bytes());
                        }
                        record(to, op);
                    },
                    columns > 8 ? 8 : 64);
                std::printf("  %s %7.1f", name, time);
            }
            std::printf("\n");
        }
    }

    void quantisers() {
        quantise_op sided = {prologue::rms_norm, {}, 5120, 0, 1024};
        sided.side_rows = 48, sided.side_is_bf16 = true, sided.side_out = results + (1 << 22);
        const std::pair<const char *, quantise_op> shapes[] = {
            {"norm", {prologue::rms_norm, {}, 5120, 0, 1024}},
            {"norm and side rows", sided},
            {"swiglu", {prologue::swiglu, {}, 17408, 0, 1024}},
            {"gated norm", {prologue::gated_norm, {}, 6144, 0, 1024, 16}},
            {"attention join", {prologue::attention_join, {}, 6144, 0, 1024, 0, max_attention_parts}}};
        for (auto [name, op] : shapes) {
            op.epsilon = 1e-6f, op.out = results, op.x = op.weight = op.signs = op.gate = floats;
            row(std::string("quantise ") + name, {1, 4, op.side_rows ? 96 : widest},
                [&, op = op](auto &to, int columns) mutable {
                    op.columns = columns, op.parts = columns == widest ? 4 : op.parts;
                    op.side[0] = take_cold(1 << 19), op.side[1] = take_cold(1 << 19);
                    record(to, op);
                });
        }
    }

    void recurrence() {
        const std::vector<int> lengths = {1, 4, 16, 96, widest};
        std::vector<sequence_control> controls(widest + 1);
        for (const int tokens : lengths) {
            controls[tokens] = {0, 0, tokens == 1 ? 1 : 2, 0, tokens};
        }
        const sequence_control *on_card = uploaded(controls);
        row("delta net", lengths, [&](auto &to, int tokens) {
            recur_op op = {{16, 48, 31}, 0,      tokens, 1,      {1e-6f, 0}, floats,
                           floats,       floats, floats, floats, floats,     on_card + tokens};
            op.cache = reinterpret_cast<float *>(take_cold(sizeof(float) * op.layout.row_floats())), op.out = results;
            record(to, op);
        });
    }

    void attention(cache_format format, int keys) {
        std::vector<token_run> runs;
        for (int tokens = 0; tokens <= widest; tokens++) {
            runs.push_back({0, tokens, 0, keys - tokens});
        }
        const token_run *on_card = uploaded(runs);
        const char *names[] = {"f16", "q8_0", "q4_0"};
        row("attend, " + std::to_string(keys) + " keys of " + names[int(format)], {1, 4, 16, 96, widest},
            [&](auto &to, int tokens) {
                const int parts =
                    tokens > narrow_columns ? attend_op::wide_parts(24, 4, tokens, 1) : max_attention_parts;
                const size_t bytes = size_t(keys) * 4 * head_bytes(format);
                record(to, attend_op{24,
                                     4,
                                     tokens,
                                     1,
                                     keys,
                                     parts,
                                     1.0f / 16,
                                     0,
                                     {format, format},
                                     0,
                                     floats,
                                     take_cold(bytes),
                                     take_cold(bytes),
                                     nullptr,
                                     on_card + tokens,
                                     reinterpret_cast<attention_part *>(results)});
            });
    }

    void others() {
        const int32_t *zeros = uploaded(std::vector<int32_t>(4 * widest));
        auto *const ids = reinterpret_cast<int32_t *>(results);
        auto *const bytes = reinterpret_cast<uint8_t *>(results);
        auto *const sifted =
            static_cast<sifted_row *>(only_compiles ? nullptr : rig.allocate(4 * sizeof(sifted_row), side::host));
        row("rotate", {1, 4, widest}, [&](auto &to, int tokens) {
            record(to, rotate_op{24,
                                 4,
                                 tokens,
                                 64,
                                 {11, 11, 10, 0},
                                 0.6f,
                                 1e-6f,
                                 false,
                                 false,
                                 {},
                                 floats,
                                 floats,
                                 floats,
                                 floats,
                                 floats,
                                 zeros,
                                 reinterpret_cast<const int64_t *>(zeros),
                                 bytes,
                                 bytes,
                                 results});
        });
        row("nominate", {1, 4}, [&](auto &to, int rows) {
            record(to, nominate_op{{vocabulary, 243}, rows, 135, floats, results + vocabulary, ids});
        });
        row("sift", {1, 4}, [&](auto &to, int rows) { record(to, sift_op{sifted, vocabulary, rows, floats}); });
        row("pick", {vocabulary / 8, vocabulary},
            [&](auto &to, int count) { record(to, pick_op{count, 1, 0, floats, nullptr, ids, ids + 1}); });
        row("fetch", {1, 4}, [&](auto &to, int rows) {
            record(to, fetch_op{reinterpret_cast<uint8_t *>(sifted), 1120, rows, zeros, zeros, bytes});
        });
        row("mask", {1, widest}, [&](auto &to, int tokens) {
            record(to, mask_op{256, tokens, 1, zeros, reinterpret_cast<uint16_t *>(results)});
        });
        row("adapt", {1, widest}, [&](auto &to, int columns) {
            record(to, adapt_op{columns,
                                16,
                                96,
                                {5120},
                                1,
                                {floats},
                                floats,
                                reinterpret_cast<const uint16_t *>(floats),
                                nullptr,
                                results});
        });
        row("transform", {1, widest},
            [&](auto &to, int rows) { record(to, vulkan::transform_op{1024, 5120 * rows, floats, results}); });
        row("lookup", {1, widest}, [&](auto &to, int rows) {
            record(to, vulkan::lookup_op{{{}, 5120, 1, {{rows}, {take_cold(1120)}}, nullptr, nullptr, zeros, results}});
        });
        row("plain ffn down", {1, 8, 64}, [&](auto &to, int columns) {
            record(to,
                   vulkan::plain_product_op{
                       {{}, 17408, columns, {{5120}, {take_cold(5120 * 3808)}}, floats, nullptr, nullptr, results}});
        });
    }

  private:
    checks::vulkan_rig &rig;
    const bool only_compiles;

    // Several times any card's last cache. Timed launches take their large operand from it in turn.
    static constexpr size_t cold_bytes = size_t(1) << 30, warm_floats = size_t(2) * 17408 * widest;
    uint8_t *const cold = random_memory(cold_bytes);
    const float *const floats = reinterpret_cast<float *>(random_memory(warm_floats * sizeof(float)));
    float *const results = reinterpret_cast<float *>(random_memory(warm_floats * sizeof(float)));
    size_t next_cold = 0;

    // Random bits draw realistic power; the mask keeps them finite as F16 and as F32.
    uint8_t *random_memory(size_t bytes) {
        if (only_compiles) {
            return nullptr;
        }
        std::vector<uint32_t> pattern(1 << 20);
        std::mt19937 bits(1);
        for (uint32_t &word : pattern) {
            word = bits() & 0xbbffbbff;
        }
        auto *start = static_cast<uint8_t *>(rig.allocate(bytes, side::device));
        for (size_t at = 0; at < bytes; at += 4 * pattern.size()) {
            rig.copy_to_card(start + at, pattern.data(), std::min(bytes - at, 4 * pattern.size()));
        }
        return start;
    }

    template <typename T> const T *uploaded(const std::vector<T> &values) {
        if (only_compiles) {
            return nullptr;
        }
        void *start = rig.allocate(values.size() * sizeof(T), side::device);
        rig.copy_to_card(start, values.data(), values.size() * sizeof(T));
        return static_cast<const T *>(start);
    }

    uint8_t *take_cold(size_t bytes) {
        const size_t first = next_cold + bytes > cold_bytes ? 0 : next_cold;
        next_cold = (first + bytes + 255) / 256 * 256;
        return cold + first;
    }

    // For one call of many in a row, as in a real pass: the barrier between them counts.
    double microseconds(const std::function<void(const vulkan::recorder &)> &work, int calls) {
        if (only_compiles) {
            return work({*rig.card, rig.tiles, VK_NULL_HANDLE}), 0;
        }
        const auto repeated = [&](int count) {
            return rig.run(
                [&](const vulkan::recorder &to) {
                    for (int call = 0; call < count; call++) {
                        work(to);
                        vulkan::record_barrier(to.commands);
                    }
                },
                4);
        };
        return (repeated(calls + calls / 4) - repeated(calls / 4)) / calls;
    }

    template <typename Work> void row(const std::string &name, const std::vector<int> &sizes, Work work) {
        std::printf("%-32s", name.c_str());
        for (const int size : sizes) {
            std::printf("  x %d: %.1f", size, microseconds([&](auto &to) { work(to, size); }, size > 16 ? 8 : 64));
        }
        std::printf("\n");
    }
};

void print_statistics(const vulkan::device &card) {
    const auto list = reinterpret_cast<PFN_vkGetPipelineExecutableStatisticsKHR>(
        vkGetDeviceProcAddr(card.handle, "vkGetPipelineExecutableStatisticsKHR"));
    if (!list) {
        throw std::runtime_error("this driver gives no statistics");
    }
    for (const auto &[which, pipeline] : card.pipelines()) {
        std::printf("pipeline %s %u", which.source->name, which.threads);
        for (const uint32_t constant : which.constants) {
            std::printf(" %u", constant);
        }
        auto wanted = vulkan::blank<VkPipelineExecutableInfoKHR>(VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR);
        wanted.pipeline = pipeline;
        const auto empty =
            vulkan::blank<VkPipelineExecutableStatisticKHR>(VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR);
        for (const auto &each : vulkan::listed(empty, list, card.handle, &wanted)) {
            std::printf("; %s: %u", each.name, unsigned(each.value.u64));
        }
        std::printf("\n");
    }
}

} // namespace

int main(int argc, char **argv) try {
    const bool only_compiles = argc == 2 && std::strcmp(argv[1], "--statistics") == 0;
    if (argc > 1 + only_compiles) {
        std::fprintf(stderr, "usage: %s [--statistics]\n", argv[0]);
        return 2;
    }
    checks::vulkan_rig rig({false, only_compiles});
    std::printf("%s; microseconds, with random data\n", rig.description().c_str());
    timings all(rig, only_compiles);
    all.products(weight_format::ptq1_0, {1, 2, 4, 8, 16, 32, 64, 96, widest});
    all.products(weight_format::pq2_0, {1, 4, widest});
    all.products(weight_format::q2_0, {1, 4, widest});
    all.quantisers();
    all.recurrence();
    all.attention(cache_format::f16, 1024);
    for (const cache_format format : {cache_format::f16, cache_format::q8_0, cache_format::q4_0}) {
        all.attention(format, 10240);
    }
    all.others();
    if (only_compiles) {
        print_statistics(*rig.card);
    }
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 2;
}
