//! What of a server's command decides the numbers, in flags that llama-perplexity takes too.

use crate::setup::profile::{Profile, settings, syntax};
use crate::setup::{Invocation, Setup};
use anyhow::Result;

/// Those that are no profile key.
const FLAGS: &str = "--kv-unified --kv-offload --op-offload --lora --lora-scaled --control-vector \
    --control-vector-scaled --control-vector-layer-range --override-kv --override-tensor --device --split-mode \
    --tensor-split --main-gpu --rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx \
    --yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast";

/// Profile keys with their values.
pub fn keyed(profile: &Profile) -> [(&'static str, String); 4] {
    let keys = ["gpu_layers", "flash_attention", "cache_type_k", "cache_type_v"];
    keys.map(|key| (key, profile.text_of(key).unwrap_or_default()))
}

/// The other flags that the server gets, each followed by its values.
pub fn further(setup: &Setup) -> Result<Vec<Vec<String>>> {
    let (words, flags) = (Invocation::new(setup)?.words(), Vec::from_iter(FLAGS.split_whitespace()));
    let deciding = syntax::split(&words).into_iter().filter(|argument| argument.is_any(&flags));
    Ok(deciding.map(|argument| argument.words.to_vec()).collect())
}

pub fn for_perplexity(setup: &Setup) -> Result<Vec<String>> {
    let flag = |key| settings::flag_of(key).to_owned();
    let mut words: Vec<_> = keyed(&setup.profile).into_iter().flat_map(|(key, value)| [flag(key), value]).collect();
    words.extend(further(setup)?.concat());
    // The fork's trial load, by which it fits a model to the card, does not see the rotation.
    words.extend(["--fit", "off"].map(str::to_owned));
    // The fork crashes where the rotation of a layer on the CPU lands in a repacked buffer.
    if setup.models.target.inspection().is_some_and(|model| model.rotation.is_some()) {
        words.push("--no-repack".to_owned());
    }
    Ok(words)
}
