// Buffers that live on both sides, and a tally of checks.
#pragma once

#include "ambient/checks/card.h"
#include "ggml.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

// The checks give an operation its shape first, and its operands later.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace ambient::checks {

inline std::mt19937 random_bits(1);

// Exactly sized, so that any overrun is seen. It starts as NaN, which exposes unwritten output.
template <typename T> struct buffer {
    std::vector<T> host;
    T *const device;

    // `place` is where the memory lies that the card uses.
    explicit buffer(size_t count, side place = side::device)
        : host(count), device(static_cast<T *>(allocate(bytes(), place))) {
        std::memset(static_cast<void *>(host.data()), 0xff, bytes());
        upload();
    }
    template <typename Make> buffer(size_t count, Make make, side place = side::device) : buffer(count, place) {
        for (size_t i = 0; i < count; i++) {
            host[i] = make(i);
        }
        upload();
    }
    buffer(const buffer &) = delete;
    ~buffer() { release(device); }

    size_t bytes() const { return host.size() * sizeof(T); }
    T *on(side where) { return where == side::host ? host.data() : device; }
    void upload() { copy_to_card(device, host.data(), bytes()); }
    void spoil() { copy_to_card(device, std::vector<uint8_t>(bytes(), 0xff).data(), bytes()); }

    std::vector<T> download() const {
        std::vector<T> copy(host.size());
        copy_from_card(copy.data(), device, bytes());
        return copy;
    }
};

inline auto normal(float mean = 0, float deviation = 1) {
    return [values = std::normal_distribution<float>(mean, deviation)](size_t) mutable { return values(random_bits); };
}

template <typename Op> void run_reference(const Op &op) {
    const int count = std::max(1u, std::thread::hardware_concurrency());
    std::vector<std::thread> threads;
    for (int i = 0; i < count; i++) {
        threads.emplace_back([&, i] { cpu::run(op, i, count); });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

// `bind` gives the operation with its operands on one side.
template <typename Bind> void run_on_both(Bind bind) {
    run_reference(bind(side::host));
    launch(bind(side::device));
}

template <typename... Args> std::string text(const char *format, Args... args) {
    char line[200];
    std::snprintf(line, sizeof line, format, args...);
    return line;
}

inline int passed = 0, failed = 0;

inline void expect(bool holds, const std::string &what) {
    (holds ? passed : failed)++;
    if (!holds) {
        std::printf("FAILED %s\n", what.c_str());
    }
}

// The worst error over the reference's RMS; infinite for a NaN on either side.
// A few sums may cancel by chance, so their RMS counts as at least `least_rms`.
inline double worst_error(const std::vector<float> &got, const std::vector<float> &reference, double least_rms = 0) {
    double squares = 0, worst = 0;
    for (size_t i = 0; i < reference.size(); i++) {
        const double error = std::abs(double(got[i]) - reference[i]);
        squares += double(reference[i]) * reference[i];
        worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
    return worst / std::max(std::sqrt(squares / reference.size()), least_rms);
}

inline void expect_close(const std::vector<float> &got, const std::vector<float> &reference, double tolerance,
                         const std::string &what, double least_rms = 0) {
    const double relative = worst_error(got, reference, least_rms);
    expect(relative <= tolerance, text("%s: error %.2g of the RMS, limit %.2g", what.c_str(), relative, tolerance));
}

inline uint16_t to_half(float value) {
    ggml_fp16_t bits;
    return ggml_fp32_to_fp16_row(&value, &bits, 1), bits;
}

template <typename T> bool same_bits(const T *a, const T *b, size_t count) {
    return std::memcmp(a, b, count * sizeof(T)) == 0;
}

} // namespace ambient::checks
