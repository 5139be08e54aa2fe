#version 460
// project_op for wide batches, on cooperative matrices of int8. A tile's rows are unpacked to shared memory one block
// at a time, while the next block is on its way to the registers.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"
#include "product.glsl"
#include "ternary.glsl"

layout(constant_id = 4) const uint tile_columns = 64;
layout(constant_id = 5) const uint tile_rows = 64;
layout(constant_id = 6) const uint own_columns = 32; // of a subgroup
layout(constant_id = 7) const uint own_rows = 32;
layout(constant_id = 8) const uint m = 16; // the device's matrices
layout(constant_id = 9) const uint n = 16;
layout(constant_id = 10) const uint k = 16;

#define weight_matrix coopmat<int8_t, gl_ScopeSubgroup, m, k, gl_MatrixUseA>
#define input_matrix coopmat<int8_t, gl_ScopeSubgroup, k, n, gl_MatrixUseB>
#define dot_matrix coopmat<int, gl_ScopeSubgroup, m, n, gl_MatrixUseAccumulator>
#define sum_matrix coopmat<float, gl_ScopeSubgroup, m, n, gl_MatrixUseAccumulator>

const uint down = own_rows / m, across = own_columns / n, steps = block_weights / parts / k;
const uint record_units = record_bytes / 16, tile_units = tile_columns * record_units;
const uint rows_each = (tile_rows + threads - 1) / threads, units_each = (tile_units + threads - 1) / threads;

// The rows' levels and then the columns' quants, each with a record's stride, which avoids bank conflicts.
const uint element = 8;
shared uvec2 staged[(tile_rows + tile_columns) * record_bytes / element];
const uint stride = record_bytes / element;
shared float row_scales[parts * tile_rows], column_scales[tile_columns];

// The halves of Q2_0 take turns in a record, and are put apart here.
void stage(uint line, uint unit, uvec4 bytes) {
    const uint place = line * record_units + (parts == 1 ? unit : unit % 2 * 4 + unit / 2);
    staged[2 * place] = bytes.xy, staged[2 * place + 1] = bytes.zw;
}

uint first_column = gl_WorkGroupID.x * tile_columns, first_row = gl_WorkGroupID.y * tile_rows;
uint64_t rows[rows_each];
quad held[rows_each];
uvec4 held_units[units_each];
sum_matrix sums[down * across];

void load(uint block) {
    if (block % quad_blocks == 0) {
        [[unroll]] for (uint i = 0; i < rows_each; i++) {
            if (i * threads + thread < tile_rows) {
                held[i] = load_quad(rows[i], block / quad_blocks);
            }
        }
    }
    words4_in records = words4_in(inputs + (block * columns + first_column) * record_bytes);
    const uint last_unit = min(columns - first_column, tile_columns) * record_units - 1;
    [[unroll]] for (uint i = 0; i < units_each; i++) {
        held_units[i] = records.at[min(i * threads + thread, last_unit)];
    }
}

void stage_held() {
    [[unroll]] for (uint i = 0; i < rows_each; i++) {
        const uint row = i * threads + thread;
        if (row < tile_rows) {
            uint d[32];
            const vec2 scales = unpack_first_block(held[i], d);
            drop_first_block(held[i]);
            [[unroll]] for (uint at = 0; at < 32; at += 4) {
                stage(row, at / 4,
                      uvec4(levels_of(d[at]), levels_of(d[at + 1]), levels_of(d[at + 2]), levels_of(d[at + 3])));
            }
            [[unroll]] for (uint part = 0; part < parts; part++) { row_scales[part * tile_rows + row] = scales[part]; }
        }
    }
    [[unroll]] for (uint i = 0; i < units_each; i++) {
        const uint index = i * threads + thread, column = index / record_units, unit = index % record_units;
        if (index < tile_units && unit + 1 < record_units) {
            stage(tile_rows + column, unit, held_units[i]);
        } else if (index < tile_units) {
            column_scales[column] = uintBitsToFloat(held_units[i].z);
        }
    }
}

// A matrix does not say which element lies where, so the scales become matrices too, by loads with a stride of zero.
void multiply_part(uint part, uint top, uint left) {
    input_matrix quants[across * steps];
    sum_matrix of_columns[across];
    [[unroll]] for (uint j = 0; j < across; j++) {
        [[unroll]] for (uint step = 0; step < steps; step++) {
            coopMatLoad(quants[j * steps + step], staged,
                        (tile_rows + left + j * n) * stride + (part * steps + step) * k / element, stride,
                        gl_CooperativeMatrixLayoutColumnMajor);
        }
        coopMatLoad(of_columns[j], column_scales, left + j * n, 0, gl_CooperativeMatrixLayoutRowMajor);
    }
    [[unroll]] for (uint i = 0; i < down; i++) {
        dot_matrix dots[across];
        [[unroll]] for (uint step = 0; step < steps; step++) {
            weight_matrix levels;
            coopMatLoad(levels, staged, (top + i * m) * stride + (part * steps + step) * k / element, stride,
                        gl_CooperativeMatrixLayoutRowMajor);
            [[unroll]] for (uint j = 0; j < across; j++) {
                if (step == 0) {
                    dots[j] = dot_matrix(0);
                }
                dots[j] = coopMatMulAdd(levels, quants[j * steps + step], dots[j]);
            }
        }
        sum_matrix of_rows;
        coopMatLoad(of_rows, row_scales, part * tile_rows + top + i * m, 0, gl_CooperativeMatrixLayoutColumnMajor);
        [[unroll]] for (uint j = 0; j < across; j++) {
            sums[i * across + j] += sum_matrix(dots[j]) * of_rows * of_columns[j];
        }
    }
}

// By way of the subgroup's own corner of shared memory, since a matrix may reach past the results' edges.
void write(sum_matrix matrix, uint top, uint left) {
    const uint floats = element / 4, corner = gl_SubgroupID * m * n;
    subgroupBarrier();
    coopMatStore(matrix, staged, corner / floats, m / floats, gl_CooperativeMatrixLayoutColumnMajor);
    subgroupBarrier();
    [[unroll]] for (uint first = 0; first < m * n; first += lanes) {
        const uint index = first + gl_SubgroupInvocationID, row = top + index % m, column = left + index / m;
        if (row < all_rows && column < columns) {
            const uint at = result_index(row, column);
            const float sum = uintBitsToFloat(staged[(corner + index) / floats][index % floats]);
            floats_out(results).at[at] = sum + (residual != 0 ? floats_in(residual).at[at] : 0);
        }
    }
}

void main() {
    const uint top = gl_SubgroupID % (tile_rows / own_rows) * own_rows;
    const uint left = gl_SubgroupID / (tile_rows / own_rows) * own_columns;
    [[unroll]] for (uint i = 0; i < rows_each; i++) { rows[i] = row_address(first_row + i * threads + thread); }
    [[unroll]] for (uint i = 0; i < down * across; i++) { sums[i] = sum_matrix(0); }
    load(0);
    [[dont_unroll]] for (uint block = 0; block < blocks; block++) {
        stage_held();
        barrier();
        if (block + 1 < blocks) {
            load(block + 1);
        }
        if (first_column + left < columns) {
            [[unroll]] for (uint part = 0; part < parts; part++) { multiply_part(part, top, left); }
        }
        barrier();
    }
    [[unroll]] for (uint i = 0; i < down * across; i++) {
        write(sums[i], first_row + top + i / across * m, first_column + left + i % across * n);
    }
}
