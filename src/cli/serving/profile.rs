use super::{emit, emit_json};
use crate::base::home::Home;
use crate::base::table;
use crate::setup::profile;
use crate::setup::profile::settings::{SETTINGS, Setting};
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct Args {
    /// A built-in or stored profile, a TOML file, or a KEY=value file to convert
    #[arg(value_name = "P")]
    profile: Option<String>,
    /// Include the keys that P leaves at their defaults
    #[arg(long, requires = "profile")]
    full: bool,
    /// List the keys, with their defaults and the values that they take
    #[arg(long, conflicts_with = "profile")]
    keys: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let Some(name) = args.profile else {
        return if args.keys { list_keys(args.json) } else { list_profiles(args.json) };
    };
    let own = profile::read(&name)?;
    let layer = if args.full { own.over_defaults()? } else { own };
    if args.json { emit_json(&layer) } else { emit(&layer.to_toml()?) }
}

fn list_profiles(json: bool) -> Result<()> {
    let summary = |text: &str| text.lines().next().unwrap_or_default().trim_start_matches("# ").to_owned();
    let stored = profile::stored(&Home::from_env()?)?;
    let built_in = profile::BUILT_IN.into_iter().filter(|(name, _)| stored.iter().all(|(other, _)| other != name));
    let mut rows: Vec<_> = built_in.map(|(name, text)| (name.to_owned(), summary(text))).collect();
    rows.extend(stored.iter().map(|(name, path)| (name.clone(), format!("Stored in {}", path.display()))));
    if json {
        return emit_json(&BTreeMap::from_iter(rows));
    }
    emit(&table::render(rows.into_iter().map(|(name, summary)| vec![name, summary]), |_| false))
}

fn list_keys(as_json: bool) -> Result<()> {
    let defaults = serde_json::to_value(profile::read(profile::DEFAULT)?)?;
    if as_json {
        let describe =
            |it: &Setting| json!({"key": it.key, "default": defaults[it.key], "flag": it.flag, "takes": it.takes()});
        return emit_json(&Value::from_iter(SETTINGS.iter().map(describe)));
    }
    let rows = SETTINGS.iter().map(|setting| {
        let default = defaults.get(setting.key).map(Value::to_string).unwrap_or_default();
        vec![setting.key.to_owned(), default, setting.flag.unwrap_or_default().to_owned(), setting.takes()]
    });
    let heading = ["key", "default", "llama-server flag", "takes"].map(String::from).to_vec();
    let others = "cache_type sets both cache types. A TOML profile may also have args, env and weights.";
    emit(&format!("{}\n{others}", table::render([heading].into_iter().chain(rows), |_| false)))
}
