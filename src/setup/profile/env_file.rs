//! `KEY=value` files, as a serve script or a systemd `EnvironmentFile` reads them.

use super::Layer;
use super::settings::{self, BOTH_CACHE_TYPES, SETTINGS, Setting, WHERE_KEYS_ARE};
use crate::base::finding::nearest;
use crate::base::hint::hinted;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::path::Path;

const ARGUMENTS: &str = "EXTRA_ARGS";
/// Variables that are meant for the server's environment.
const PASSED_ON: [&str; 6] =
    ["CUDA_", "GGML_", "LLAMA_ARG_", "AMBIENT_DISABLE", "AMBIENT_RTX_OCCUPANCY", "LD_LIBRARY_PATH"];

/// Whether a file of unknown kind starts with an upper-case name, which no TOML profile does.
pub fn is_likely(text: &str) -> bool {
    statements(text).next().is_some_and(|(_, line)| line.starts_with(|first: char| first.is_ascii_uppercase()))
}

pub fn parse(text: &str, dir: &Path) -> Result<Layer> {
    let (mut layer, mut arguments) = (Layer::default(), Vec::new());
    for (number, line) in statements(text) {
        assign(line, dir, &mut layer, &mut arguments).with_context(|| format!("line {number}"))?;
    }
    layer.refuse_two_contexts()?;
    layer.with_own_arguments(&arguments, dir)
}

fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    let statements = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', ';']));
    statements.map(|(number, line)| (number, line.strip_prefix("export ").unwrap_or(line).trim_start()))
}

fn assign(line: &str, dir: &Path, layer: &mut Layer, arguments: &mut Vec<String>) -> Result<()> {
    let (name, raw) = line.split_once('=').context("it is not of the form KEY=value")?;
    let name = name.trim().to_uppercase();
    let value = unquote(raw).with_context(|| name.clone())?;
    match SETTINGS.iter().find(|setting| setting.env_names().any(|known| known == name)) {
        Some(setting) if value.is_empty() => drop(layer.0.remove(setting.key)),
        Some(setting) => layer.set(setting, &value, dir).context(name)?,
        None if name.eq_ignore_ascii_case(BOTH_CACHE_TYPES) => {
            for setting in settings::named(BOTH_CACHE_TYPES)? {
                assign(&format!("{}={raw}", setting.key), dir, layer, arguments)?;
            }
        }
        None if name == ARGUMENTS => *arguments = shlex::split(&value).context("EXTRA_ARGS has an unclosed quote")?,
        None if PASSED_ON.iter().any(|start| name.starts_with(start)) => layer.set_variable(&name, &value)?,
        None => {
            let known: Vec<_> = SETTINGS.iter().flat_map(Setting::env_names).chain([ARGUMENTS.to_owned()]).collect();
            let hint = match nearest(&name, known.iter().map(String::as_str)) {
                Some(known) => format!("did you mean {known}?"),
                None => format!("{WHERE_KEYS_ARE}; other llama-server flags go in {ARGUMENTS}"),
            };
            return Err(hinted(anyhow!("unknown key {name:?}"), hint));
        }
    }
    Ok(())
}

/// The value without its quotes or a trailing comment. Nothing is expanded or run.
fn unquote(raw: &str) -> Result<String> {
    let text = raw.trim();
    let value = if text.starts_with(['"', '\'']) {
        match shlex::split(text).context("a quote is not closed")?.as_slice() {
            [word] => word.clone(),
            _ => bail!("text follows the closing quote"),
        }
    } else {
        let comment = raw.match_indices('#').find(|(at, _)| raw[..*at].ends_with(char::is_whitespace));
        raw[..comment.map_or(raw.len(), |(at, _)| at)].trim().to_owned()
    };
    ensure!(!value.starts_with(['“', '”', '‘', '’']), "the value has typographic quotes; use \" or '");
    if !text.starts_with('\'') && value.contains(['$', '`']) {
        let hint = "write the value out, or put it in single quotes if it is meant literally";
        return Err(hinted(anyhow!("$ and ` are not expanded here, though a shell would expand them"), hint));
    }
    Ok(value)
}
