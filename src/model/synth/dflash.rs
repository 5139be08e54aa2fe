//! A DFlash drafter, which guesses a whole block at once from the last token and some mask tokens.
//!
//! Its layers copy each position's predecessor into it, a slice of the width each, so the first mask gets the last
//! token's embedding and the borrowed head finds its successors. The other query heads add a little of the context,
//! which makes the drafts depend on the drafter's cache. Later masks know nothing, and their drafts are rejected.

use super::Recipe;
use super::copier::{COPY_GAIN, Copier, HEAD_WIDTH, KEY_HEADS, MASK, QUIET, ROPE_BASE, SLICE};
use super::geometry::Size;
use super::layout::{Entry, Layout, matrix, norm};
use super::values::Content;
use super::vocabulary::Vocabulary;
use crate::model::gguf::{TensorType, Value};

const KIND: TensorType = TensorType::Q8_0;
const FILE_TYPE: u32 = 7;
const BLOCK: u32 = 8;
const CONV_TAPS: u32 = 2;
const CONV_GROUP: u32 = 16;
const SELECTOR_RANK: u32 = 256;

/// Of the query and key norms. The predecessor then leads the next position by about eight logits.
const SHARPNESS: f32 = 3.2;

impl Layout {
    /// With `has_selector` it is a DFlash2.
    pub fn dflash(recipe: &Recipe, has_selector: bool, vocabulary: Option<&Vocabulary>) -> Self {
        let mut layout = Self::named(recipe, "dflash", vocabulary);
        let geometry = layout.geometry;
        let (width, feed_forward) = (geometry.width, geometry.feed_forward);
        let (layers, heads, window, sources) = match recipe.size {
            Size::Tiny => (2, 16, 256, vec![0, 1]),
            Size::NineB => (5, 32, 2048, vec![3, 10, 17, 24, 31]),
            Size::TwentySevenB => (5, 32, 2048, vec![6, 20, 34, 48, 62]),
        };
        let mut globals = vec![
            matrix("fc.weight", [sources.len() as u32 * width, width], KIND, 1.0),
            norm("enc.output_norm.weight", width, COPY_GAIN.recip()),
            ("output_norm.weight", vec![width], TensorType::F32, Content::FinalNorm),
        ];
        let dimensions = [
            ("block_count", layers as u32),
            ("context_length", 262_144),
            ("embedding_length", width),
            ("feed_forward_length", feed_forward),
            ("attention.head_count", heads as u32),
            ("attention.head_count_kv", KEY_HEADS as u32),
            ("attention.key_length", HEAD_WIDTH as u32),
            ("attention.value_length", HEAD_WIDTH as u32),
            ("attention.sliding_window", window),
            ("block_size", BLOCK),
        ];
        layout.push_keys("dflash.", dimensions.map(|(key, number)| (key, Value::U32(number))));
        let others = [
            ("rope.freq_base", Value::F32(ROPE_BASE)),
            ("attention.layer_norm_rms_epsilon", Value::F32(1e-6)),
            ("attention.sliding_window_pattern", Value::I32s(vec![1; layers])),
            ("target_layers", Value::I32s(sources)),
        ];
        layout.push_keys("dflash.", others);
        if has_selector {
            let keys = [
                ("conv_kernel_size", CONV_TAPS),
                ("conv_group_size", CONV_GROUP),
                ("selector_rank", SELECTOR_RANK),
                ("selector_top_k", 16),
            ];
            layout.push_keys("dflash.", keys.map(|(key, number)| (key, Value::U32(number))));
            globals.extend([
                matrix("selector_hidden.weight", [width, SELECTOR_RANK], KIND, 1.0),
                matrix("selector_predecessor.weight", [SELECTOR_RANK, geometry.vocabulary], KIND, 1.0),
                matrix("selector_successor.weight", [SELECTOR_RANK, geometry.vocabulary], KIND, 1.0),
            ]);
        }
        layout.push_tensors("", globals);
        for layer in 0..layers {
            let mut entries = block(layer, heads, width, feed_forward);
            entries.extend(has_selector.then(|| convolutions(width)).into_iter().flatten());
            layout.push_tensors(&format!("blk.{layer}."), entries);
        }
        if let Some(vocabulary) = vocabulary {
            layout.header.set("tokenizer.ggml.mask_token_id", Value::U32(vocabulary.id(MASK)));
        }
        layout.finish(vocabulary, "<|endoftext|>", FILE_TYPE)
    }
}

fn block(layer: usize, heads: usize, width: u32, feed_forward: u32) -> Vec<Entry> {
    let (queries, keys) = ((heads * HEAD_WIDTH) as u32, SLICE as u32);
    let copier = |name, shape: [u32; 2], part| (name, shape.to_vec(), KIND, Content::Copier(part));
    let even = |name, length, value| (name, vec![length], TensorType::F32, Content::Constant(value));
    vec![
        copier("attn_q.weight", [width, queries], Copier::Queries { heads }),
        copier("attn_k.weight", [width, keys], Copier::Keys),
        copier("attn_v.weight", [width, keys], Copier::Values { layer }),
        copier("attn_output.weight", [queries, width], Copier::Output { layer }),
        even("attn_q_norm.weight", HEAD_WIDTH as u32, SHARPNESS),
        even("attn_k_norm.weight", HEAD_WIDTH as u32, SHARPNESS),
        even("attn_norm.weight", width, 1.0),
        norm("ffn_norm.weight", width, 1.0),
        matrix("ffn_gate.weight", [width, feed_forward], KIND, 1.0),
        matrix("ffn_up.weight", [width, feed_forward], KIND, 1.0),
        matrix("ffn_down.weight", [feed_forward, width], KIND, QUIET),
    ]
}

/// They all but pass their input through.
fn convolutions(width: u32) -> [Entry; 4] {
    let base = |name| (name, vec![width, CONV_TAPS, 2], TensorType::F32, Content::FirstOf(CONV_TAPS as usize));
    let projection = |name| matrix(name, [width, 2 * CONV_TAPS * width / CONV_GROUP], KIND, 0.01);
    [
        base("attn_conv_base"),
        projection("attn_conv_proj.weight"),
        base("ffn_conv_base"),
        projection("ffn_conv_proj.weight"),
    ]
}
