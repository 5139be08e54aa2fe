// One thread unpacks whole blocks of ternary weights. It loads four at a time, which is the least that is aligned.
const uint quad_blocks = 4;
const uint parts = format == q2_0 ? 2 : 1; // of a block, each with a scale

struct quad {
    uint words[37]; // a word for each byte of a block, and one to spare
};

quad load_quad(uint64_t row, uint index) {
    const uint64_t start = row + index * (quad_blocks * block_bytes);
    quad loaded;
    if (format == pq2_0) {
        [[unroll]] for (uint i = 0; i < block_bytes / 2; i++) {
            const uvec2 some = words2_in(start).at[i];
            loaded.words[2 * i] = some.x, loaded.words[2 * i + 1] = some.y;
        }
    } else {
        [[unroll]] for (uint i = 0; i < block_bytes / 4; i++) {
            const uvec4 some = words4_in(start).at[i];
            loaded.words[4 * i] = some.x, loaded.words[4 * i + 1] = some.y;
            loaded.words[4 * i + 2] = some.z, loaded.words[4 * i + 3] = some.w;
        }
    }
    loaded.words[block_bytes] = 0;
    return loaded;
}

void drop_first_block(inout quad held) {
    const uint skipped = block_bytes / 4;
    [[unroll]] for (uint i = 0; i < block_bytes - skipped; i++) {
        const uint low = held.words[i + skipped];
        held.words[i] = format == pq2_0 ? straddling(low, held.words[i + skipped + 1]) : low;
    }
}

// A byte is a fraction in base 3. Each tripling moves a digit above the point, and the whole part then exceeds three
// times the one before by that digit. Two bytes share a multiplication.
uint[5] base3_digits(uint word) {
    uint even = word & 0x00ff00ffu, odd = word >> 8 & 0x00ff00ffu, before = 0, digits[5];
    [[unroll]] for (uint n = 0; n < 5; n++) {
        even *= 3, odd *= 3;
        const u8vec4 of_even = unpack8(even), of_odd = unpack8(odd);
        const uint whole = pack32(u8vec4(of_even.y, of_odd.y, of_even.w, of_odd.w));
        digits[n] = whole - 3 * before;
        before = whole;
    }
    return digits;
}

uint halves_of(uint first, uint second, uint which) {
    return which == 0 ? first & 0xffffu | second << 16 : first >> 16 | second & 0xffff0000u;
}

// Four digits as the signed levels that they stand for.
uint levels_of(uint digits) { return digits + 0x7f7f7f7fu ^ 0x80808080u; }

// The first block's digits, a byte each and in slot_of order. Returns its scales.
vec2 unpack_first_block(quad held, out uint digits[32]) {
    if (format == ptq1_0) {
        const uint last[5] = base3_digits(held.words[6]);
        [[unroll]] for (uint q = 0; q < 4; q++) {
            const uint early[5] = base3_digits(held.words[q]), late[5] = base3_digits(held.words[4 + q / 2]);
            [[unroll]] for (uint n = 0; n < 5; n++) { digits[8 * q + n] = early[n]; }
            digits[8 * q + 5] = halves_of(late[0], late[1], q % 2);
            digits[8 * q + 6] = halves_of(late[2], late[3], q % 2);
            digits[8 * q + 7] = q % 2 == 0 ? halves_of(late[4], last[q], 0) : straddling(late[4], last[q]);
        }
        return unpackHalf2x16(held.words[6]).yy;
    }
    [[unroll]] for (uint j = 0; j < 8; j++) {
        const bool is_aligned = format == q2_0 && j >= 4;
        const uint codes = is_aligned ? held.words[j + 1] : straddling(held.words[j], held.words[j + 1]);
        [[unroll]] for (uint n = 0; n < 4; n++) {
            digits[(format == q2_0 ? j % 4 * 8 + j / 4 * 4 : 4 * j) + n] = codes >> 2 * n & 0x03030303u;
        }
    }
    return vec2(unpackHalf2x16(held.words[0]).x, unpackHalf2x16(held.words[4]).y);
}
