//! A setting's value, from a profile's text or from llama-server's.

use super::passed::is_true;
use super::settings::Kind::{File, OneOf, Real, SomeOf, Switch, Text, Whole};
use super::settings::{CACHE_TYPE, LARGEST, ON_OFF_AUTO, Setting};
use crate::base::finding::nearest;
use crate::base::size;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::path::Path;
use std::str::FromStr;
use toml::Value;

const ALL_LAYERS: i64 = 999;
/// What llama-server makes of a negative number of slots.
const AUTOMATIC_SLOTS: i64 = 4;
const TERNARY_TYPES: [&str; 6] = ["ptq1_0", "pq2_0", "q2_0", "q1_0", "tq1_0", "tq2_0"];
const IN_TOKENS: [&str; 7] =
    ["context", "total_context", "batch", "ubatch", "draft_vocabulary", "reasoning_budget", "max_tokens"];

impl Setting {
    /// Checks a value and brings it to its one form. `dir` anchors relative paths.
    pub fn read(&self, text: &str, dir: &Path) -> Result<Value> {
        ensure!(!text.contains(char::is_control), "the value holds a control character");
        ensure!(!text.trim().is_empty(), "the value is empty");
        let word = text.trim().to_lowercase();
        Ok(match self.kind {
            Whole(..) if self.key == "gpu_layers" && matches!(&*word, "all" | "auto" | "-1" | "-2") => {
                ALL_LAYERS.into()
            }
            Whole(..) if self.key == "context" && word == LARGEST => LARGEST.into(),
            Whole(low, high) => {
                let number = word.parse().ok().or_else(|| self.with_unit(&word));
                let number = number.filter(|number| (low..=high).contains(number));
                number.with_context(|| format!("{text:?} is not a whole number from {low} to {high}"))?.into()
            }
            Real(low, high) => {
                let number = word.parse().ok().filter(|number| (low..=high).contains(number));
                number.with_context(|| format!("{text:?} is not a number from {low} to {high}"))?.into()
            }
            Switch => truth(&word).with_context(|| format!("{text:?} is not true or false"))?.into(),
            Text => text.into(),
            File => {
                let in_home = text.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
                in_home.unwrap_or_else(|| dir.join(text)).to_str().context("the path is not UTF-8")?.into()
            }
            OneOf(_) if self.kind == CACHE_TYPE && TERNARY_TYPES.contains(&&*word) => {
                bail!("{word} is a ternary weight type and cannot back a KV cache; use f16, q8_0 or q4_0")
            }
            OneOf(choices) => match truth(&word).filter(|_| self.kind == ON_OFF_AUTO) {
                Some(on) => if on { "on" } else { "off" }.into(),
                None => choose(&word, choices)?.into(),
            },
            SomeOf(choices) => {
                let chosen = word.split(',').map(|word| choose(word.trim(), choices)).collect::<Result<Vec<_>>>()?;
                let stands_alone = chosen.iter().find(|choice| matches!(**choice, "auto" | "none"));
                if let (Some(choice), 2..) = (stands_alone, chosen.len()) {
                    bail!("{choice} cannot be combined with another type");
                }
                chosen.join(",").into()
            }
        })
    }

    fn with_unit(&self, word: &str) -> Option<i64> {
        let read = match self.key {
            _ if !word.ends_with(char::is_alphabetic) => return None,
            key if key.ends_with("_mib") => size::mib,
            key if IN_TOKENS.contains(&key) => size::tokens,
            _ => return None,
        };
        read(word).ok()?.try_into().ok()
    }

    /// The nearest value to what llama-server makes of `text`, which it gets as typed. `None` if that is nothing.
    pub(super) fn read_as_server(&self, text: &str, dir: &Path) -> Result<Option<Value>> {
        Ok(Some(match (self.kind, leading::<i64>(text), leading::<f64>(text)) {
            (Whole(..), Some(..0), _) if self.key == "slots" => AUTOMATIC_SLOTS.into(),
            (Whole(..), Some(..0), _) if self.key == "gpu_layers" => ALL_LAYERS.into(),
            (Whole(low, high), Some(number), _) => number.clamp(low, high).into(),
            (Real(low, high), _, Some(number)) => number.max(low).min(high).into(),
            (Text | File, ..) if text.is_empty() => return Ok(None),
            (Text, ..) => text.into(),
            (File, ..) => dir.join(text).to_str().context("the path is not UTF-8")?.into(),
            (Switch, ..) => is_true(text).into(),
            (ON_OFF_AUTO, Some(-1), _) => "auto".into(),
            (SomeOf(_), ..) => if text.split(',').any(|name| name == "none") { "none" } else { text }.into(),
            _ => self.read(text, dir)?,
        }))
    }

    /// What the setting takes, in a few words.
    pub fn takes(&self) -> String {
        match self.kind {
            Whole(low, high) if self.key == "context" => format!("{low} to {high}, {LARGEST}"),
            Whole(low, high) => format!("{low} to {high}"),
            Real(low, high) => format!("{low:?} to {high:?}"),
            Switch => "true, false".to_owned(),
            Text => "text".to_owned(),
            File => "a path".to_owned(),
            OneOf(choices) | SomeOf(choices) => choices.join(", "),
        }
    }
}

/// The number that `text` starts with, as C++ reads one.
fn leading<T: FromStr>(text: &str) -> Option<T> {
    const LONGEST: usize = 40;
    let text = text.trim_start();
    (1..=text.len().min(LONGEST)).rev().find_map(|end| text.get(..end)?.parse().ok())
}

fn truth(word: &str) -> Option<bool> {
    match word {
        "1" | "true" | "on" | "yes" | "enabled" => Some(true),
        "0" | "false" | "off" | "no" | "disabled" => Some(false),
        _ => None,
    }
}

fn choose(word: &str, choices: &[&'static str]) -> Result<&'static str> {
    choices.iter().copied().find(|choice| *choice == word).ok_or_else(|| {
        let guess = nearest(word, choices.iter().copied()).map(|choice| format!("; did you mean {choice}?"));
        anyhow!("{word:?} is not one of {}{}", choices.join(", "), guess.unwrap_or_default())
    })
}
