//! The forms in which clients read their settings.

use anyhow::Result;
use serde_json::Value;
use std::collections::BTreeMap;

pub type Variables = Vec<(&'static str, String)>;

pub enum Settings {
    /// A file of `NAME=value` lines.
    EnvFile(Variables),
    /// Commands for a shell.
    Exports(Variables),
    Toml(Value),
    /// JSON in which opencode expands `{env:NAME}` and `{file:PATH}`.
    Opencode(Value),
}

impl Settings {
    pub fn text(&self) -> Result<String> {
        match self {
            Self::EnvFile(variables) => assignments("", variables),
            Self::Exports(variables) => assignments("export ", variables),
            Self::Toml(document) => Ok(toml::to_string(document)?),
            Self::Opencode(_) => self.json(),
        }
    }

    pub fn json(&self) -> Result<String> {
        Ok(match self {
            Self::EnvFile(variables) | Self::Exports(variables) => {
                serde_json::to_string_pretty(&BTreeMap::from_iter(variables.clone()))?
            }
            Self::Toml(document) => serde_json::to_string_pretty(document)?,
            // It expands them before it parses the text, so an escaped brace keeps a key or an alias as it is.
            Self::Opencode(document) => serde_json::to_string_pretty(document)?
                .replace("{env:", r"\u007benv:")
                .replace("{file:", r"\u007bfile:"),
        })
    }
}

fn assignments(prefix: &str, variables: &Variables) -> Result<String> {
    variables.iter().map(|(name, value)| Ok(format!("{prefix}{name}={}\n", shlex::try_quote(value)?))).collect()
}
