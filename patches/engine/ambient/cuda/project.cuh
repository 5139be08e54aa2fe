// Chooses the kernel and the tile for a product, from its shape and the number of multiprocessors.
#pragma once

#include "ambient/cuda/gemm.cuh"
#include "ambient/cuda/matvec-tall.cuh"
#include "ambient/cuda/matvec.cuh"

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

namespace ambient::cuda {

// The tile's height decides how many of a multiprocessor's rows are padding, and how often it reads the input again.
template <weight_format F, int Columns, typename Use>
void with_matvec_tile(const project_op &op, int multiprocessors, Use use) {
    using middle = matvec_shape<F, Columns, 5, Columns == 4 ? 2 : 1>;
    const int rows = middle::deal(op, multiprocessors).split.each;
    const auto cost = [&](int sets) { return ceil_div(rows, 8 * sets) * (sets + 1); };
    if constexpr (is_ternary(F) && Columns <= 16) {
        if (cost(8) < std::min(cost(5), cost(4))) {
            return use(matvec_shape<F, Columns, 8>());
        }
    }
    cost(4) < cost(5) ? use(matvec_shape<F, Columns, 4>()) : use(middle());
}

template <weight_format F, int Columns, typename Use>
void with_narrow_tile(const project_op &op, int multiprocessors, Use use) {
    if (is_tall(op) && op.width == 5 * chunk_weights) {
        use(tall_shape<F, Columns, 5>());
    } else if (is_tall(op) && op.width == 4 * chunk_weights) {
        use(tall_shape<F, Columns, 4>());
    } else {
        with_matvec_tile<F, Columns>(op, multiprocessors, use);
    }
}

template <weight_format F, typename Use> void with_ternary_tile(const project_op &op, int multiprocessors, Use use) {
    constexpr int fewest = fewest_columns(F);
    const int columns_each = ceil_div(op.columns, ceil_div(op.columns, 32));
    if (op.chosen) {
        op.columns <= fewest ? use(matvec_shape<F, fewest, 4, 1, true>()) : use(matvec_shape<F, 8, 4, 1, true>());
    } else if (op.columns > invariant_columns) {
        // One tile for all columns unpacks each weight once.
        op.columns <= 96 ? use(gemm_shape<F, 96>()) : use(gemm_shape<F, 64>());
    } else if (columns_each <= fewest) {
        with_narrow_tile<F, fewest>(op, multiprocessors, use);
    } else if (columns_each <= 8) {
        with_narrow_tile<F, 8>(op, multiprocessors, use);
    } else if (columns_each <= 16) {
        with_narrow_tile<F, 16>(op, multiprocessors, use);
    } else if (columns_each <= 24) {
        with_narrow_tile<F, 24>(op, multiprocessors, use);
    } else {
        with_narrow_tile<F, 32>(op, multiprocessors, use);
    }
}

// F16 inputs are large, so a draft step's one column has a tile of its own, with room for more weights.
template <weight_format F, typename Use> void with_dense_tile(const project_op &op, Use use) {
    constexpr int bytes = block_bytes(F);
    op.columns == 1 ? use(matvec_shape<F, 1, bytes <= 72 ? 5 : 3>()) : use(matvec_shape<F, 8, bytes <= 72 ? 5 : 3>());
}

// Calls `use` with a value of the shape's type.
template <typename Use> void with_tile(const project_op &op, int multiprocessors, Use use) {
    switch (op.format) {
    case weight_format::ptq1_0:
        return with_ternary_tile<weight_format::ptq1_0>(op, multiprocessors, use);
    case weight_format::pq2_0:
        return with_ternary_tile<weight_format::pq2_0>(op, multiprocessors, use);
    case weight_format::q2_0:
        return with_ternary_tile<weight_format::q2_0>(op, multiprocessors, use);
    case weight_format::q4_0:
        return with_dense_tile<weight_format::q4_0>(op, use);
    case weight_format::q8_0:
        return with_dense_tile<weight_format::q8_0>(op, use);
    case weight_format::q4_k:
        return with_dense_tile<weight_format::q4_k>(op, use);
    case weight_format::q6_k:
        return with_dense_tile<weight_format::q6_k>(op, use);
    }
}

// "Full" is the share of the multiprocessors' time, until the busiest ends, in which they have rows to work on.
inline std::string describe_tile(const project_op &op, int multiprocessors) {
    char line[200];
    with_tile(op, multiprocessors, [&](auto shape) {
        const tiling dealt = shape.deal(op, multiprocessors);
        const double work = double(op.total_rows()) / dealt.split.each * dealt.column_tiles;
        const double longest = ceil_div(dealt.tiles() - dealt.sliced_tiles, multiprocessors) +
                               double(ceil_div(dealt.sliced_tiles * dealt.slices, multiprocessors)) / dealt.slices;
        std::snprintf(
            line, sizeof line,
            "%s %d x %d, %d columns: %s %d x %d, %d bytes, %d at once, %d blocks on %d multiprocessors, %.0f%% full",
            name_of(op.format), op.total_rows(), op.width, op.columns, shape.name, shape.rows, shape.columns,
            shape.shared_bytes, shape.resident, dealt.blocks(), multiprocessors,
            100 * work / multiprocessors / longest);
    });
    return line;
}

inline void print_tile_once(const std::string &line) {
    static std::mutex guard;
    static std::set<std::string> printed;
    const std::lock_guard lock(guard);
    if (printed.insert(line).second) {
        std::fprintf(stderr, "ambient: %s\n", line.c_str());
    }
}

inline bool needs_scratch(const project_op &op) { return op.columns > invariant_columns; }

inline void run(const project_op &op, void *scratch, const launch_target &target, const product_duties &duties = {}) {
    if (prints_tiles()) {
        print_tile_once(describe_tile(op, target.multiprocessors));
    }
    with_tile(op, target.multiprocessors,
              [&](auto shape) { shape.start(op, shape.deal(op, target.multiprocessors), scratch, duties, target); });
}

} // namespace ambient::cuda
