// Single weights of PTQ1_0 and PQ2_0 as floats, straight from the formats' definitions.
float scale_of(uint64_t block) { return unpackHalf2x16(uint(shorts_in(block).at[format == ptq1_0 ? 13 : 0])).x; }

uvec4 bytes_of(uint word) { return uvec4(word) >> uvec4(0, 8, 16, 24) & 255; }

// The levels of four weights, from the block's weight 4 * `four` on.
vec4 four_levels(uint64_t block, uint four) {
    if (format == pq2_0) {
        return vec4(uvec4(uint(bytes_in(block).at[2 + four])) >> uvec4(0, 2, 4, 6) & 3) - 1;
    }
    // Sixteen bytes have five digits each, then eight do, and two have four. The powers of three bring one to the
    // front.
    const uint word = four < 20 ? four % 4 : four < 30 ? 4 + four % 2 : 6;
    const uint digit = four < 20 ? four / 4 : four < 30 ? (four - 20) / 2 : (four - 30) * 2;
    const uint power = digit == 4 ? 81 : 0x1b090301u >> 8 * digit & 255;
    const uvec4 bytes = bytes_of(words_in(block).at[word]);
    const uvec4 fractions = (four < 30 ? bytes : bytes.xyxy * uvec4(1, 1, 3, 3)) * power & 255;
    return vec4(fractions * 3 >> 8) - 1;
}
