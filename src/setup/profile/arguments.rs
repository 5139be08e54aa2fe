//! Reads settings out of llama-server's own arguments and variables, so that rules and plans see them.

use super::settings::{self, SETTINGS, Setting};
use super::{Layer, syntax};
use anyhow::{Context, Result};
use std::path::Path;
use toml::Value;

type Reader = fn(&Setting, &str, &Path) -> Result<Option<Value>>;

impl Layer {
    /// The settings among `arguments`, read as llama-server reads them, and the arguments that name none.
    pub fn from_arguments(arguments: &[String], dir: &Path) -> Result<(Self, Vec<String>)> {
        Self::gather(arguments, dir, Setting::read_as_server)
    }

    fn gather(arguments: &[String], dir: &Path, read: Reader) -> Result<(Self, Vec<String>)> {
        let (mut layer, mut others) = (Self::default(), Vec::new());
        for argument in syntax::split(arguments) {
            let Some(setting) = settings::by_flag(&argument.words[0]) else {
                others.extend_from_slice(argument.words);
                continue;
            };
            let flag = &argument.words[0];
            let text = if setting.takes_value() { argument.value() } else { Some("true") };
            let text = text.with_context(|| format!("{flag} needs a value"))?;
            let Some(value) = read(setting, text, dir).with_context(|| flag.clone())? else { continue };
            match (layer.0.remove(setting.key), value) {
                (Some(Value::String(earlier)), Value::String(later)) if setting.adds_up() => {
                    layer.0.insert(setting.key.to_owned(), sum(setting, &earlier, &later).into());
                }
                (earlier, value) => {
                    // The key holds one file, and the server reads them all.
                    let file = earlier.as_ref().and_then(Value::as_str).filter(|_| setting.key == "api_key_file");
                    others.extend(file.into_iter().flat_map(|file| [flag.clone(), file.to_owned()]));
                    layer.0.insert(setting.key.to_owned(), value);
                }
            }
        }
        Ok((layer, others))
    }

    /// The settings in this process's `LLAMA_ARG_*` variables.
    pub fn from_environment(dir: &Path) -> Result<Self> {
        let mut layer = Self::default();
        for (setting, text) in variables() {
            let name = || format!("the variable {}", setting.server_variable().unwrap_or_default());
            let value = setting.read_as_server(&text, dir).with_context(name)?;
            layer.0.extend(value.map(|value| (setting.key.to_owned(), value)));
        }
        Ok(layer)
    }

    /// Appends to `args`.
    pub fn with_further_arguments(mut self, arguments: Vec<String>) -> Self {
        if !arguments.is_empty() {
            let list = self.0.entry("args").or_insert_with(|| Value::Array(Vec::new()));
            list.as_array_mut().expect("args is a list").extend(arguments.into_iter().map(Value::from));
        }
        self
    }

    /// Adds a profile's own `args`. Those that have a key become that key.
    pub(super) fn with_own_arguments(self, arguments: &[String], dir: &Path) -> Result<Self> {
        let (upper, others) = Self::gather(arguments, dir, read_strictly).context("args")?;
        Ok(self.under(upper.with_further_arguments(others)))
    }
}

/// The settings that this process's variables give, with their text.
pub fn variables() -> impl Iterator<Item = (&'static Setting, String)> {
    let text = |setting: &Setting| std::env::var(setting.server_variable()?).ok().filter(|text| !text.is_empty());
    SETTINGS.iter().filter_map(move |setting| Some((setting, text(setting)?)))
}

fn sum(setting: &Setting, earlier: &str, later: &str) -> String {
    match (setting.key, earlier, later) {
        ("speculation", "none", other) | ("speculation", other, "none") => other.to_owned(),
        _ => format!("{earlier},{later}"),
    }
}

/// A profile's arguments become keys and are not passed as typed, so nothing in them may be approximated.
fn read_strictly(setting: &Setting, text: &str, dir: &Path) -> Result<Option<Value>> {
    match (setting.key, text) {
        ("slots", "-1") => setting.read_as_server(text, dir),
        _ => setting.read(text, dir).map(Some),
    }
}
