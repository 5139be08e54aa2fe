//! The local profile that is saved for a model fetched by name.

use super::{Layer, built_in, read_text};
use crate::base::files;
use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::model::gguf::Header;
use crate::model::weights::Source;
use anyhow::{Context, Result, anyhow};
use std::io::Write;
use std::path::PathBuf;
use toml::{Table, Value};

const LONGEST_NAME: usize = 100;
const ANOTHER_NAME: &str = "choose another with --name";

pub struct Pinned {
    pub name: String,
    pub path: PathBuf,
}

impl Pinned {
    /// Without a `name`, one is made from `file_stem`.
    pub fn new(home: &Home, name: Option<&str>, file_stem: &str) -> Result<Self> {
        let name = name.map_or_else(|| name_after(file_stem), str::to_owned);
        if !name.starts_with(char::is_alphanumeric) || !name.chars().all(suits_a_name) || name.len() > LONGEST_NAME {
            let rule = format!("--name takes up to {LONGEST_NAME} bytes: a letter or a digit, then also . - and _");
            return Err(hinted(anyhow!("{name:?} cannot name a profile"), rule));
        }
        if built_in(&name).is_some() {
            return Err(hinted(anyhow!("the name {name} is taken by a built-in profile"), ANOTHER_NAME));
        }
        Ok(Self { path: home.profile(&name), name })
    }

    /// Whether the profile is there and pins these bytes already. Any other profile of that name is an error.
    pub fn holds(&self, source: &Source) -> Result<bool> {
        if self.path.symlink_metadata().is_err() {
            return Ok(false);
        }
        let saved = read_text(&self.path).and_then(|text| super::parse(&text, &self.path));
        let saved = saved.and_then(|layer| layer.over_defaults()?.settle()).ok();
        if saved.and_then(|profile| profile.weights.target).is_some_and(|target| target.digest() == source.digest()) {
            return Ok(true);
        }
        let error = anyhow!("the name {} is taken by a profile that does not pin these bytes", self.name);
        Err(hinted(error, format!("{ANOTHER_NAME}, or delete {}", self.path.display())))
    }

    /// A profile with a target of its own inherits neither the default's alias nor its drafter.
    pub fn save(&self, source: &Source, model: &Header) -> Result<()> {
        let target = Table::from_iter([("target".to_owned(), Value::try_from(source)?)]);
        let mut keys = Table::from_iter([("weights".to_owned(), Value::from(target))]);
        let usual = super::load(super::DEFAULT)?.context_total();
        if let Some(trained) = model.dimension("context_length").filter(|trained| (1..usual).contains(trained)) {
            keys.insert("context".to_owned(), trained.cast_signed().into());
        }
        let text = format!("# Written by `ambient-engine fetch-weights`.\n{}", Layer(keys).to_toml()?);
        let write = || {
            let mut scratch = tempfile::NamedTempFile::new_in(files::create_parent(&self.path)?)?;
            scratch.write_all(text.as_bytes())?;
            // Another run may have taken the name during the download.
            match scratch.persist_noclobber(&self.path) {
                Err(failure) if !self.holds(source)? => Err(failure.error.into()),
                _ => anyhow::Ok(()),
            }
        };
        write().with_context(|| format!("writing {}", self.path.display())).hint("the download is kept")
    }
}

fn suits_a_name(letter: char) -> bool {
    letter.is_alphanumeric() || ".-_".contains(letter)
}

fn name_after(file_stem: &str) -> String {
    let lower = file_stem.to_lowercase();
    let words: Vec<_> = lower.split(|letter| !suits_a_name(letter)).filter(|word| !word.is_empty()).collect();
    words.join("-").trim_matches(|letter: char| !letter.is_alphanumeric()).to_owned()
}
