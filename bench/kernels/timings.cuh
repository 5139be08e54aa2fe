// Times each kernel on the 27B's shapes, with its large operand cold, beside a kernel that only reads.
#pragma once

#include "harness.cuh"
#include "tiles.cuh"

namespace bench {

static __global__ void read_kernel(const uint4 *from, size_t count, float *never) {
    uint32_t sum = 0;
#pragma unroll 8
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        const uint4 value = from[i];
        sum += value.x ^ value.y ^ value.z ^ value.w;
    }
    if (sum == 0x12345) {
        *never = 1;
    }
}

class timings {
  public:
    void run() {
        const size_t most = cold_bytes / 2;
        ceiling = most / read_time(most) / 1e3;
        std::printf("read ceiling: %.0f GB/s\n\n%-34s %9s %7s %8s\n", ceiling, "kernel", "us", "GB/s", "ceiling");
        products();
        quantisers();
        fusions();
        recurrence();
        attention();
        adapters();
        rankings();
    }

  private:
    static constexpr int widest = 512;
    buffer<activation_record> records{17408 / block_weights * widest,
                                      [](size_t i) { return random_record(weight_format::ptq1_0, i); }};
    buffer<float> floats{size_t(2) * 17408 * widest, normal()};
    buffer<float> results{size_t(2) * 17408 * widest};
    double ceiling = 0;

    double read_time(size_t bytes) {
        return microseconds([&] {
            const auto *from = reinterpret_cast<const uint4 *>(take_cold(bytes));
            read_kernel<<<8 * card().multiprocessors, 256, 0, card().stream>>>(from, bytes / 16, results.device);
        });
    }

    void report(const std::string &name, double time, size_t bytes, const std::string &remark = "") const {
        const double rate = bytes / time / 1e3;
        std::printf("%-34s %9.2f %7.0f %7.0f%%  %s\n", name.c_str(), time, rate, 100 * rate / ceiling, remark.c_str());
    }

    void products() {
        for (const auto &[name, shape] : products_of_27b) {
            const size_t bytes = size_t(shape.total_rows()) * shape.row_bytes();
            report(text("%s, only read", name), read_time(bytes), bytes);
            for (const int columns : {1, 4, 8, 16, 24, 32, 64, 96, widest}) {
                time_product(name, shape, weight_format::ptq1_0, columns);
            }
            for (const int columns : {1, 16, widest}) {
                time_product(name, shape, weight_format::pq2_0, columns);
                time_product(name, shape, weight_format::q2_0, columns);
            }
            for (const weight_format dense : dense_formats) {
                if (shape.total_rows() < vocabulary) {
                    time_product(name, shape, dense, 1);
                    time_product(name, shape, dense, 5);
                }
            }
        }
        buffer<int32_t> chosen(vocabulary / 8, [](size_t i) { return int32_t(8 * i + random_bits() % 8); });
        project_op op = {{}, 5120, 1, {{vocabulary / 8}}, records.device, nullptr, chosen.device, results.device};
        const double time = microseconds([&] {
            op.stack.weights[0] = take_cold(size_t(vocabulary) * op.row_bytes());
            cuda::run(op, nullptr, card());
        });
        report("an eighth of the head, by index", time, size_t(op.total_rows()) * op.row_bytes());
    }

    void time_product(const char *name, project_op op, weight_format format, int columns) {
        op.format = format, op.columns = columns, op.in = records.device, op.out = results.device;
        if (size_t(op.total_rows()) * columns > results.host.size()) {
            return;
        }
        const double time = microseconds([&] {
            for (int m = 0; m < max_matrices; m++) {
                op.stack.weights[m] = take_cold(size_t(op.stack.rows[m]) * op.row_bytes());
            }
            cuda::run(op, scratch(), card());
        });
        report(text("%s, %s x %d", name, name_of(format), columns), time, size_t(op.total_rows()) * op.row_bytes(),
               columns > narrow_columns ? text("%.0f TOPS", 2e-6 * op.total_rows() * op.width * columns / time) : "");
    }

    void quantisers() {
        quantise_op sided = {prologue::rms_norm, {}, 5120, 0, 1024};
        sided.side_rows = 48, sided.side_is_bf16 = true;
        sided.side[0] = sided.side[1] = floats.device, sided.side_out = results.device;
        const std::pair<const char *, quantise_op> shapes[] = {
            {"norm", {prologue::rms_norm, {}, 5120, 0, 1024}},
            {"norm and side rows", sided},
            {"swiglu", {prologue::swiglu, {}, 17408, 0, 1024}},
            {"gated norm", {prologue::gated_norm, {}, 6144, 0, 1024, 16}},
            {"attention gate", {prologue::attention_gate, {}, 6144, 0, 1024}}};
        for (const auto &[name, shape] : shapes) {
            for (const int columns : {1, 4, 16, 32, widest}) {
                quantise_op op = shape;
                op.columns = columns, op.epsilon = 1e-6f, op.out = records.device;
                op.x = op.weight = op.signs = op.gate = floats.device; // just written in a real step, so warm
                report(text("quantise %s x %d", name, columns), microseconds([&] { cuda::run(op, card()); }),
                       sizeof(float) * op.width * columns * (op.kind == prologue::rms_norm ? 1 : 2));
            }
        }
    }

    void fusions() {
        for (const int columns : {1, 4}) {
            quantise_op input = {prologue::swiglu, {}, 17408, columns, 1024};
            input.x = input.gate = input.signs = floats.device, input.out = records.device;
            project_op op = {{}, 17408, columns, {{5120}}, records.device, nullptr, nullptr, results.device};
            const size_t bytes = size_t(op.total_rows()) * op.row_bytes();
            for (cuda::fusion_signals *signals : {cuda::signals_of(card().stream), (cuda::fusion_signals *)nullptr}) {
                const double time = microseconds([&] {
                    op.stack.weights[0] = take_cold(bytes);
                    if (!signals) {
                        cuda::run(input, card());
                    }
                    cuda::run(op, nullptr, card(), {input, signals, {}});
                });
                report(text("swiglu and ffn down x %d, %s", columns, signals ? "fused" : "apart"), time, bytes);
            }
        }
    }

    void recurrence() {
        recurrent_rig rig{{16, 48, 15}, widest};
        const auto time = [&](const std::string &name, int tokens, int sequences) {
            rig.control.upload();
            recur_op op = rig.bind(side::device, 0, tokens, sequences);
            const size_t bytes = sizeof(float) * op.layout.row_floats() * sequences;
            const auto enqueue = [&] {
                op.cache = reinterpret_cast<float *>(take_cold(bytes));
                cuda::run(op, scratch(), card());
            };
            // A lone sequence counts its state twice, as read and as written.
            report(name, microseconds(enqueue), std::max(sequences, 2) * sizeof(float) * op.layout.state_floats());
        };
        for (const int tokens : {1, 4, 16, 32, 64, widest}) {
            rig.control.host[0] = {0, 0, tokens == 1 ? 1 : 2, 0, tokens};
            time(text("delta net x %d", tokens), tokens, 1);
        }
        for (const int sequences : {2, 4, 8}) {
            for (int i = 0; i < sequences; i++) {
                rig.control.host[i] = {i, 0, 6, 4 * i, 4};
            }
            time(text("delta net, %d sequences x 4", sequences), 4, sequences);
        }
    }

    void rankings() {
        buffer<float> scores(vocabulary, normal());
        auto *const ids = reinterpret_cast<int32_t *>(results.device);
        sifted_row *on_host;
        require(cudaMallocHost(&on_host, 32 * sizeof(sifted_row)));
        for (const int rows : {1, 4, 32}) {
            const nominate_op nominate = {{vocabulary, 243}, rows, 135, floats.device, scores.device, ids};
            const sift_op sift = {on_host, vocabulary, rows, floats.device};
            const size_t bytes = sizeof(float) * vocabulary * rows;
            report(text("nominate x %d", rows), microseconds([&] { cuda::run(nominate, card()); }), bytes);
            report(text("sift x %d", rows), microseconds([&] { cuda::run(sift, card()); }), bytes);
        }
        const pick_op pick = {vocabulary / 8, 1, 0, floats.device, nullptr, ids, ids + 1};
        report("pick in an eighth", microseconds([&] { cuda::run(pick, card()); }), sizeof(float) * pick.count);
        require(cudaFreeHost(on_host));
    }

    void attention() {
        for (const int keys : {1024, 10240, 102400}) {
            for (const int tokens : {1, 4, 16, 84, 512}) {
                const buffer<token_run> run(1, [&](size_t) { return token_run{0, tokens, 0, keys - tokens}; });
                const int parts =
                    tokens > narrow_columns ? attend_op::wide_parts(24, 4, tokens, 1) : max_attention_parts;
                for (const cache_formats formats : all_cache_formats) {
                    attend_op op = {24, 4, tokens, 1, keys, parts, 1.0f / 16, 0, formats};
                    op.q = floats.device, op.runs = run.device,
                    op.out = reinterpret_cast<attention_part *>(results.device);
                    const size_t heads = size_t(keys) * op.kv_heads;
                    const auto enqueue = [&] {
                        op.k_cache = take_cold(heads * head_bytes(formats.keys));
                        op.v_cache = take_cold(heads * head_bytes(formats.values));
                        cuda::run(op, card());
                    };
                    report(name_of(formats) + text(" attention, %d x %d", keys, tokens), microseconds(enqueue, 8),
                           heads * (head_bytes(formats.keys) + head_bytes(formats.values)));
                }
            }
        }
    }

    void adapters() {
        for (const int rows : {5120, 34816}) {
            for (const int columns : {1, 4, 512}) {
                adapt_op op = {columns, 16, 96, {rows}, 1, {floats.device}, floats.device};
                op.out = results.device;
                const size_t bytes = sizeof(uint16_t) * rows * op.rank;
                const double time = microseconds([&] {
                    op.up = reinterpret_cast<const uint16_t *>(take_cold(bytes));
                    cuda::run(op, card());
                });
                report(text("adapter, %d rows x %d", rows, columns), time, bytes + 2 * sizeof(float) * rows * columns);
            }
        }
    }
};

} // namespace bench
