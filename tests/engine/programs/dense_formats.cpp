// The engine's reading of the drafter's formats against ggml's, on seeded bytes.
#include "ambient/cpu/dense.h"

#include <cstdio>
#include <random>

using namespace ambient;

int main() {
    std::mt19937 random(1);
    for (const auto &[type, format] :
         {std::pair(GGML_TYPE_Q4_0, weight_format::q4_0), std::pair(GGML_TYPE_Q8_0, weight_format::q8_0),
          std::pair(GGML_TYPE_Q4_K, weight_format::q4_k), std::pair(GGML_TYPE_Q6_K, weight_format::q6_k)}) {
        constexpr int blocks = 512;
        std::vector<uint8_t> row(blocks * block_bytes(format));
        for (uint8_t &byte : row) {
            byte = uint8_t(random());
        }
        std::vector<float> ours(blocks * block_weights), theirs(ours.size());
        for (int block = 0; block < blocks; block++) {
            cpu::unpack_dense(format, row.data(), block, &ours[block * block_weights]);
        }
        ggml_get_type_traits(type)->to_float(row.data(), theirs.data(), int64_t(theirs.size()));
        size_t equal = 0, infinite = 0;
        for (size_t i = 0; i < ours.size(); i++) {
            equal += std::isfinite(theirs[i]) && ours[i] == theirs[i];
            infinite += !std::isfinite(theirs[i]) && !std::isfinite(ours[i]);
        }
        if (row.size() != ggml_row_size(type, int64_t(ours.size())) || equal + infinite != ours.size() ||
            infinite > equal / 4) {
            std::printf("%s: %zu of %zu weights are equal\n", ggml_type_name(type), equal, ours.size());
            return 1;
        }
    }
}
