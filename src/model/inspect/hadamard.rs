//! The `prism.hadamard.*` contract. A file that breaks it loads on some runtimes and prints garbage.

use super::{EMBEDDING, HEAD};
use crate::base::finding::Findings;
use crate::model::gguf::{Header, TensorType, Value};
use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use std::collections::{HashMap, HashSet};

const PREFIX: &str = "prism.hadamard.";
const KEYS: [&str; 11] = [
    "version",
    "block_size",
    "transform",
    "axis",
    "sign_mode",
    "weight_names",
    "sign_widths",
    "sign_values",
    "inverse_weight_names",
    "gdn_v_grouped",
    "tied_output",
];
const ARCHITECTURES: [&str; 6] = ["llama", "qwen3", "qwen3moe", "qwen35", "qwen35moe", "qwen3next"];
const MIXER_KINDS: [&str; 7] = ["attn_q", "attn_k", "attn_v", "attn_qkv", "attn_gate", "attn_output", "ssm_out"];
const FEED_FORWARD_KINDS: [&str; 3] = ["ffn_gate", "ffn_up", "ffn_down"];
const GET_THE_ORIGINAL: &str = "use the publisher's file unchanged; `ambient-engine fetch-weights` gets the pinned one";

#[derive(Clone, Debug, Serialize)]
pub struct Rotation {
    pub version: u32,
    pub block_size: u32,
    /// Empty for identity signs.
    pub sign_widths: Vec<u64>,
    pub folded_weights: usize,
    pub folded_embedding: bool,
}

/// `None` for a file that is not rotated, or whose keys are wrong.
pub fn check(header: &Header, findings: &mut Findings) -> Option<Rotation> {
    if !header.metadata.iter().any(|(key, _)| key.starts_with(PREFIX)) {
        let message = "it has no prism.hadamard.* keys, without which rotated weights print garbage";
        if header.text("general.basename") == Some("folded") {
            findings.error(format!("it calls itself folded, but {message}"), GET_THE_ORIGINAL);
        } else if header.tensors.iter().any(|tensor| tensor.kind == TensorType::PTQ1_0) {
            findings.warn(format!("published PTQ1_0 files are rotated, but {message}"), GET_THE_ORIGINAL);
        }
        return None;
    }
    match Keys(header).read() {
        Ok(rotation) => {
            if rotation.version == 2 {
                findings.warn("rotation version 2 is newer than the pinned fork", "use the 27B or the 9B model");
            }
            Some(rotation)
        }
        Err(error) => {
            findings.error(format!("its Hadamard keys ({PREFIX}*) are wrong: {error}"), GET_THE_ORIGINAL);
            None
        }
    }
}

struct Keys<'a>(&'a Header);

impl<'a> Keys<'a> {
    fn read(&self) -> Result<Rotation> {
        let mut names = self.0.metadata.iter().filter_map(|(key, _)| key.strip_prefix(PREFIX));
        if let Some(unknown) = names.find(|name| !KEYS.contains(name)) {
            bail!("the key {unknown} is unknown");
        }
        let version = self.whole("version")?;
        ensure!(matches!(version, 1 | 2), "version {version} is not 1 or 2");
        let block_size = self.whole("block_size")?;
        ensure!(block_size.is_power_of_two(), "block_size {block_size} is not a power of two");
        self.one_of("transform", &["normalized-sylvester-walsh-hadamard"])?;
        self.one_of("axis", &["input-last-dimension"])?;
        let architecture = self.0.architecture().unwrap_or_default();
        ensure!(ARCHITECTURES.contains(&architecture), "the architecture {architecture:?} cannot be rotated");
        let sign_widths = match self.one_of("sign_mode", &["explicit", "identity"])? {
            "explicit" => self.sign_widths(block_size)?,
            _ => Vec::new(),
        };

        let (folded, inverse) = (self.names("weight_names")?, self.names("inverse_weight_names")?);
        ensure!(!folded.is_empty(), "weight_names is missing or empty");
        ensure!(inverse.iter().all(|name| name == EMBEDDING), "inverse_weight_names may list only {EMBEDDING}");
        if let Some(name) = folded.iter().find(|name| !is_foldable(name)) {
            bail!("{name:?} cannot be folded");
        }
        let rotation = Rotation {
            version,
            block_size,
            sign_widths,
            folded_weights: folded.len(),
            folded_embedding: !inverse.is_empty(),
        };
        self.check_tensors(folded.iter().chain(inverse), &rotation)?;
        self.check_tied_head(&rotation)?;
        Ok(rotation)
    }

    fn sign_widths(&self, block_size: u32) -> Result<Vec<u64>> {
        let mut widths = Vec::new();
        let listed = self.numbers("sign_widths")?;
        ensure!((1..=1024).contains(&listed.len()), "sign_widths has {} entries", listed.len());
        for &width in listed {
            let is_whole_blocks = width > 0 && width.unsigned_abs().is_multiple_of(block_size);
            ensure!(is_whole_blocks, "the sign width {width} is not a positive multiple of {block_size}");
            ensure!(!widths.contains(&(width as u64)), "the sign width {width} is listed twice");
            widths.push(width as u64);
        }
        let (values, due) = (self.numbers("sign_values")?, widths.iter().sum::<u64>());
        ensure!(values.len() as u64 == due, "sign_values has {} entries, and the widths add up to {due}", values.len());
        ensure!(values.iter().all(|sign| matches!(sign, 1 | -1)), "sign_values holds something other than +1 and -1");
        Ok(widths)
    }

    fn check_tensors(&self, names: impl Iterator<Item = &'a String>, rotation: &Rotation) -> Result<()> {
        let widths: HashMap<_, _> = self.0.tensors.iter().map(|tensor| (&tensor.name, tensor.row_length())).collect();
        let is_grouped = self.switch("gdn_v_grouped")?;
        let heads = |key| self.0.dimension(key).unwrap_or_default();
        let (key_heads, value_heads) = (heads("ssm.group_count"), heads("ssm.time_step_rank"));
        let mut seen = HashSet::new();
        for name in names {
            ensure!(seen.insert(name), "{name} is listed twice");
            let width = *widths.get(name).with_context(|| format!("{name} is listed, but the file lacks it"))?;
            let block = rotation.block_size;
            ensure!(width.is_multiple_of(block.into()), "{name} has {width} inputs, not a multiple of {block}");
            let has_signs = rotation.sign_widths.is_empty() || rotation.sign_widths.contains(&width);
            ensure!(has_signs, "{name} has {width} inputs, and no sign vector has that width");
            if is_grouped && name.ends_with(".ssm_out.weight") {
                let divides =
                    value_heads > 0 && value_heads.is_multiple_of(key_heads) && width.is_multiple_of(value_heads);
                ensure!(
                    divides,
                    "gdn_v_grouped cannot deal {width} inputs to {value_heads} heads in {key_heads} groups"
                );
            }
        }
        Ok(())
    }

    fn check_tied_head(&self, rotation: &Rotation) -> Result<()> {
        let is_tied = self.switch("tied_output")?;
        ensure!(is_tied == (rotation.version == 2), "tied_output must be true in version 2, and only there");
        let embedding_is_head = rotation.folded_embedding && self.0.tensor(HEAD).is_none();
        ensure!(is_tied == embedding_is_head, "tied_output must be true exactly when a rotated embedding is the head");
        Ok(())
    }

    fn get(&self, key: &str) -> Option<&'a Value> {
        self.0.get(&format!("{PREFIX}{key}"))
    }

    fn whole(&self, key: &str) -> Result<u32> {
        match self.get(key) {
            Some(&Value::U32(number)) => Ok(number),
            _ => bail!("{key} is missing or not a u32"),
        }
    }

    fn one_of(&self, key: &str, allowed: &[&str]) -> Result<&'a str> {
        match self.get(key) {
            Some(Value::Text(text)) if allowed.contains(&text.as_str()) => Ok(text),
            _ => bail!("{key} is missing or not {}", allowed.join(" or ")),
        }
    }

    fn numbers(&self, key: &str) -> Result<&'a [i32]> {
        match self.get(key) {
            Some(Value::I32s(numbers)) => Ok(numbers),
            _ => bail!("{key} is missing or not an array of i32"),
        }
    }

    fn names(&self, key: &str) -> Result<&'a [String]> {
        match self.get(key) {
            Some(Value::Texts(names)) => Ok(names),
            None => Ok(&[]),
            _ => bail!("{key} is not an array of strings"),
        }
    }

    fn switch(&self, key: &str) -> Result<bool> {
        match self.get(key) {
            Some(&Value::Bool(on)) => Ok(on),
            None => Ok(false),
            _ => bail!("{key} is not a boolean"),
        }
    }
}

fn is_foldable(name: &str) -> bool {
    let in_layer = name.strip_prefix("blk.").and_then(|rest| rest.strip_suffix(".weight")?.split_once('.'));
    let Some((layer, kind)) = in_layer else { return name == HEAD };
    let dense = kind.strip_suffix("_exps").or(kind.strip_suffix("_shexp")).unwrap_or(kind);
    layer.parse::<u32>().is_ok()
        && (MIXER_KINDS.contains(&kind) || FEED_FORWARD_KINDS.contains(&dense) || kind == "ffn_gate_up_exps")
}
