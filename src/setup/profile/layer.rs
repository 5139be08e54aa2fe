//! Checked settings from one place, and how one place overrides another.

use super::settings::{self, SETTINGS, Setting};
use super::{DEFAULT, Profile, Weights};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::path::Path;
use toml::{Table, Value};

const FORMAT: i64 = 1;

#[derive(Clone, Default, PartialEq, serde::Serialize)]
pub struct Layer(pub(super) Table);

impl Layer {
    pub(super) fn from_toml(text: &str, dir: &Path) -> Result<Self> {
        // The parser's own rendering quotes the line, which may hold a key.
        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("line {}: invalid TOML: {}", before.split('\n').count(), error.message())
        })?;
        if let Some(format) = table.remove("format") {
            ensure!(format.as_integer() == Some(FORMAT), "it has format {format}, and this version reads {FORMAT}");
        }
        let mut layer = Self::default();
        let arguments = table.remove("args").unwrap_or(Value::Array(Vec::new()));
        for (key, value) in table {
            match key.as_str() {
                "weights" => layer.set_weights(value),
                "env" => layer.set_variables(&value),
                _ => settings::named(&key)?.iter().try_for_each(|it| layer.set(it, &scalar_text(&value)?, dir)),
            }
            .context(key)?;
        }
        layer.refuse_two_contexts()?;
        let arguments: Vec<String> = arguments.try_into().ok().context("args is not a list of strings")?;
        layer.with_own_arguments(&arguments, dir)
    }

    /// The layer as a TOML profile, with its keys in the manual's order.
    pub fn to_toml(&self) -> Result<String> {
        let mut text = format!("format = {FORMAT}\n\n");
        for key in SETTINGS.iter().map(|setting| setting.key).chain(["args"]) {
            text.extend(self.0.get(key).map(|value| format!("{key} = {value}\n")));
        }
        let tables: Table = self.0.clone().into_iter().filter(|(_, value)| value.is_table()).collect();
        if !tables.is_empty() {
            text += &format!("\n{}", toml::to_string(&tables)?);
        }
        Ok(text)
    }

    pub fn set(&mut self, setting: &Setting, text: &str, dir: &Path) -> Result<()> {
        self.0.insert(setting.key.to_owned(), setting.read(text, dir)?);
        Ok(())
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// `upper` wins wherever it has a key.
    pub fn under(mut self, upper: Self) -> Self {
        for (key, value) in upper.0 {
            match key.as_str() {
                "context" => self.0.remove("total_context"),
                "total_context" => self.0.remove("context"),
                _ => None,
            };
            match (self.0.get_mut(&key), value) {
                (Some(Value::Table(lower)), Value::Table(upper)) => lower.extend(upper),
                (_, value) => drop(self.0.insert(key, value)),
            }
        }
        self
    }

    /// This profile over the default one. With a model of its own, it inherits neither weights nor their alias.
    pub fn over_defaults(self) -> Result<Self> {
        let mut defaults = super::read(DEFAULT)?;
        let pins_target = self.0.get("weights").is_some_and(|weights| weights.get("target").is_some());
        if pins_target || self.has("model") || self.0.get("synthetic") == Some(&true.into()) {
            defaults.0.retain(|key, _| key != "weights" && key != "alias");
        }
        Ok(defaults.under(self))
    }

    pub fn settle(mut self) -> Result<Profile> {
        let fills_memory = self.0.get("context").is_some_and(Value::is_str);
        if fills_memory {
            self.0.insert("context".to_owned(), super::AMBIENT_CONTEXT.cast_signed().into());
        }
        Ok(Profile { fills_memory, ..self.0.try_into()? })
    }

    pub(super) fn refuse_two_contexts(&self) -> Result<()> {
        let both = self.has("context") && self.has("total_context");
        ensure!(!both, "it sets both the context per slot and the total over all slots; keep one");
        Ok(())
    }

    pub(super) fn set_variable(&mut self, name: &str, text: &str) -> Result<()> {
        let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        ensure!(is_name, "{name:?} is not the name of a variable");
        ensure!(!text.contains(char::is_control), "{name} holds a control character");
        if let Some(setting) = SETTINGS.iter().find(|setting| setting.server_variable() == Some(name)) {
            // These two had no key of their own in the first release, whose profiles may hold them here.
            let is_tolerated = matches!(setting.key, "draft_vocabulary" | "draft_copy");
            ensure!(is_tolerated, "set {name} through the key {}", setting.key);
        }
        let variables = self.0.entry("env").or_insert_with(|| Table::new().into());
        variables.as_table_mut().expect("env is a table").insert(name.to_owned(), text.into());
        Ok(())
    }

    fn set_variables(&mut self, variables: &Value) -> Result<()> {
        let variables = variables.as_table().context("it is not a table")?;
        variables.iter().try_for_each(|(name, value)| self.set_variable(name, &scalar_text(value)?))
    }

    fn set_weights(&mut self, value: Value) -> Result<()> {
        let weights: Weights =
            value.clone().try_into().map_err(|error| anyhow!(error.to_string().replace('\n', " ")))?;
        [weights.target, weights.drafter, weights.mmproj].iter().flatten().try_for_each(|source| source.validate())?;
        self.0.insert("weights".to_owned(), value);
        Ok(())
    }
}

fn scalar_text(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) | Value::Table(_) => bail!("it takes one value, not a list or a table"),
        other => Ok(other.to_string()),
    }
}
