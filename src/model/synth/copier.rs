//! The attention of a synthetic DFlash drafter, which copies each position's predecessor into it.

use super::random::{Random, fill_noise};

pub const MASK: &str = "<|audio_start|>";
pub const HEAD_WIDTH: usize = 128;
pub const KEY_HEADS: usize = 8;
pub const SLICE: usize = KEY_HEADS * HEAD_WIDTH;
pub const ROPE_BASE: f32 = 1e7;
/// Only the fastest pairs of a head tell neighbouring positions apart.
const POSITION_PAIRS: usize = 16;
/// The copy must outweigh the mask's own embedding.
pub const COPY_GAIN: f32 = 4.0;
pub const QUIET: f32 = 0.15;

/// The matrices of attention. Every embedding shares a part with the mask's, so one product with that is a constant.
#[derive(Clone, Copy)]
pub enum Copier {
    Queries { heads: usize },
    Keys,
    Values { layer: usize },
    Output { layer: usize },
}

impl Copier {
    pub fn fill(self, row: usize, mask_embedding: &[f32], mut random: Random, values: &mut [f32]) {
        let (width, element) = (values.len(), row % HEAD_WIDTH);
        let mut constant = |value: f32| {
            values.iter_mut().zip(mask_embedding).for_each(|(to, from)| *to = value * from / width as f32);
        };
        match self {
            Self::Keys => constant(f32::from(element < POSITION_PAIRS)),
            Self::Queries { heads } if (row / HEAD_WIDTH).is_multiple_of(heads / KEY_HEADS) => {
                let pair = element % (HEAD_WIDTH / 2);
                let (sine, cosine) = ROPE_BASE.powf(-2.0 * pair as f32 / HEAD_WIDTH as f32).sin_cos();
                constant(f32::from(pair < POSITION_PAIRS) * if pair == element { cosine } else { -sine });
            }
            Self::Queries { .. } => constant(random.bell()),
            Self::Values { layer } if layer * SLICE < width => {
                values.fill(0.0);
                values[layer * SLICE + row] = 1.0;
            }
            Self::Values { .. } => fill_noise(values, 1.0, random),
            Self::Output { layer } => {
                fill_noise(values, QUIET, random);
                if row / SLICE == layer {
                    let group = width / SLICE;
                    values[row % SLICE / HEAD_WIDTH * group * HEAD_WIDTH + element] = COPY_GAIN;
                }
            }
        }
    }
}
