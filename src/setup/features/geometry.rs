//! Whether a model's types and dimensions are those that the engine's kernels are written for.

use crate::model::gguf::{Header, Tensor, TensorType, Value};
use crate::model::inspect::{EMBEDDING, HEAD};
use std::collections::HashSet;

const PRODUCTS: [&str; 10] =
    ["attn_q", "attn_k", "attn_v", "attn_output", "attn_qkv", "attn_gate", "ssm_out", "ffn_gate", "ffn_up", "ffn_down"];

/// Whether the tensor of this name is one of the wide matrices.
pub(super) fn is_product(name: &str) -> bool {
    name == HEAD || in_layer(name).is_some_and(|(_, kind)| PRODUCTS.contains(&kind))
}

/// The wide matrices outside the MTP block that are not folded PTQ1_0, PQ2_0 or Q2_0.
pub struct PlainProducts<'a>(Vec<&'a str>);

impl<'a> PlainProducts<'a> {
    pub fn of(header: &'a Header) -> Self {
        let folded: HashSet<_> = match header.get("prism.hadamard.weight_names") {
            Some(Value::Texts(names)) => names.iter().collect(),
            _ => HashSet::new(),
        };
        let layers = trunk_layers(header);
        let is_ternary = |it: &&Tensor| {
            matches!(it.kind, TensorType::PTQ1_0 | TensorType::PQ2_0 | TensorType::Q2_0) && folded.contains(&it.name)
        };
        let others = header.tensors.iter().filter(|tensor| !is_ternary(tensor)).map(|tensor| tensor.name.as_str());
        Self(others.filter(|name| is_product(name) && in_layer(name).is_none_or(|(layer, _)| layer < layers)).collect())
    }

    pub(super) fn include(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        self.0.iter().any(|name| is_meant(name))
    }
}

fn trunk_layers(header: &Header) -> u64 {
    let count = |key| header.dimension(key).unwrap_or(0);
    count("block_count").saturating_sub(count("nextn_predict_layers"))
}

/// Whether the tensor of this name is one of the MTP block's matrices.
pub(super) fn is_mtp_product(header: &Header, name: &str) -> bool {
    let is_matrix = |kind| PRODUCTS.contains(&kind) || kind == "nextn.eh_proj";
    in_layer(name).is_some_and(|(layer, kind)| layer >= trunk_layers(header) && is_matrix(kind))
}

pub(super) fn has_dense_mtp_block(header: &Header) -> bool {
    let mut matrices = header.tensors.iter().filter(|tensor| is_mtp_product(header, &tensor.name));
    matrices.all(|tensor| {
        matches!(tensor.kind, TensorType::Q4_0 | TensorType::Q8_0 | TensorType::Q4_K | TensorType::Q6_K)
            && tensor.shape.first().is_some_and(|width| width.is_multiple_of(1024))
    })
}

pub(super) fn tokens(header: &Header) -> u64 {
    header.tensor(EMBEDDING).map_or(0, Tensor::rows)
}

pub(super) fn suits_rotation(header: &Header) -> bool {
    matches!(header.number("prism.hadamard.block_size"), Some(1024 | 4096))
}

pub(super) fn suits_recurrence(header: &Header) -> bool {
    let keys = ["state_size", "conv_kernel", "inner_size", "time_step_rank", "group_count"];
    let [width, taps, inner, heads, groups] = keys.map(|key| header.dimension(&format!("ssm.{key}")).unwrap_or(0));
    width == 128 && taps == 4 && inner == heads * width && groups > 0 && heads.is_multiple_of(groups)
}

pub(super) fn suits_attention(header: &Header) -> bool {
    let keys = ["key_length", "value_length", "head_count", "head_count_kv"];
    let [key, value, heads, key_heads] = keys.map(|key| header.dimension(&format!("attention.{key}")).unwrap_or(0));
    key == 256 && value == 256 && heads <= 8 * key_heads
}

pub(super) fn is_hybrid(header: &Header) -> bool {
    header.dimension("ssm.inner_size").is_some()
}

/// Whether this many layers are all of them. llama.cpp counts the MTP block and the head too.
pub fn is_offloaded(header: &Header, gpu_layers: u64) -> bool {
    gpu_layers > header.dimension("block_count").unwrap_or(0)
}

/// Whether a text's tokens are those of its messages, one after another.
pub(super) fn tokenises_in_parts(header: &Header) -> bool {
    let appends = |token: &str| header.get(&format!("tokenizer.ggml.add_{token}_token")) == Some(&Value::Bool(true));
    header.text("tokenizer.ggml.model").is_none_or(|kind| kind == "gpt2") && !appends("eos") && !appends("sep")
}

fn in_layer(name: &str) -> Option<(u64, &str)> {
    let (layer, kind) = name.strip_prefix("blk.")?.strip_suffix(".weight")?.split_once('.')?;
    Some((layer.parse().ok()?, kind))
}
