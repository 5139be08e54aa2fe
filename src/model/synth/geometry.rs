//! The dimensions of each size.

use crate::model::gguf::TensorType;

pub const HEAD_WIDTH: u32 = 256;
pub const STATE_WIDTH: u32 = 128;
pub const CONV_TAPS: u32 = 4;
pub const ATTENTION_INTERVAL: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Size {
    Tiny,
    #[value(name = "9b")]
    NineB,
    #[value(name = "27b")]
    TwentySevenB,
}

#[derive(Clone, Copy)]
pub struct Geometry {
    pub label: &'static str,
    pub layers: u32,
    pub width: u32,
    pub feed_forward: u32,
    pub heads: u32,
    pub kv_heads: u32,
    pub state_key_heads: u32,
    pub state_value_heads: u32,
    pub vocabulary: u32,
    pub hadamard_block: u32,
    /// The type of `ssm_alpha` and `ssm_beta`.
    pub gate_type: TensorType,
}

impl Size {
    pub(super) fn geometry(self) -> Geometry {
        match self {
            Self::Tiny => Geometry {
                label: "tiny",
                layers: 4,
                width: 1024,
                feed_forward: 3072,
                heads: 4,
                kv_heads: 2,
                state_key_heads: 4,
                state_value_heads: 16,
                vocabulary: 4096,
                hadamard_block: 1024,
                gate_type: TensorType::BF16,
            },
            Self::NineB => Geometry {
                label: "9B",
                layers: 32,
                width: 4096,
                feed_forward: 12288,
                heads: 16,
                kv_heads: 4,
                state_key_heads: 16,
                state_value_heads: 32,
                vocabulary: 248_320,
                hadamard_block: 4096,
                gate_type: TensorType::F32,
            },
            Self::TwentySevenB => Geometry {
                label: "27B",
                layers: 64,
                width: 5120,
                feed_forward: 17408,
                heads: 24,
                kv_heads: 4,
                state_key_heads: 16,
                state_value_heads: 48,
                vocabulary: 248_320,
                hadamard_block: 1024,
                gate_type: TensorType::BF16,
            },
        }
    }
}

impl Geometry {
    pub fn state_inner(&self) -> u32 {
        self.state_value_heads * STATE_WIDTH
    }

    pub fn conv_channels(&self) -> u32 {
        2 * self.state_key_heads * STATE_WIDTH + self.state_inner()
    }

    pub fn attention_inner(&self) -> u32 {
        self.heads * HEAD_WIDTH
    }

    /// Every input width of a folded matrix, ascending.
    pub fn folded_widths(&self) -> Vec<u32> {
        let mut widths = vec![self.width, self.state_inner(), self.attention_inner(), self.feed_forward];
        widths.sort_unstable();
        widths.dedup();
        widths
    }
}
