//! Reads settings out of llama-server's own arguments and variables, so that rules and plans see them.

use super::Layer;
use super::settings::{self, SETTINGS};
use anyhow::{Context, Result};
use std::path::Path;

impl Layer {
    /// The settings among `arguments`, and the arguments that name none.
    pub fn from_arguments(arguments: &[String], dir: &Path) -> Result<(Self, Vec<String>)> {
        let (mut layer, mut others) = (Self::default(), Vec::new());
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let Some(setting) = settings::by_flag(argument) else {
                others.push(argument.clone());
                continue;
            };
            let value = if setting.takes_value() { arguments.next().map(String::as_str) } else { Some("true") };
            let value = value.with_context(|| format!("{argument} needs a value"))?;
            // llama-server reads -1 slots as "automatic", which is four.
            let value = if setting.key == "slots" && value == "-1" { "4" } else { value };
            layer.set(setting, value, dir).with_context(|| argument.clone())?;
        }
        Ok((layer, others))
    }

    /// The settings in this process's `LLAMA_ARG_*` variables.
    pub fn from_environment(dir: &Path) -> Result<Self> {
        let mut layer = Self::default();
        for setting in SETTINGS {
            let Some(name) = setting.server_variable() else { continue };
            if let Some(text) = std::env::var(&name).ok().filter(|text| !text.is_empty()) {
                layer.set(setting, &text, dir).with_context(|| format!("the variable {name}"))?;
            }
        }
        Ok(layer)
    }

    /// Appends to `args`.
    pub fn with_further_arguments(mut self, arguments: Vec<String>) -> Self {
        for argument in arguments {
            let list = self.0.entry("args").or_insert_with(|| toml::Value::Array(Vec::new()));
            list.as_array_mut().expect("args is a list").push(argument.into());
        }
        self
    }

    /// Adds a profile's own `args`. Those that have a key become that key.
    pub(super) fn with_own_arguments(self, arguments: &[String], dir: &Path) -> Result<Self> {
        let (mut upper, others) = Self::from_arguments(arguments, dir).context("args")?;
        if !others.is_empty() {
            upper.0.insert("args".to_owned(), others.into());
        }
        Ok(self.under(upper))
    }
}
