//! The sign vectors and the Walsh-Hadamard transform of folded files.

use super::random::Random;

/// The sign vector of every matrix with `width` inputs.
pub fn signs(seed: u64, width: u32) -> Vec<i32> {
    let mut random = Random::new(seed, "signs").fork(width.into());
    (0..width).map(|_| if random.bits() & 1 == 0 { 1 } else { -1 }).collect()
}

/// Takes a stored embedding or head row to the ordinary basis: transform first, signs second.
pub fn unfold(row: &mut [f32], signs: &[i32], block: usize) {
    // The two shortest strides are spelled out, because their loops would not vectorise.
    for quad in row.as_chunks_mut().0 {
        let [a, b, c, d] = *quad;
        *quad = [a + b + (c + d), a - b + (c - d), a + b - (c + d), a - b - (c - d)];
    }
    for stride in (2..block.ilog2()).map(|level| 1 << level) {
        for pair in row.chunks_exact_mut(2 * stride) {
            let (first, second) = pair.split_at_mut(stride);
            for (a, b) in first.iter_mut().zip(second) {
                (*a, *b) = (*a + *b, *a - *b);
            }
        }
    }
    let normaliser = (block as f32).sqrt().recip();
    for (value, &sign) in row.iter_mut().zip(signs) {
        *value *= sign as f32 * normaliser;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unfolding_is_the_dense_sylvester_product_then_signs() {
        let mut random = Random::new(1, "test");
        let stored: Vec<f32> = (0..128).map(|_| random.bell()).collect();
        let signs = signs(1, 128);
        let mut row = stored.clone();
        unfold(&mut row, &signs, 64);
        for (i, value) in row.iter().enumerate() {
            let entry = |j: usize| {
                if ((i % 64) & j).count_ones().is_multiple_of(2) { 0.125 } else { -0.125 }
            };
            let dense: f32 = (0..64).map(|j| entry(j) * stored[i / 64 * 64 + j]).sum();
            assert!((value - signs[i] as f32 * dense).abs() < 1e-5);
        }
    }
}
