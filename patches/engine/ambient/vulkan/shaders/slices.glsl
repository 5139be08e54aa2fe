// A product in which each thread takes one slice of one row's width, for a few columns. The slices are added in their
// order, so a column has the same bits in any batch.
layout(constant_id = 4) const uint tile_columns = 1;
layout(constant_id = 5) const uint tile_rows = 32;

shared float slice_sums[tile_columns * threads];

// Of the tile. A column past the end is read as the last.
uint column_of(uint index) { return min(gl_WorkGroupID.x * tile_columns + index, columns - 1); }

// Its loop must test at the end: Lavapipe would make the loads of one round more.
void multiply_slice(uint64_t row, uint slice, inout float sums[tile_columns]);

void main() {
    const uint row = gl_WorkGroupID.y * tile_rows + thread % tile_rows;
    // Where a subgroup shares its inputs, some cards read them with scalar loads.
    const uint slice = tile_rows >= lanes ? gl_SubgroupID * lanes / tile_rows : thread / tile_rows;
    const uint column = gl_WorkGroupID.x * tile_columns + slice;
    const bool writes = slice < tile_columns && column < columns && row < all_rows;
    const float added = writes && residual != 0 ? floats_in(residual).at[result_index(row, column)] : 0;

    float sums[tile_columns];
    [[unroll]] for (uint i = 0; i < tile_columns; i++) { sums[i] = 0; }
    if (slice < slices) {
        multiply_slice(row_address(row), slice, sums);
    }
    [[unroll]] for (uint i = 0; i < tile_columns; i++) { slice_sums[i * threads + thread] = sums[i]; }
    barrier();
    if (writes) {
        precise float sum = 0;
        [[unroll]] for (uint each = 0; each < threads / tile_rows; each++) {
            sum += slice_sums[slice * threads + each * tile_rows + thread % tile_rows];
        }
        sum += added;
        floats_out(results).at[result_index(row, column)] = sum;
    }
}
