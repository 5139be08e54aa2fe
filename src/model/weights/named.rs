//! A model that the user names on the hub, rather than pins.

use super::{Source, hub, source};
use crate::base::hint::{Hint, hinted};
use crate::model::gguf::{Gguf, Header};
use crate::model::inspect::Inspection;
use anyhow::{Context, Result, anyhow, ensure};
use std::path::Path;

const SPLIT_HINT: &str =
    "name a model that is one file; or download every part, and give the first to `ambient-engine launch --model`";

pub struct Named<'a> {
    repo: &'a str,
    revision: &'a str,
    file: &'a str,
    /// The file's name without its folders and its extension.
    pub stem: &'a str,
}

impl<'a> Named<'a> {
    /// Refuses what the names alone show to be no use.
    pub fn new(repo: &'a str, revision: &'a str, file: &'a str) -> Result<Self> {
        for text in [repo, revision, file] {
            ensure!(!text.contains(char::is_control), "{text:?} holds a control character");
        }
        source::check_names(repo, revision, file)?;
        let name = file.rsplit('/').next().unwrap_or_default();
        let (stem, _) = name
            .rsplit_once('.')
            .filter(|(_, extension)| extension.eq_ignore_ascii_case("gguf"))
            .with_context(|| format!("{file} is not a GGUF file"))
            .hint("name a file that ends in .gguf; such files are often in a repository whose name ends in -GGUF")?;
        let is_number = |word: &str| word.len() == 5 && word.bytes().all(|digit| digit.is_ascii_digit());
        match stem.rsplit('-').collect::<Vec<_>>()[..] {
            [count, "of", part, ..] if is_number(part) && is_number(count) && count != "00001" => Err(split(file)),
            _ => Ok(Self { repo, revision, file, stem }),
        }
    }

    pub fn look_up(&self) -> Result<Source> {
        hub::look_up(self.repo, self.revision, self.file)
    }

    /// The header of the downloaded file, if it is a whole model.
    pub fn check(&self, path: &Path) -> Result<Header> {
        let gguf = Gguf::open(path).map_err(|error| anyhow!("{error:#}"));
        let gguf = gguf.hint("these are the bytes that the hub has, so name another file")?;
        if gguf.header.number("split.tensors.count").is_some_and(|all| all > gguf.header.tensors.len() as u64) {
            return Err(split(self.file));
        }
        let role = Inspection::of(&gguf).role;
        if !role.is_model() {
            let error = anyhow!("{} is {role}, not a model", path.display());
            return Err(hinted(
                error,
                "name the model itself, and give this path to its `drafter`, `mmproj` or `lora`",
            ));
        }
        Ok(gguf.header)
    }
}

fn split(file: &str) -> anyhow::Error {
    hinted(anyhow!("{file} is one part of a split GGUF, and a profile pins a single file"), SPLIT_HINT)
}
