// Times each kernel on the 27B's shapes, with its large operand cold, beside a kernel that only reads.
#pragma once

#include "check-attention.cuh"
#include "check-recur.cuh"
#include "check-ternary.cuh"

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
        const size_t most = cold_memory::bytes / 2;
        ceiling = most / read_time(most) / 1e3;
        std::printf("read ceiling: %.0f GB/s\n\n%-34s %9s %7s %8s\n", ceiling, "kernel", "us", "GB/s", "ceiling");
        products();
        quantisers();
        recurrence();
        attention();
    }

  private:
    static constexpr int widest = 512;
    buffer<activation_record> records{17408 / block_weights * widest, random_record};
    buffer<float> floats{size_t(2) * 17408 * widest, normal()};
    buffer<float> results{size_t(2) * 17408 * widest};
    double ceiling = 0;

    double read_time(size_t bytes) {
        return microseconds([&] {
            const auto *from = reinterpret_cast<const uint4 *>(cold_memory::take(bytes));
            read_kernel<<<8 * card().multiprocessors, 256, 0, card().stream>>>(from, bytes / 16, results.device);
        });
    }

    void report(const std::string &name, double time, size_t bytes, const std::string &remark = "") const {
        const double rate = bytes / time / 1e3;
        std::printf("%-34s %9.2f %7.0f %7.0f%%  %s\n", name.c_str(), time, rate, 100 * rate / ceiling, remark.c_str());
    }

    void products() {
        const std::pair<const char *, project_op> shapes[] = {{"qkv+gate", {{}, 5120, 0, {10240, 6144}}},
                                                              {"output", {{}, 6144, 0, {5120}}},
                                                              {"ffn gate+up", {{}, 5120, 0, {17408, 17408}}},
                                                              {"ffn down", {{}, 17408, 0, {5120}}},
                                                              {"head", {{}, 5120, 0, {248320}}}};
        for (const auto &[name, shape] : shapes) {
            const size_t bytes = size_t(shape.total_rows()) * shape.row_bytes();
            report(text("%s, only read", name), read_time(bytes), bytes);
            for (const int columns : {1, 4, 8, 16, 64, widest}) {
                time_product(name, shape, weight_format::ptq1_0, columns);
            }
            time_product(name, shape, weight_format::pq2_0, 1);
        }
    }

    void time_product(const char *name, project_op op, weight_format format, int columns) {
        op.format = format, op.columns = columns, op.in = records.device, op.out = results.device;
        if (size_t(op.total_rows()) * columns > results.host.size()) {
            return;
        }
        buffer<float> scratch(cuda::scratch_floats(op));
        const double time = microseconds([&] {
            for (int m = 0; m < max_matrices; m++) {
                op.weights[m] = cold_memory::take(size_t(op.rows[m]) * op.row_bytes());
            }
            cuda::run(op, scratch.device, card());
        });
        report(text("%s, %s x %d", name, format == weight_format::pq2_0 ? "PQ2_0" : "PTQ1_0", columns), time,
               size_t(op.total_rows()) * op.row_bytes(),
               columns > narrow_columns ? text("%.0f TOPS", 2e-6 * op.total_rows() * op.width * columns / time) : "");
    }

    void quantisers() {
        const std::pair<const char *, quantise_op> shapes[] = {
            {"norm", {prologue::rms_norm, {}, 5120, 0, 1024}},
            {"swiglu", {prologue::swiglu, {}, 17408, 0, 1024}},
            {"gated norm", {prologue::gated_norm, {}, 6144, 0, 1024, 16}},
            {"attention gate", {prologue::attention_gate, {}, 6144, 0, 1024}}};
        for (const auto &[name, shape] : shapes) {
            for (const int columns : {1, 4, widest}) {
                quantise_op op = shape;
                op.columns = columns, op.epsilon = 1e-6f, op.out = records.device;
                op.x = op.weight = op.signs = op.gate = floats.device; // just written in a real step, so warm
                report(text("quantise %s x %d", name, columns), microseconds([&] { cuda::run(op, card()); }),
                       sizeof(float) * op.width * columns * (op.kind == prologue::rms_norm ? 1 : 2));
            }
        }
    }

    void recurrence() {
        recurrent_rig rig{{16, 48, 3}, widest};
        for (const int tokens : {1, 4, 64, widest}) {
            rig.control.host[0] = {0, 0, tokens == 1 ? 1 : 2};
            rig.control.upload();
            recur_op op = rig.bind(side::device, 0, tokens);
            const double time = microseconds([&] {
                op.cache = reinterpret_cast<float *>(cold_memory::take(sizeof(float) * op.layout.row_floats()));
                cuda::run(op, card());
            });
            report(text("delta net x %d", tokens), time, 2 * sizeof(float) * op.layout.state_floats());
        }
    }

    void attention() {
        buffer<uint16_t> mask(4 * 28672, [](size_t) { return 0; });
        for (const int keys : {256, 8192, 28672}) {
            for (const int tokens : {1, 4}) {
                attend_op op = {24,       4, tokens, 1, keys, std::min(max_attention_parts, keys / attention_tile),
                                1.0f / 16};
                op.q = floats.device, op.mask = mask.device,
                op.out = reinterpret_cast<attention_part *>(results.device);
                const size_t bytes = sizeof(uint16_t) * keys * op.kv_heads * attention_head;
                const double time = microseconds([&] {
                    op.k_cache = reinterpret_cast<const uint16_t *>(cold_memory::take(bytes));
                    op.v_cache = reinterpret_cast<const uint16_t *>(cold_memory::take(bytes));
                    cuda::run(op, card());
                });
                report(text("attention, %d keys x %d", keys, tokens), time, 2 * bytes);
            }
        }
    }
};

} // namespace bench
