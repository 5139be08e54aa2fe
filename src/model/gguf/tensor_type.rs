//! ggml's tensor types and their block sizes.

/// A type id as stored. Forks invent ids, so any number is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{}", self.name().map_or_else(|| format!("type {}", self.0), String::from))]
pub struct TensorType(pub u32);

/// Id, name, weights per block, bytes per block.
const KNOWN: &[(u32, &str, u64, u64)] = &[
    (0, "F32", 1, 4),
    (1, "F16", 1, 2),
    (2, "Q4_0", 32, 18),
    (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22),
    (7, "Q5_1", 32, 24),
    (8, "Q8_0", 32, 34),
    (9, "Q8_1", 32, 36),
    (10, "Q2_K", 256, 84),
    (11, "Q3_K", 256, 110),
    (12, "Q4_K", 256, 144),
    (13, "Q5_K", 256, 176),
    (14, "Q6_K", 256, 210),
    (15, "Q8_K", 256, 292),
    (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74),
    (18, "IQ3_XXS", 256, 98),
    (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18),
    (21, "IQ3_S", 256, 110),
    (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136),
    (24, "I8", 1, 1),
    (25, "I16", 1, 2),
    (26, "I32", 1, 4),
    (27, "I64", 1, 8),
    (28, "F64", 1, 8),
    (29, "IQ1_M", 256, 56),
    (30, "BF16", 1, 2),
    (34, "TQ1_0", 256, 54),
    (35, "TQ2_0", 256, 66),
    (39, "MXFP4", 32, 17),
    (40, "NVFP4", 64, 36),
    (41, "Q1_0", 128, 18),
    (42, "Q2_0", 64, 18),
    (142, "PQ2_0", 128, 34),
    (143, "PTQ1_0", 128, 28),
];

impl TensorType {
    pub const F32: Self = Self(0);
    pub const F16: Self = Self(1);
    pub const Q4_0: Self = Self(2);
    pub const Q8_0: Self = Self(8);
    pub const Q3_K: Self = Self(11);
    pub const Q4_K: Self = Self(12);
    pub const Q6_K: Self = Self(14);
    pub const BF16: Self = Self(30);
    pub const Q2_0: Self = Self(42);
    pub const PQ2_0: Self = Self(142);
    pub const PTQ1_0: Self = Self(143);

    /// The type of this name, in either case.
    pub fn named(name: &str) -> Option<Self> {
        let known = KNOWN.iter().find(|known| known.1.eq_ignore_ascii_case(name));
        known.map(|known| Self(known.0))
    }

    pub fn name(self) -> Option<&'static str> {
        self.entry().map(|known| known.1)
    }

    /// `None` for an unknown type, or a length that is not whole blocks.
    pub fn row_bytes(self, length: u64) -> Option<u64> {
        let &(_, _, weights, bytes) = self.entry()?;
        length.is_multiple_of(weights).then(|| length / weights * bytes)
    }

    fn entry(self) -> Option<&'static (u32, &'static str, u64, u64)> {
        KNOWN.iter().find(|known| known.0 == self.0)
    }
}
