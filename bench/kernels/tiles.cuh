// The 27B's products, and the tiles that a card of some size would give them.
#pragma once

#include "ambient/cuda/project.cuh"

namespace bench {

constexpr int vocabulary = 248320;

inline const std::pair<const char *, ambient::project_op> products_of_27b[] = {
    {"qkv+gate", {{}, 5120, 0, {{10240, 6144}}}},
    {"output", {{}, 6144, 0, {{5120}}}},
    {"ffn gate+up", {{}, 5120, 0, {{17408, 17408}}}},
    {"ffn down", {{}, 17408, 0, {{5120}}}},
    {"head", {{}, 5120, 0, {{vocabulary}}}}};

inline void print_tiles(int multiprocessors) {
    for (auto [name, op] : products_of_27b) {
        for (const auto format :
             {ambient::weight_format::ptq1_0, ambient::weight_format::pq2_0, ambient::weight_format::q2_0}) {
            for (const int columns : {4, 8, 16, 32, 64, 512}) {
                op.format = format, op.columns = columns;
                std::printf("%-12s %s\n", name, ambient::cuda::describe_tile(op, multiprocessors).c_str());
            }
        }
    }
}

} // namespace bench
