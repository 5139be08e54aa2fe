//! A build that was made beside a running server, and that the next launch is to try in the active one's place.

use super::{Age, Build, Store};
use crate::base::files;
use anyhow::Result;
use serde::{Deserialize, Serialize};

const SUCCESSOR: &str = "successor.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Successor {
    id: String,
}

impl Build {
    pub fn name_successor(&self, new: &Build) -> Result<()> {
        files::write_record(&self.dir.join(SUCCESSOR), FORMAT, &Successor { id: new.manifest.id.clone() })
    }

    pub fn forget_successor(&self) -> Result<()> {
        files::remove_file(&self.dir.join(SUCCESSOR))
    }
}

impl Store {
    /// `None` also once `old` has been replaced and returned to, or a still later release has been installed.
    pub fn successor_of(&self, old: &Build) -> Option<Build> {
        let named = files::read_record::<Successor>(&old.dir.join(SUCCESSOR), FORMAT).ok()?;
        let new = self.get(&named.id).filter(|new| new.age() == Age::Current && !new.has_failed())?;
        (old.age() == Age::Replaceable).then_some(new)
    }
}
