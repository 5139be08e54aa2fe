//! Builds that differ only in their page. Each notes the id that it would have had without one.

use super::Page;
use crate::base::files;
use crate::build::store::{Build, Store};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::Path;

const NOTE: &str = "page.json";
const FORMAT: u32 = 1;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shows {
    Page,
    Notice,
    /// Whatever its tree had.
    Own,
}

#[derive(Serialize, Deserialize)]
pub struct Variant {
    pub of: String,
    pub shows: Shows,
}

impl Variant {
    pub fn read(build: &Build) -> Self {
        let plain = |_| Self { of: build.manifest.id.clone(), shows: Shows::Own };
        files::read_record(&build.dir.join(NOTE), FORMAT).unwrap_or_else(plain)
    }
}

pub(in crate::build::compile) fn note(dir: &Path, of: &str, page: &Page) -> Result<()> {
    let shows = if page.is_notice() { Shows::Notice } else { Shows::Page };
    files::write_record(&dir.join(NOTE), FORMAT, &Variant { of: of.to_owned(), shows })
}

/// The newest variant of `id` that shows one of `wanted`.
pub fn find(store: &Store, id: &str, wanted: &[Shows]) -> Option<Build> {
    let fits = |variant: Variant| variant.of == id && wanted.contains(&variant.shows);
    store.list().ok()?.into_iter().find(|build| fits(Variant::read(build)))
}

pub fn exists(store: &Store, id: &str) -> bool {
    find(store, id, &[Shows::Page, Shows::Notice, Shows::Own]).is_some()
}
