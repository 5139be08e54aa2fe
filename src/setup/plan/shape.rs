//! The dimensions of a model that decide its memory.

use super::F32_BYTES;
use crate::model::gguf::{Header, Tensor, TensorType};
use crate::model::inspect::{EMBEDDING, HEAD, vocabulary_size};
use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Without the MTP block.
    pub layers: u64,
    pub attention_layers: u64,
    pub mtp_layers: u64,
    pub width: u64,
    pub feed_forward: u64,
    pub vocabulary: u64,
    pub trained_context: u64,
    pub heads: u64,
    /// Values per token and attention layer.
    pub key_width: u64,
    pub value_width: u64,
    /// One sequence's recurrent and convolution state over all layers; 0 for a plain transformer.
    pub state_bytes: u64,
    /// The convolution's part of `state_bytes`.
    convolution_bytes: u64,
    /// What the journal keeps to replay one token over all layers.
    journal_entry_bytes: u64,
}

impl Shape {
    pub fn of(header: &Header) -> Result<Self> {
        // The limits keep every product in a plan within 64 bits.
        let optional = |key: &str, limit: u64| {
            let value = header.dimension(key);
            ensure!(value.is_none_or(|value| value <= limit), "its {key} is above {limit}");
            Ok(value)
        };
        let needed = |key: &str, limit: u64| {
            optional(key, limit)?.filter(|&value| value > 0).with_context(|| format!("its header has no single {key}"))
        };
        let mtp_layers = optional("nextn_predict_layers", 16)?.unwrap_or(0);
        let layers = needed("block_count", 512)?.saturating_sub(mtp_layers);
        let (width, heads) = (needed("embedding_length", 1 << 16)?, needed("attention.head_count", 512)?);
        let kv_heads = optional("attention.head_count_kv", 512)?.unwrap_or(heads);
        let head_width = |key| anyhow::Ok(optional(key, 1024)?.unwrap_or((width / heads).min(1024)));

        let inner = optional("ssm.inner_size", 1 << 16)?.unwrap_or(0);
        let interval = if inner == 0 { 1 } else { optional("full_attention_interval", 512)?.unwrap_or(4).max(1) };
        let state_width = optional("ssm.state_size", 1024)?.unwrap_or(0);
        let keys = optional("ssm.group_count", 512)?.unwrap_or(0) * state_width;
        let (channels, decays) = (inner + 2 * keys, optional("ssm.time_step_rank", 512)?.unwrap_or(0));
        let past_inputs = optional("ssm.conv_kernel", 16)?.unwrap_or(0).saturating_sub(1);
        let recurrent_layers = layers - layers / interval;
        Ok(Self {
            layers,
            attention_layers: layers / interval,
            mtp_layers,
            width,
            feed_forward: optional("feed_forward_length", 1 << 20)?.unwrap_or(4 * width),
            vocabulary: vocabulary_size(header).unwrap_or(0).min(1 << 24),
            trained_context: needed("context_length", 1 << 24)?,
            heads,
            key_width: kv_heads * head_width("attention.key_length")?,
            value_width: kv_heads * head_width("attention.value_length")?,
            state_bytes: recurrent_layers * (inner * state_width + past_inputs * channels) * F32_BYTES,
            convolution_bytes: recurrent_layers * past_inputs * channels * F32_BYTES,
            journal_entry_bytes: recurrent_layers * (channels + keys + inner + decays) * F32_BYTES,
        })
    }

    /// What the engine keeps beside one state to roll back `depth` tokens: two halves, used in turn.
    pub fn journal_bytes(&self, depth: u64) -> u64 {
        const LEAST_ENTRIES: u64 = 3;
        self.convolution_bytes + 2 * depth.max(LEAST_ENTRIES) * self.journal_entry_bytes
    }

    /// K and V for one token in one attention layer.
    pub fn layer_token_bytes(&self, key: TensorType, value: TensorType) -> Result<u64> {
        let row = |kind: TensorType, width| {
            kind.row_bytes(width)
                .with_context(|| format!("its {width} cache values a token are not whole {kind} blocks"))
        };
        Ok(row(key, self.key_width)? + row(value, self.value_width)?)
    }
}

/// A file's weights, by where llama.cpp puts them.
#[derive(Clone, Copy, Default)]
pub struct WeightBytes {
    /// The table that is looked up.
    pub embedding: u64,
    /// Layers and head.
    pub trunk: u64,
    /// Loaded only when it drafts.
    pub mtp: u64,
}

impl WeightBytes {
    pub fn of(header: &Header, trunk_layers: u64) -> Self {
        let layer = |tensor: &Tensor| tensor.name.strip_prefix("blk.")?.split('.').next()?.parse::<u64>().ok();
        let mut sizes = Self::default();
        for tensor in &header.tensors {
            *match layer(tensor) {
                _ if tensor.name == EMBEDDING => &mut sizes.embedding,
                Some(layer) if layer >= trunk_layers => &mut sizes.mtp,
                _ => &mut sizes.trunk,
            } += tensor.bytes().unwrap_or(0);
        }
        if header.tensor(HEAD).is_none() {
            sizes.trunk += sizes.embedding;
        }
        // The loader adds the Hadamard matrix itself, in F32.
        sizes.trunk += header.number("prism.hadamard.block_size").unwrap_or(0).min(1 << 16).pow(2) * F32_BYTES;
        sizes
    }
}
