//! Ternary blocks: their packings, and a pool of patterns to draw them from.

use super::random::Random;
use crate::model::gguf::TensorType;
use half::f16;

pub const BLOCK: usize = 128;
/// The share of weights that are not zero.
pub const DENSITY: f32 = 86.0 / 128.0;

/// Codes 0, 1 and 2 stand for -1, 0 and +1.
pub type Codes = [u8; BLOCK];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Format {
    Ptq1_0,
    Pq2_0,
    Q2_0,
    #[value(name = "q2_0-folded")]
    Q2_0Folded,
}

impl Format {
    /// Plain Q2_0 is for trees that know no rotation.
    pub fn is_folded(self) -> bool {
        self != Self::Q2_0
    }

    pub fn tensor_type(self) -> TensorType {
        match self {
            Self::Ptq1_0 => TensorType::PTQ1_0,
            Self::Pq2_0 => TensorType::PQ2_0,
            Self::Q2_0 | Self::Q2_0Folded => TensorType::Q2_0,
        }
    }

    pub(super) fn file_type(self) -> u32 {
        match self {
            Self::Ptq1_0 => 143,
            Self::Pq2_0 => 141,
            Self::Q2_0 | Self::Q2_0Folded => 41,
        }
    }

    /// A block's code bytes; PTQ1_0 uses the first 26.
    pub fn pack(self, codes: &Codes) -> [u8; 32] {
        let base_three = |first: usize, stride: usize, digits: usize| {
            let digit = |n| u32::from(codes[first + n * stride]) * 3u32.pow(4 - n as u32);
            let number: u32 = (0..digits).map(digit).sum();
            (256 * number).div_ceil(243) as u8
        };
        std::array::from_fn(|byte| match (self, byte) {
            (Self::Ptq1_0, 0..16) => base_three(byte, 16, 5),
            (Self::Ptq1_0, 16..24) => base_three(80 + byte - 16, 8, 5),
            (Self::Ptq1_0, 24..26) => base_three(120 + byte - 24, 2, 4),
            (Self::Ptq1_0, _) => 0,
            _ => (0..4).map(|n| codes[4 * byte + n] << (2 * n)).sum(),
        })
    }

    /// Appends 128 weights as they lie in a file.
    pub fn append(self, packed: &[u8; 32], scale: f16, out: &mut Vec<u8>) {
        let scale = scale.to_le_bytes();
        if self == Self::Ptq1_0 {
            out.extend_from_slice(&packed[..26]);
            return out.extend_from_slice(&scale);
        }
        for codes in packed.chunks_exact(if self == Self::Pq2_0 { 32 } else { 16 }) {
            out.extend_from_slice(&scale);
            out.extend_from_slice(codes);
        }
    }
}

/// Ready-packed patterns. Copying from a pool is what makes 27 billion weights take seconds.
pub struct Pool {
    pub codes: Vec<Codes>,
    pub packed: Vec<[u8; 32]>,
}

impl Pool {
    /// How many random patterns there are. They stay within a core's L2 cache.
    pub const RANDOM: usize = 1 << 14;
    /// The index of the one further pattern, all zeros.
    pub const ZEROS: usize = Self::RANDOM;

    pub fn new(seed: u64, format: Format) -> Self {
        let mut random = Random::new(seed, "patterns");
        let mut pattern = || {
            // As in the real files, 97% of blocks have exactly 42 zeros and the rest fewer.
            let zeros = if random.below(100) < 97 { 42 } else { 40 };
            let mut codes: Codes = std::array::from_fn(|i| if i < zeros { 1 } else { random.bits() as u8 & 2 });
            random.shuffle(&mut codes);
            codes
        };
        let mut codes: Vec<Codes> = (0..Self::RANDOM).map(|_| pattern()).collect();
        codes.push([1; BLOCK]);
        let packed = codes.iter().map(|codes| format.pack(codes)).collect();
        Self { codes, packed }
    }
}
