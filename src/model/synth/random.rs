//! SplitMix64, spelled out so that a seed gives the same model whatever a dependency does.

#[derive(Clone, Copy)]
pub struct Random(u64);

impl Random {
    /// The stream that `seed` gives to one named purpose.
    pub fn new(seed: u64, purpose: &str) -> Self {
        purpose.bytes().fold(Self(seed), |stream, byte| stream.fork(byte.into()))
    }

    /// An independent stream per index, so that rows can be made in any order.
    pub fn fork(mut self, index: u64) -> Self {
        Self(Self(self.bits() ^ index).bits())
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (((self.bits() >> 32) * bound as u64) >> 32) as usize
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * (self.bits() >> 40) as f32 / (1 << 24) as f32
    }

    /// Bell-shaped with mean 0 and variance 1: the sum of four 16-bit draws.
    pub fn bell(&mut self) -> f32 {
        let bits = self.bits();
        let sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
        (sum as i32 - 131_070) as f32 / 37_837.0
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}

pub fn fill_noise(row: &mut [f32], gain: f32, mut random: Random) {
    let deviation = gain / (row.len() as f32).sqrt();
    row.fill_with(|| deviation * random.bell());
}
