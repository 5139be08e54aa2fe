// The arguments of project_op, and where its rows and results lie.
layout(constant_id = 3) const uint format = 0;
const uint block_bytes = format == ptq1_0 ? 28 : format == pq2_0 ? 34 : 36;

layout(push_constant) uniform arguments {
    uint64_t first_matrix, second_matrix, third_matrix, inputs, residual, chosen, results;
    uint second_start, third_start, all_rows, blocks, columns, slices;
};

// A row past the end is read as the last.
uint64_t row_address(uint row) {
    row = min(row, all_rows - 1);
    const uint64_t matrix = row < second_start ? first_matrix : row < third_start ? second_matrix : third_matrix;
    const uint within = row - (row < second_start ? 0 : row < third_start ? second_start : third_start);
    return matrix + uint64_t(chosen != 0 ? uint(ints_in(chosen).at[row]) : within) * (blocks * block_bytes);
}

uint result_index(uint row, uint column) {
    const uint start = row < second_start ? 0 : row < third_start ? second_start : third_start;
    const uint end = row < second_start ? second_start : row < third_start ? third_start : all_rows;
    return start * columns + column * (end - start) + row - start;
}
