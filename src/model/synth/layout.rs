//! The metadata and tensor table of each file, in the published files' order.

use super::geometry::{ATTENTION_INTERVAL, CONV_TAPS, Geometry, HEAD_WIDTH, STATE_WIDTH};
use super::values::Content;
use super::vocabulary::Vocabulary;
use super::{Recipe, Release, Size, rotation};
use crate::model::gguf::{Header, Tensor, TensorType, Value};

const CHAT_TEMPLATE: &str = include_str!("chat_template.jinja");
/// What an MTP block's layer adds to the embedding that passes through it.
const MTP_GAIN: f32 = 0.15;
/// What the published drafter declares, although it holds other types.
const DRAFTER_FILE_TYPE: u32 = 14;

pub struct Layout {
    pub header: Header,
    /// One per tensor.
    pub contents: Vec<Content>,
    pub geometry: Geometry,
}

pub type Entry = (&'static str, Vec<u32>, TensorType, Content);

impl Layout {
    pub fn target(recipe: &Recipe, vocabulary: Option<&Vocabulary>) -> Self {
        let has_mtp = recipe.mtp_inside || recipe.size == Size::NineB || recipe.release == Release::TwoAndAHalf;
        let mut layout = Self::new(recipe, has_mtp, vocabulary);
        let mut mtp_type = TensorType::Q8_0;
        if recipe.release == Release::TwoAndAHalf {
            (layout.geometry.gate_type, mtp_type) = (TensorType::F32, TensorType::Q4_0);
            layout.header.set("general.sampling.min_p", Value::F32(0.0));
        }
        let geometry = layout.geometry;
        let ternary = recipe.format.tensor_type();
        let gain = recipe.output_gain / (geometry.layers as f32).sqrt();
        layout.push_tensors("", layout.globals(ternary));
        for layer in 0..geometry.layers {
            let mut entries = match (layer + 1) % ATTENTION_INTERVAL {
                0 => layout.attention(ternary, gain * recipe.attention_gain),
                _ => layout.recurrence(ternary, gain),
            };
            entries.extend(layout.feed_forward(ternary, gain));
            layout.push_tensors(&format!("blk.{layer}."), entries);
        }
        if has_mtp {
            layout.push_mtp_block(mtp_type, mtp_type);
        }
        if recipe.format.is_folded() {
            layout.declare_rotation(recipe);
        }
        layout.finish(vocabulary, "<|endoftext|>", recipe.format.file_type())
    }

    pub fn drafter(recipe: &Recipe, vocabulary: Option<&Vocabulary>) -> Self {
        let mut layout = Self::new(recipe, true, vocabulary);
        layout.push_tensors("", layout.globals(TensorType::Q3_K));
        layout.push_mtp_block(TensorType::Q6_K, TensorType::Q4_K);
        layout.finish(vocabulary, "<|vision_pad|>", DRAFTER_FILE_TYPE)
    }

    /// With the general keys alone, and as many tokens as the vocabulary has, where there is one.
    pub fn named(recipe: &Recipe, architecture: &str, vocabulary: Option<&Vocabulary>) -> Self {
        let mut geometry = recipe.size.geometry();
        geometry.vocabulary = vocabulary.map_or(geometry.vocabulary, |it| it.token_count() as u32);
        let mut layout = Self { header: Header::default(), contents: Vec::new(), geometry };
        let general = [
            ("architecture", architecture.into()),
            ("type", "model".into()),
            ("sampling.top_k", Value::I32(20)),
            ("sampling.top_p", Value::F32(0.95)),
            ("sampling.temp", Value::F32(1.0)),
            ("name", Value::Text(format!("Synthetic {}, seed {}", geometry.label, recipe.seed))),
            ("version", "v1".into()),
            ("basename", "synthetic".into()),
            ("size_label", geometry.label.into()),
        ];
        layout.push_keys("general.", general);
        layout
    }

    fn new(recipe: &Recipe, has_mtp: bool, vocabulary: Option<&Vocabulary>) -> Self {
        let mut layout = Self::named(recipe, "qwen35", vocabulary);
        let geometry = layout.geometry;
        let dimensions = [
            ("block_count", Value::U32(geometry.layers + u32::from(has_mtp))),
            ("context_length", Value::U32(262_144)),
            ("embedding_length", Value::U32(geometry.width)),
            ("feed_forward_length", Value::U32(geometry.feed_forward)),
            ("attention.head_count", Value::U32(geometry.heads)),
            ("attention.head_count_kv", Value::U32(geometry.kv_heads)),
            ("rope.dimension_sections", Value::I32s(vec![11, 11, 10, 0])),
            ("rope.freq_base", Value::F32(1e7)),
            ("attention.layer_norm_rms_epsilon", Value::F32(1e-6)),
            ("attention.key_length", Value::U32(HEAD_WIDTH)),
            ("attention.value_length", Value::U32(HEAD_WIDTH)),
            ("ssm.conv_kernel", Value::U32(CONV_TAPS)),
            ("ssm.state_size", Value::U32(STATE_WIDTH)),
            ("ssm.group_count", Value::U32(geometry.state_key_heads)),
            ("ssm.time_step_rank", Value::U32(geometry.state_value_heads)),
            ("ssm.inner_size", Value::U32(geometry.state_inner())),
            ("full_attention_interval", Value::U32(ATTENTION_INTERVAL)),
            ("rope.dimension_count", Value::U32(64)),
        ];
        layout.push_keys("qwen35.", dimensions);
        if has_mtp {
            layout.header.set("qwen35.nextn_predict_layers", Value::U32(1));
        }
        layout
    }

    fn declare_rotation(&mut self, recipe: &Recipe) {
        const EMBEDDING: &str = "token_embd.weight";
        let is_folded = |tensor: &&Tensor| tensor.kind == recipe.format.tensor_type() && tensor.name != EMBEDDING;
        let folded = self.header.tensors.iter().filter(is_folded).map(|tensor| tensor.name.clone());
        let widths = self.geometry.folded_widths();
        let signs = widths.iter().flat_map(|&width| rotation::signs(recipe.seed, width));
        let keys = [
            ("version", Value::U32(1)),
            ("block_size", Value::U32(self.geometry.hadamard_block)),
            ("transform", "normalized-sylvester-walsh-hadamard".into()),
            ("axis", "input-last-dimension".into()),
            ("sign_mode", "explicit".into()),
            ("weight_names", Value::Texts(folded.collect())),
            ("sign_widths", Value::I32s(widths.iter().map(|&width| width as i32).collect())),
            ("sign_values", Value::I32s(signs.collect())),
            ("inverse_weight_names", Value::Texts(vec![EMBEDDING.to_owned()])),
            ("gdn_v_grouped", Value::Bool(true)),
        ];
        self.push_keys("prism.hadamard.", keys);
    }

    pub fn finish(mut self, vocabulary: Option<&Vocabulary>, padding: &str, file_type: u32) -> Self {
        if let Some(vocabulary) = vocabulary {
            let keys = [
                ("ggml.model", "gpt2".into()),
                ("ggml.pre", "qwen35".into()),
                ("ggml.tokens", Value::Texts(vocabulary.token_texts())),
                ("ggml.token_type", Value::I32s(vocabulary.token_types())),
                ("ggml.merges", Value::Texts(vocabulary.merge_texts())),
                ("ggml.eos_token_id", Value::U32(vocabulary.id("<|im_end|>"))),
                ("ggml.padding_token_id", Value::U32(vocabulary.id(padding))),
                ("ggml.bos_token_id", Value::U32(vocabulary.id("<|endoftext|>"))),
                ("ggml.add_bos_token", Value::Bool(false)),
                ("chat_template", CHAT_TEMPLATE.into()),
            ];
            self.push_keys("tokenizer.", keys);
        }
        self.push_keys("general.", [("quantization_version", Value::U32(2)), ("file_type", Value::U32(file_type))]);
        self
    }

    fn globals(&self, kind: TensorType) -> Vec<Entry> {
        let Geometry { width, vocabulary, .. } = self.geometry;
        vec![
            ("output.weight", vec![width, vocabulary], kind, Content::Head),
            ("output_norm.weight", vec![width], TensorType::F32, Content::FinalNorm),
            ("token_embd.weight", vec![width, vocabulary], kind, Content::Embedding),
        ]
    }

    fn attention(&self, kind: TensorType, output_gain: f32) -> Vec<Entry> {
        // Query and key norms above 1 make attention pick out tokens rather than average them.
        const SHARPNESS: f32 = 1.5;
        let (width, inner) = (self.geometry.width, self.geometry.attention_inner());
        let kv = self.geometry.kv_heads * HEAD_WIDTH;
        vec![
            matrix("attn_q.weight", [width, 2 * inner], kind, 1.0),
            matrix("attn_k.weight", [width, kv], kind, 1.0),
            matrix("attn_v.weight", [width, kv], kind, 1.0),
            matrix("attn_output.weight", [inner, width], kind, output_gain),
            norm("attn_q_norm.weight", HEAD_WIDTH, SHARPNESS),
            norm("attn_k_norm.weight", HEAD_WIDTH, SHARPNESS),
        ]
    }

    fn recurrence(&self, kind: TensorType, output_gain: f32) -> Vec<Entry> {
        let Geometry { width, state_value_heads: heads, gate_type, .. } = self.geometry;
        let (inner, channels) = (self.geometry.state_inner(), self.geometry.conv_channels());
        vec![
            matrix("attn_qkv.weight", [width, channels], kind, 1.0),
            matrix("attn_gate.weight", [width, inner], kind, 1.0),
            matrix("ssm_out.weight", [inner, width], kind, output_gain),
            matrix("ssm_alpha.weight", [width, heads], gate_type, 1.0),
            matrix("ssm_beta.weight", [width, heads], gate_type, 1.0),
            matrix("ssm_conv1d.weight", [CONV_TAPS, channels], TensorType::F32, 1.0),
            ("ssm_a", vec![heads], TensorType::F32, Content::DecayRate),
            ("ssm_dt.bias", vec![heads], TensorType::F32, Content::StepBias),
            norm("ssm_norm.weight", STATE_WIDTH, 1.0),
        ]
    }

    /// The feed-forward part, and the two norms that every layer has.
    fn feed_forward(&self, kind: TensorType, output_gain: f32) -> Vec<Entry> {
        let Geometry { width, feed_forward, .. } = self.geometry;
        vec![
            matrix("ffn_gate.weight", [width, feed_forward], kind, 1.0),
            matrix("ffn_up.weight", [width, feed_forward], kind, 1.0),
            matrix("ffn_down.weight", [feed_forward, width], kind, output_gain),
            norm("attn_norm.weight", width, 1.0),
            norm("post_attention_norm.weight", width, 1.0),
        ]
    }

    fn push_mtp_block(&mut self, attention: TensorType, rest: TensorType) {
        let width = self.geometry.width;
        let mut entries = self.attention(attention, MTP_GAIN);
        entries.extend(self.feed_forward(rest, MTP_GAIN));
        entries.extend([
            ("nextn.eh_proj.weight", vec![2 * width, width], rest, Content::PassEmbedding { hidden_gain: MTP_GAIN }),
            norm("nextn.enorm.weight", width, 1.0),
            norm("nextn.hnorm.weight", width, 1.0),
            ("nextn.shared_head_norm.weight", vec![width], TensorType::F32, Content::FinalNorm),
        ]);
        self.push_tensors(&format!("blk.{}.", self.geometry.layers), entries);
    }

    pub fn push_keys<const N: usize>(&mut self, prefix: &str, keys: [(&str, Value); N]) {
        self.header.metadata.extend(keys.map(|(key, value)| (format!("{prefix}{key}"), value)));
    }

    pub fn push_tensors(&mut self, prefix: &str, mut entries: Vec<Entry>) {
        entries.sort_by_key(|entry| entry.0);
        for (name, shape, kind, content) in entries {
            let (name, shape) = (format!("{prefix}{name}"), shape.into_iter().map(u64::from).collect());
            self.header.tensors.push(Tensor { name, shape, kind, offset: 0 });
            self.contents.push(content);
        }
    }
}

pub fn matrix(name: &'static str, shape: [u32; 2], kind: TensorType, gain: f32) -> Entry {
    (name, shape.to_vec(), kind, Content::Matrix { gain })
}

pub fn norm(name: &'static str, width: u32, mean: f32) -> Entry {
    (name, vec![width], TensorType::F32, Content::Norm { mean })
}
