//! Every scalar key: its values, and its other names in `KEY=value` files and in llama-server.

use crate::base::finding::nearest;
use crate::base::hint::hinted;
use anyhow::{Result, anyhow};

pub struct Setting {
    pub key: &'static str,
    pub(super) kind: Kind,
    /// llama-server's spellings; we pass the first.
    pub flags: &'static [&'static str],
    /// llama-server's variable, after `LLAMA_ARG_`.
    variable: Option<&'static str>,
    /// What serve scripts call it, where that is neither the key nor the variable.
    script_name: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Whole(i64, i64),
    Real(f64, f64),
    Switch,
    Text,
    File,
    OneOf(&'static [&'static str]),
    /// Comma-separated.
    SomeOf(&'static [&'static str]),
}

use Kind::{File, OneOf, Real, SomeOf, Switch, Text, Whole};

/// Sets `cache_type_k` and `cache_type_v` together.
pub const BOTH_CACHE_TYPES: &str = "cache_type";
const COMPOUND_KEYS: [&str; 5] = ["format", "weights", "args", "env", BOTH_CACHE_TYPES];
pub(super) const WHERE_KEYS_ARE: &str = "`ambient-engine profile --keys` lists the keys";
/// A `context` that takes what fits.
pub(super) const LARGEST: &str = "max";
const MAX_TOKENS: i64 = 1 << 24;
const MAX_MIB: i64 = 1 << 24;
const DAY: i64 = 86_400;
pub(super) const ON_OFF_AUTO: Kind = OneOf(&["on", "off", "auto"]);
pub(super) const CACHE_TYPE: Kind = OneOf(&["f16", "bf16", "f32", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]);
const SPECULATION: Kind = SomeOf(&[
    "auto",
    "none",
    "draft-mtp",
    "draft-simple",
    "draft-eagle3",
    "draft-dflash",
    "draft-dspark",
    "ngram-simple",
    "ngram-map-k",
    "ngram-map-k4v",
    "ngram-mod",
    "ngram-cache",
]);

pub const SETTINGS: &[Setting] = &[
    key("synthetic", Switch, &[]),
    key("server", File, &[]).script("LLAMA_BIN"),
    key("model", File, &["--model", "-m"]).variable("MODEL").script("MODEL_FILE"),
    key("drafter", File, &["--spec-draft-model", "-md", "--model-draft"])
        .variable("SPEC_DRAFT_MODEL")
        .script("DRAFTER_FILE"),
    key("mmproj", File, &["--mmproj", "-mm"]).variable("MMPROJ").script("MMPROJ_FILE"),
    key("mmproj_on_host", Switch, &[]),
    key("lora", File, &[]).script("LORA_FILE"),
    key("lora_scale", Real(-100.0, 100.0), &[]),
    key("alias", Text, &["--alias", "-a"]).variable("ALIAS"),
    key("host", Text, &["--host"]).variable("HOST").script("BIND_ADDR"),
    key("port", Whole(1, 65_535), &["--port"]).variable("PORT").script("LISTEN_PORT"),
    key("api_key", Text, &["--api-key"]).script("LLAMA_API_KEY"),
    key("api_key_file", File, &["--api-key-file"]).variable("API_KEY_FILE"),
    key("metrics", Switch, &["--metrics"]).variable("ENDPOINT_METRICS"),
    key("verbosity", Whole(0, 1000), &["--verbosity", "-lv", "--log-verbosity"]).variable("LOG_VERBOSITY"),
    key("slots", Whole(1, 256), &["--parallel", "-np"]).variable("N_PARALLEL").script("PARALLEL"),
    key("context", Whole(1, MAX_TOKENS), &[]),
    key("total_context", Whole(0, MAX_TOKENS), &["--ctx-size", "-c"]).variable("CTX_SIZE"),
    key("batch", Whole(1, 1 << 20), &["--batch-size", "-b"]).variable("BATCH").script("BATCH_SIZE"),
    key("ubatch", Whole(1, 1 << 20), &["--ubatch-size", "-ub"]).variable("UBATCH").script("UBATCH_SIZE"),
    key("gpu_layers", Whole(0, 1 << 30), &["--n-gpu-layers", "-ngl", "--gpu-layers"])
        .variable("N_GPU_LAYERS")
        .script("NGL"),
    key("flash_attention", ON_OFF_AUTO, &["--flash-attn", "-fa"]).variable("FLASH_ATTN"),
    key("cache_type_k", CACHE_TYPE, &["--cache-type-k", "-ctk"]).variable("CACHE_TYPE_K"),
    key("cache_type_v", CACHE_TYPE, &["--cache-type-v", "-ctv"]).variable("CACHE_TYPE_V"),
    key("checkpoints", Whole(0, 4096), &["--ctx-checkpoints", "-ctxcp", "--swa-checkpoints"])
        .variable("CTX_CHECKPOINTS"),
    key("device_checkpoints", Whole(0, 4096), &["--ctx-checkpoints-device"]).variable("CTX_CHECKPOINTS_DEVICE"),
    key("cache_ram_mib", Whole(-1, MAX_MIB), &["--cache-ram", "-cram"]).variable("CACHE_RAM"),
    key("cache_disk", OneOf(&["instructions", "conversations", "off"]), &["--prefix-cache-keep"])
        .variable("PREFIX_CACHE_KEEP"),
    key("cache_disk_mib", Whole(0, MAX_MIB), &["--prefix-cache-mib"]).variable("PREFIX_CACHE_MIB"),
    key("cache_dir", File, &["--prefix-cache-dir"]).variable("PREFIX_CACHE_DIR"),
    key("prefetch_kib", Whole(0, 16384), &["--weight-prefetch"]).variable("WEIGHT_PREFETCH"),
    key("speculation", SPECULATION, &["--spec-type"]).variable("SPEC_TYPE"),
    key("draft_max", Whole(0, 1024), &["--spec-draft-n-max"]).variable("SPEC_DRAFT_N_MAX"),
    key("draft_min", Whole(0, 1024), &["--spec-draft-n-min"]).variable("SPEC_DRAFT_N_MIN"),
    key("draft_min_probability", Real(0.0, 1.0), &["--spec-draft-p-min", "--draft-p-min"]).variable("SPEC_DRAFT_P_MIN"),
    key("draft_vocabulary", Whole(0, MAX_TOKENS), &["--spec-draft-vocab"]).variable("SPEC_DRAFT_VOCAB"),
    key("draft_window", Whole(0, MAX_TOKENS), &["--spec-draft-window"]).variable("SPEC_DRAFT_WINDOW"),
    key("draft_cache_type_k", CACHE_TYPE, &["--spec-draft-type-k", "-ctkd", "--cache-type-k-draft"])
        .variable("SPEC_DRAFT_CACHE_TYPE_K"),
    key("draft_cache_type_v", CACHE_TYPE, &["--spec-draft-type-v", "-ctvd", "--cache-type-v-draft"])
        .variable("SPEC_DRAFT_CACHE_TYPE_V"),
    key("draft_copy", Whole(0, 1024), &["--spec-draft-copy"]).variable("SPEC_DRAFT_COPY"),
    key("reasoning", ON_OFF_AUTO, &["--reasoning", "-rea"]).variable("REASONING"),
    key("reasoning_budget", Whole(-1, MAX_TOKENS), &["--reasoning-budget"]).variable("THINK_BUDGET"),
    key("max_tokens", Whole(-2, MAX_TOKENS), &["--n-predict", "-n", "--predict"]).variable("N_PREDICT"),
    key("temperature", Real(0.0, 100.0), &["--temp", "--temperature"]).script("TEMP"),
    key("top_p", Real(0.0, 1.0), &["--top-p"]),
    key("top_k", Whole(0, MAX_TOKENS), &["--top-k"]).variable("TOP_K"),
    key("min_p", Real(0.0, 1.0), &["--min-p"]),
    key("presence_penalty", Real(-100.0, 100.0), &["--presence-penalty"]),
    key("reserve_mib", Whole(0, MAX_MIB), &[]).script("RESERVE"),
    key("gpu_wait_seconds", Whole(0, DAY), &[]),
    key("stall_seconds", Whole(1, DAY), &[]),
];

const fn key(key: &'static str, kind: Kind, flags: &'static [&'static str]) -> Setting {
    Setting { key, kind, flags, variable: None, script_name: None }
}

pub fn by_key(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.key == key)
}

/// As [`by_key`], with a suggestion if there is no such key.
pub fn require(key: &str) -> Result<&'static Setting> {
    by_key(key).ok_or_else(|| {
        let spelt_as_elsewhere = |setting: &&Setting| setting.env_names().any(|name| name.eq_ignore_ascii_case(key));
        let same = SETTINGS.iter().find(spelt_as_elsewhere).or_else(|| by_flag(&format!("--{key}")));
        let keys = SETTINGS.iter().map(|setting| setting.key).chain(COMPOUND_KEYS);
        let hint = match same.map(|setting| setting.key).or_else(|| nearest(key, keys)) {
            Some(known) if known != key => format!("did you mean {known}?"),
            _ => format!("{WHERE_KEYS_ARE}; other llama-server flags go after `--`, or in a TOML profile's `args`"),
        };
        hinted(anyhow!("unknown key {key:?}"), hint)
    })
}

/// The settings that a key sets.
pub fn named(key: &str) -> Result<Vec<&'static Setting>> {
    let keys = if key == BOTH_CACHE_TYPES { vec!["cache_type_k", "cache_type_v"] } else { vec![key] };
    keys.into_iter().map(require).collect()
}

pub fn by_flag(argument: &str) -> Option<&'static Setting> {
    let flag = as_flag(argument)?;
    SETTINGS.iter().find(|setting| setting.flags.contains(&flag.as_str()))
}

/// The argument as llama-server looks it up, if it has the form of a flag rather than of a value.
pub fn as_flag(argument: &str) -> Option<String> {
    let name = argument.strip_prefix('-')?.trim_start_matches('-');
    let is_flag = name.starts_with(|first: char| first.is_ascii_alphabetic()) && !name.contains(char::is_whitespace);
    is_flag.then(|| argument.replace('_', "-"))
}

impl Setting {
    const fn variable(self, name: &'static str) -> Self {
        Self { variable: Some(name), ..self }
    }

    const fn script(self, name: &'static str) -> Self {
        Self { script_name: Some(name), ..self }
    }

    pub fn takes_value(&self) -> bool {
        self.kind != Switch
    }

    /// Whether llama-server keeps every value that it is given, and not only the last.
    pub fn adds_up(&self) -> bool {
        matches!(self.key, "alias" | "api_key" | "speculation")
    }

    /// The environment variable through which llama-server takes this setting.
    pub fn server_variable(&self) -> Option<String> {
        match self.key {
            "api_key" => self.script_name.map(str::to_owned),
            _ => self.variable.map(|name| format!("LLAMA_ARG_{name}")),
        }
    }

    /// Every name that a `KEY=value` file may use.
    pub fn env_names(&self) -> impl Iterator<Item = String> {
        let names = [self.script_name, self.variable].into_iter().flatten().map(str::to_owned);
        names.chain([self.key.to_uppercase()]).chain(self.server_variable())
    }
}
