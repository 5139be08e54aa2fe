//! Profiles: what to serve and how. Each is a stack of layers over `launch/default.toml`.

mod arguments;
mod env_file;
mod keys;
mod layer;
pub mod list;
mod passed;
mod pinned;
pub mod settings;
pub mod syntax;
mod values;

pub use arguments::variables;
pub use layer::Layer;
pub use passed::{Passed, Purpose};
pub use pinned::Pinned;

use crate::base::finding::nearest;
use crate::base::hint::hinted;
use crate::base::home::Home;
use crate::model::weights::Source;
use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use toml::{Table, Value};

pub const DEFAULT: &str = "default";
pub const DFLASH: &str = "dflash";
/// ambient's prompt ceiling plus its room for output.
pub const AMBIENT_CONTEXT: u64 = 32_768;
/// With the token before them, these fill the widest step that the engine's decoding kernels take.
const MOST_DRAFTS: u64 = 31;
/// A round has 64 columns, so many slots would seldom use a deeper journal than this.
const MOST_DRAFTS_OF_MANY: u64 = 15;
/// The name and text of each. A stored profile of the same name wins, so a new one never displaces the user's.
pub const BUILT_IN: [(&str, &str); 13] = [
    (DEFAULT, include_str!("../../../launch/default.toml")),
    ("two-slots", include_str!("../../../launch/two-slots.toml")),
    ("12gb", include_str!("../../../launch/12gb.toml")),
    ("9b", include_str!("../../../launch/9b.toml")),
    ("demo", include_str!("../../../launch/demo.toml")),
    ("12gb-shared", include_str!("../../../launch/12gb-shared.toml")),
    ("long", include_str!("../../../launch/long.toml")),
    ("agent", include_str!("../../../launch/agent.toml")),
    ("agent-vision", include_str!("../../../launch/agent-vision.toml")),
    ("bonsai-2.5", include_str!("../../../launch/bonsai-2.5.toml")),
    (DFLASH, include_str!("../../../launch/dflash.toml")),
    ("vision", include_str!("../../../launch/vision.toml")),
    ("8gb", include_str!("../../../launch/8gb.toml")),
];
const MAX_TEXT_BYTES: u64 = 256 << 10;

/// The settled value of every key. `docs/profiles.md` describes them.
#[derive(Clone, Serialize, Deserialize, PartialEq)]
pub struct Profile {
    #[serde(default)]
    pub weights: Weights,
    #[serde(default)]
    pub synthetic: bool,
    pub server: Option<PathBuf>,
    pub model: Option<PathBuf>,
    pub drafter: Option<PathBuf>,
    pub mmproj: Option<PathBuf>,
    #[serde(default)]
    pub mmproj_on_host: bool,
    pub lora: Option<PathBuf>,
    pub lora_scale: f64,

    pub alias: Option<String>,
    pub host: String,
    pub port: u16,
    pub api_key: Option<String>,
    pub api_key_file: Option<PathBuf>,
    pub metrics: bool,

    pub slots: u64,
    /// Per slot. Exactly one of this and `total_context` is set.
    pub context: Option<u64>,
    pub total_context: Option<u64>,
    /// The context was given as "max", so a launch replaces it with what fits.
    #[serde(skip)]
    pub fills_memory: bool,
    pub batch: u64,
    pub ubatch: u64,
    pub gpu_layers: u64,
    pub flash_attention: String,
    pub cache_type_k: String,
    pub cache_type_v: String,
    pub checkpoints: u64,
    pub device_checkpoints: u64,
    pub cache_ram_mib: Option<i64>,
    /// It may lie in the home, whose path need not be text.
    #[serde(skip_serializing)]
    pub cache_dir: Option<PathBuf>,
    #[serde(default)]
    pub prefetch_kib: u64,
    pub vulkan_rows: Option<String>,
    pub vulkan_tile: Option<String>,

    pub speculation: String,
    pub draft_max: u64,
    pub draft_min: Option<u64>,
    pub draft_min_probability: Option<f64>,
    pub draft_vocabulary: u64,
    pub draft_copy: u64,
    pub draft_cache_type_k: Option<String>,
    pub draft_cache_type_v: Option<String>,

    pub reserve_mib: u64,
    pub gpu_wait_seconds: u64,
    pub stall_seconds: Option<u64>,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The keys that only the server heeds.
    #[serde(flatten)]
    pub passed_on: Table,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    pub target: Option<Source>,
    pub drafter: Option<Source>,
    pub mmproj: Option<Source>,
}

impl Profile {
    /// A key's value as llama-server takes it, if it has one.
    pub fn text_of(&self, key: &str) -> Option<String> {
        Some(match Table::try_from(self).expect("it was read from a table").remove(key)? {
            Value::String(text) => text,
            Value::Float(number) => number.to_string(),
            other => other.to_string(),
        })
    }

    /// The pinned files that this profile needs fetched.
    pub fn sources(&self) -> Vec<&Source> {
        let Weights { target, drafter, mmproj } = &self.weights;
        let wanted = [
            target.as_ref().filter(|_| self.model.is_none()),
            drafter.as_ref().filter(|_| self.drafter.is_none() && self.speculation != "none"),
            mmproj.as_ref().filter(|_| self.mmproj.is_none()),
        ];
        wanted.into_iter().flatten().collect()
    }

    /// The name that the model is served under: the alias, or else its file's name.
    pub fn model_id(&self) -> String {
        let file = self.model.as_deref().or(self.weights.target.as_ref().map(|source| Path::new(source.name())));
        let stem = file.and_then(Path::file_stem).map_or("synthetic".into(), |stem| stem.to_string_lossy());
        self.alias.clone().unwrap_or(stem.into_owned())
    }

    /// Tokens over all slots, which is what llama-server's `--ctx-size` means. 0 is the model's own limit.
    pub fn context_total(&self) -> u64 {
        self.total_context.unwrap_or_else(|| self.context.unwrap_or_default() * self.slots)
    }

    pub fn copied_drafts(&self) -> u64 {
        let most = if self.slots > 2 { MOST_DRAFTS_OF_MANY } else { MOST_DRAFTS };
        self.draft_copy.min(most.saturating_sub(self.draft_max))
    }

    /// The value that the server will see for an environment variable.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    /// `env`, and the keys that reach a backend of ggml's, which has no flags.
    pub fn server_variables(&self) -> BTreeMap<String, String> {
        let keyed = [("AMBIENT_VULKAN_ROWS", &self.vulkan_rows), ("AMBIENT_VULKAN_TILE", &self.vulkan_tile)];
        let keyed = keyed.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)));
        self.env.clone().into_iter().chain(keyed).collect()
    }
}

pub fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.into_iter().find(|(known, _)| *known == name).map(|(_, text)| text)
}

/// The names and paths of the profiles in the home.
pub fn stored(home: &Home) -> Result<Vec<(String, PathBuf)>> {
    let named = |path: PathBuf| Some((path.file_name()?.to_str()?.strip_suffix(".toml")?.to_owned(), path));
    Ok(crate::base::files::entries(&home.profiles())?.into_iter().filter_map(named).collect())
}

/// A built-in or local profile by name, or a TOML or `KEY=value` file.
pub fn load(name_or_path: &str) -> Result<Profile> {
    read(name_or_path)?.over_defaults()?.settle()
}

/// Only what the named profile itself sets.
pub fn read(name_or_path: &str) -> Result<Layer> {
    let stored = Home::from_env().ok().map(|home| home.profile(name_or_path)).filter(|path| path.is_file());
    if let Some(text) = built_in(name_or_path).filter(|_| stored.is_none()) {
        return Layer::from_toml(text, Path::new("/"));
    }
    let path = std::path::absolute(name_or_path).ok().filter(|path| path.exists() && built_in(name_or_path).is_none());
    let Some(path) = path.clone().filter(|path| !path.is_dir()).or(stored).or(path) else {
        let names = BUILT_IN.map(|(name, _)| name);
        let hint = match nearest(name_or_path, names.iter().copied()) {
            Some(name) => format!("did you mean {name}?"),
            None => format!("the built-in profiles are {}", names.join(", ")),
        };
        return Err(hinted(anyhow!("{name_or_path:?} is neither a built-in profile nor a file"), hint));
    };
    let layer = read_text(&path).and_then(|text| parse(&text, &path));
    layer.with_context(|| format!("profile {name_or_path}"))
}

/// Reads the text of a profile that lies at `path`, whose directory anchors relative paths.
pub fn parse(text: &str, path: &Path) -> Result<Layer> {
    ensure!(!text.trim().is_empty(), "it is empty");
    let dir = path.parent().unwrap_or(path);
    let is_toml = match path.extension().and_then(|extension| extension.to_str()) {
        Some("toml") => true,
        Some("env") => false,
        _ => !env_file::is_likely(text),
    };
    if is_toml { Layer::from_toml(text, dir) } else { env_file::parse(text, dir) }
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "it is larger than {} KiB", MAX_TEXT_BYTES >> 10);
    let text = String::from_utf8(bytes).map_err(|_| hinted(anyhow!("it is not UTF-8 text"), "save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
