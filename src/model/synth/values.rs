//! The numbers inside each tensor. A row depends only on the seed, the tensor's name and its index.

use super::copier::{Copier, MASK};
use super::language::{self, Language};
use super::random::{Random, fill_noise};
use super::ternary::{BLOCK, DENSITY, Pool};
use super::vocabulary::Vocabulary;
use super::{Recipe, floats, rotation};
use crate::model::gguf::Tensor;
use half::f16;
use std::ops::Range;

/// The relative spread of block scales in the real files: 1st to 99th percentile is 0.0086 to 0.0235.
const SCALE_SPREAD: f32 = 0.2;
/// Wider spreads in the embedding and head would settle the ties that the layers are there to break.
const PLANTED_SCALE_SPREAD: f32 = 0.02;
const NORM_SPREAD: f32 = 0.1;
/// The rate and the bias of a layer's last head. Its log decay is about -50 a token, as a trained head's may be.
const FORGETFUL_HEAD: (f32, f32) = (-16.0, 3.0);

#[derive(Clone, Copy)]
pub enum Content {
    /// Random, and multiplies its input's RMS by `gain`.
    Matrix {
        gain: f32,
    },
    Embedding,
    Head,
    /// `eh_proj`: the identity on the embedding, plus a little of the hidden state.
    PassEmbedding {
        hidden_gain: f32,
    },
    Norm {
        mean: f32,
    },
    /// The norm before the head, the same in the target and the drafter.
    FinalNorm,
    DecayRate,
    StepBias,
    Constant(f32),
    /// Ones in the first of every so many rows, and zeros in the others.
    FirstOf(usize),
    Copier(Copier),
}

pub struct Values {
    recipe: Recipe,
    pool: Pool,
    language: Language,
    /// `None` if the model is not folded.
    embedding_signs: Option<Vec<i32>>,
    mask_embedding: Vec<f32>,
}

impl Values {
    pub fn new(recipe: &Recipe, vocabulary: &Vocabulary) -> Self {
        let width = recipe.size.geometry().width;
        let mut values = Self {
            recipe: *recipe,
            pool: Pool::new(recipe.seed, recipe.format),
            language: Language::new(recipe.seed, vocabulary, recipe.words),
            embedding_signs: recipe.format.is_folded().then(|| rotation::signs(recipe.seed, width)),
            mask_embedding: Vec::new(),
        };
        let (mask, mut row) = (vocabulary.id(MASK) as usize, vec![0.0; width as usize]);
        values.fill_floats(Content::Embedding, mask, Random::new(recipe.seed, "mask"), &mut row);
        values.mask_embedding = row;
        values
    }

    pub fn append_rows(&self, tensor: &Tensor, content: Content, rows: Range<u64>, out: &mut Vec<u8>) {
        let purpose = if matches!(content, Content::FinalNorm) { "final norm" } else { &tensor.name };
        let stream = Random::new(self.recipe.seed, purpose);
        let length = tensor.row_length() as usize;
        let format = self.recipe.format;
        if tensor.kind != format.tensor_type() {
            let mut values = vec![0.0; length];
            for row in rows {
                self.fill_floats(content, row as usize, stream.fork(row), &mut values);
                floats::append(tensor.kind, &values, out);
            }
        } else if let Content::Matrix { gain } = content {
            let scales = scale_table(gain / (DENSITY * length as f32).sqrt(), stream);
            for row in rows {
                let mut random = stream.fork(row);
                for _ in 0..length / BLOCK {
                    let bits = random.bits() as usize;
                    format.append(&self.pool.packed[bits % Pool::RANDOM], scales[(bits >> 32) % scales.len()], out);
                }
            }
        } else {
            for row in rows {
                for (pattern, scale) in self.planted_row(content, row as usize, length, stream.fork(row)) {
                    format.append(&self.pool.packed[pattern], scale, out);
                }
            }
        }
    }

    /// The pattern and scale of each block in a token's embedding or head row.
    fn planted_row(&self, content: Content, token: usize, length: usize, mut random: Random) -> Vec<(usize, f16)> {
        let mut blocks = Vec::with_capacity(length / BLOCK);
        for (part, count) in language::part_lengths(length / BLOCK).into_iter().enumerate() {
            // The embedding has RMS 1, so a matching part yields this logit per unit of scale.
            let full_match = DENSITY.sqrt() * (count * BLOCK) as f32;
            let (key, scale) = match (content, self.language.seeks[token][part]) {
                (Content::Embedding, _) => (Some(self.language.offers[token][part]), DENSITY.sqrt().recip()),
                (_, Some((key, logit))) => (Some(key), logit / full_match),
                (_, None) => (None, full_match.recip()),
            };
            let mut patterns = key.map(|key| Random::new(key, "").fork(part as u64));
            for _ in 0..count {
                let pattern = patterns.as_mut().map_or(Pool::ZEROS, |patterns| patterns.below(Pool::RANDOM));
                blocks.push((pattern, f16::from_f32(scale * (1.0 + PLANTED_SCALE_SPREAD * random.bell()))));
            }
        }
        blocks
    }

    fn fill_floats(&self, content: Content, row: usize, mut random: Random, values: &mut [f32]) {
        let length = values.len();
        match content {
            Content::Matrix { gain } => fill_noise(values, gain, random),
            Content::Norm { mean } => values.fill_with(|| mean * (1.0 + NORM_SPREAD * random.bell())),
            Content::FinalNorm => values.fill_with(|| 1.0 + NORM_SPREAD * random.bell()),
            // Together these give heads a memory of between a few tokens and about a thousand, and the last one none.
            Content::DecayRate | Content::StepBias => {
                let is_rate = matches!(content, Content::DecayRate);
                values.fill_with(|| {
                    if is_rate { -random.between(0.1, 1.0).powi(2) * 4.0 } else { random.between(-6.0, -2.0) }
                });
                values[length - 1] = if is_rate { FORGETFUL_HEAD.0 } else { FORGETFUL_HEAD.1 };
            }
            Content::Constant(value) => values.fill(value),
            Content::FirstOf(rows) => values.fill(f32::from(row.is_multiple_of(rows))),
            Content::Copier(part) => part.fill(row, &self.mask_embedding, random, values),
            Content::PassEmbedding { hidden_gain } => {
                let (embedding, hidden) = values.split_at_mut(length / 2);
                embedding.fill(0.0);
                embedding[row] = 1.0;
                fill_noise(hidden, hidden_gain, random);
            }
            Content::Embedding | Content::Head => {
                let blocks = self.planted_row(content, row, length, random);
                for (values, (pattern, scale)) in values.chunks_exact_mut(BLOCK).zip(blocks) {
                    let scale = scale.to_f32();
                    for (value, &code) in values.iter_mut().zip(&self.pool.codes[pattern]) {
                        *value = (f32::from(code) - 1.0) * scale;
                    }
                }
                if let Some(signs) = &self.embedding_signs {
                    let block = self.recipe.size.geometry().hadamard_block as usize;
                    rotation::unfold(values, signs, block);
                }
            }
        }
    }
}

/// Scales around `median`, skewed upward as the real ones are.
fn scale_table(median: f32, mut random: Random) -> [f16; 256] {
    std::array::from_fn(|_| f16::from_f32(median * (1.0 + SCALE_SPREAD / 4.0 * random.bell()).powi(4)))
}
