//! A model that the user names on the hub, rather than pins.

use super::source::{self, Part};
use super::{Source, hub};
use crate::base::hint::{Hint, hinted};
use crate::model::gguf::{Gguf, Header, SplitName};
use crate::model::inspect::Inspection;
use anyhow::{Context, Result, anyhow, ensure};
use std::path::Path;

pub struct Named<'a> {
    repo: &'a str,
    revision: &'a str,
    file: &'a str,
    /// The file's name without its folders, its extension and the numbers of a part.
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
        Ok(Self { repo, revision, file, stem: SplitName::of(name).map_or(stem, |split| split.stem) })
    }

    /// Any part of a split model stands for all, which are pinned at one commit.
    pub fn look_up(&self) -> Result<Source> {
        let Some(split) = SplitName::of(self.file) else { return hub::look_up(self.repo, self.revision, self.file) };
        let mut first = hub::look_up(self.repo, self.revision, &split.part(1))?;
        for number in 2..=split.count {
            let Source { size, sha256, .. } = hub::look_up(self.repo, &first.revision, &split.part(number))?;
            first.later_parts.push(Part { size, sha256 });
        }
        Ok(first)
    }

    /// The header of the downloaded file, if it is a whole model.
    pub fn check(&self, path: &Path) -> Result<Header> {
        let gguf = Gguf::open(path).map_err(|error| anyhow!("{error:#}"));
        let gguf = gguf.hint("these are the bytes that the hub has, so name another file")?;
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
