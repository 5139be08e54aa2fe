//! Every scalar key: its values, and its other names in `KEY=value` files and in llama-server.

use super::syntax;
use crate::base::finding::nearest;
use crate::base::hint::hinted;
use anyhow::{Result, anyhow};

pub struct Setting {
    pub key: &'static str,
    pub(super) kind: Kind,
    /// The spelling that we pass. `options.txt` has the others, and the variable.
    pub flag: Option<&'static str>,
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
pub const VULKAN_ROWS: [&str; 4] = ["8", "16", "32", "64"];
pub const VULKAN_TILES: [&str; 3] = ["128x64", "128x128", "256x64"];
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
    key("synthetic", Switch),
    key("server", File).script("LLAMA_BIN"),
    key("model", File).flag("--model").script("MODEL_FILE"),
    key("drafter", File).flag("--spec-draft-model").script("DRAFTER_FILE"),
    key("mmproj", File).flag("--mmproj").script("MMPROJ_FILE"),
    key("mmproj_on_host", Switch),
    key("lora", File).script("LORA_FILE"),
    key("lora_scale", Real(-100.0, 100.0)),
    key("alias", Text).flag("--alias"),
    key("host", Text).flag("--host").script("BIND_ADDR"),
    key("port", Whole(1, 65_535)).flag("--port").script("LISTEN_PORT"),
    key("api_key", Text).flag("--api-key"),
    key("api_key_file", File).flag("--api-key-file"),
    key("allow", Text).flag("--cors-origins"),
    key("metrics", Switch).flag("--metrics"),
    key("verbosity", Whole(0, 1000)).flag("--verbosity"),
    key("slots", Whole(1, 256)).flag("--parallel").script("PARALLEL"),
    key("queue_limit", Whole(0, 1 << 20)).flag("--queue-limit"),
    key("context", Whole(1, MAX_TOKENS)),
    key("total_context", Whole(0, MAX_TOKENS)).flag("--ctx-size"),
    key("batch", Whole(1, 1 << 20)).flag("--batch-size").script("BATCH_SIZE"),
    key("ubatch", Whole(1, 1 << 20)).flag("--ubatch-size").script("UBATCH_SIZE"),
    key("gpu_layers", Whole(0, 1 << 30)).flag("--n-gpu-layers").script("NGL"),
    key("flash_attention", ON_OFF_AUTO).flag("--flash-attn"),
    key("cache_type_k", CACHE_TYPE).flag("--cache-type-k"),
    key("cache_type_v", CACHE_TYPE).flag("--cache-type-v"),
    key("checkpoints", Whole(0, 4096)).flag("--ctx-checkpoints"),
    key("device_checkpoints", Whole(0, 4096)).flag("--ctx-checkpoints-device"),
    key("cache_ram_mib", Whole(-1, MAX_MIB)).flag("--cache-ram"),
    key("cache_disk", OneOf(&["instructions", "conversations", "off"])).flag("--prefix-cache-keep"),
    key("cache_disk_mib", Whole(0, MAX_MIB)).flag("--prefix-cache-mib"),
    key("cache_dir", File).flag("--prefix-cache-dir"),
    key("prefetch_kib", Whole(0, 16384)).flag("--weight-prefetch"),
    key("vulkan_rows", OneOf(&VULKAN_ROWS)),
    key("vulkan_tile", OneOf(&VULKAN_TILES)),
    key("speculation", SPECULATION).flag("--spec-type"),
    key("draft_max", Whole(0, 1024)).flag("--spec-draft-n-max"),
    key("draft_min", Whole(0, 1024)).flag("--spec-draft-n-min"),
    key("draft_min_probability", Real(0.0, 1.0)).flag("--spec-draft-p-min"),
    key("draft_vocabulary", Whole(0, MAX_TOKENS)).flag("--spec-draft-vocab"),
    key("draft_window", Whole(0, MAX_TOKENS)).flag("--spec-draft-window"),
    key("draft_cache_type_k", CACHE_TYPE).flag("--spec-draft-type-k"),
    key("draft_cache_type_v", CACHE_TYPE).flag("--spec-draft-type-v"),
    key("draft_copy", Whole(0, 1024)).flag("--spec-draft-copy"),
    key("reasoning", ON_OFF_AUTO).flag("--reasoning"),
    key("reasoning_budget", Whole(-1, MAX_TOKENS)).flag("--reasoning-budget"),
    key("max_tokens", Whole(-2, MAX_TOKENS)).flag("--n-predict"),
    key("temperature", Real(0.0, 100.0)).flag("--temp").script("TEMP"),
    key("top_p", Real(0.0, 1.0)).flag("--top-p"),
    key("top_k", Whole(0, MAX_TOKENS)).flag("--top-k"),
    key("min_p", Real(0.0, 1.0)).flag("--min-p"),
    key("presence_penalty", Real(-100.0, 100.0)).flag("--presence-penalty"),
    key("reserve_mib", Whole(0, MAX_MIB)).script("RESERVE"),
    key("gpu_wait_seconds", Whole(0, DAY)),
    key("stall_seconds", Whole(1, DAY)),
];

const fn key(key: &'static str, kind: Kind) -> Setting {
    Setting { key, kind, flag: None, script_name: None }
}

/// The error suggests another key.
pub fn require(key: &str) -> Result<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.key == key).ok_or_else(|| {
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

/// For a key that llama-server is known to take.
pub fn flag_of(key: &str) -> &'static str {
    require(key).ok().and_then(|setting| setting.flag).expect("the table gives the key a flag")
}

/// The settings that a key sets.
pub fn named(key: &str) -> Result<Vec<&'static Setting>> {
    let keys = if key == BOTH_CACHE_TYPES { vec!["cache_type_k", "cache_type_v"] } else { vec![key] };
    keys.into_iter().map(require).collect()
}

pub fn by_flag(argument: &str) -> Option<&'static Setting> {
    let option = syntax::option(&syntax::as_flag(argument)?)?;
    SETTINGS.iter().find(|setting| option.has_any(setting.flag.as_slice()))
}

impl Setting {
    const fn flag(self, spelling: &'static str) -> Self {
        Self { flag: Some(spelling), ..self }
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
    pub fn server_variable(&self) -> Option<&'static str> {
        syntax::option(self.flag?)?.variable
    }

    /// Every name that a `KEY=value` file may use.
    pub fn env_names(&self) -> impl Iterator<Item = String> {
        let variable = self.server_variable();
        let names = [self.script_name, variable.and_then(|name| name.strip_prefix("LLAMA_ARG_")), variable];
        names.into_iter().flatten().map(str::to_owned).chain([self.key.to_uppercase()])
    }
}
