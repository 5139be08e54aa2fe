// The parts of an attention read each tile that a run may see once, and with a window its start and its end.
#include "ambient/ops/ops.h"

#include <cstdio>
#include <random>
#include <vector>

int main() {
    using namespace ambient;
    std::mt19937 random(1);
    int windowed = 0;
    for (int trial = 0; trial < 20000; trial++) {
        attend_op op = {};
        op.tokens = 1 + random() % (trial % 2 ? narrow_columns : 600);
        op.parts = 1 + random() % max_attention_parts;
        op.window = random() % 2 ? 0 : 1 + random() % 4000;
        const token_run run = {0, op.tokens, 0, int(random() % 12000)};
        const bool is_wide = op.tokens > narrow_columns;
        std::vector<int> reads(ceil_div(run.earlier + run.count, attention_tile));
        for (int part = 0; part < op.parts; part++) {
            const tile_walk walk = is_wide ? op.wide_walk(run, part, run.count) : op.narrow_walk(run, part);
            for (int index = 0; index < walk.count; index++) {
                reads.at(walk.first_key(index) / attention_tile)++;
            }
        }
        for (int tile = 0; tile < int(reads.size()); tile++) {
            const int behind = run.earlier - (tile + 1) * attention_tile;
            const bool is_due = is_wide || op.window == 0 || tile < op.parts || behind < op.window;
            const bool is_far = !is_due && behind > op.window + op.parts * attention_tile;
            windowed += is_far;
            if (reads[tile] > 1 || (is_due && reads[tile] == 0) || (is_far && reads[tile] == 1)) {
                std::printf("trial %d reads tile %d %d times\n", trial, tile, reads[tile]);
                return 1;
            }
        }
    }
    return windowed == 0;
}
