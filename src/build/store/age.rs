//! Whether a build's engine is this release's, and whether `up` may replace it.

use super::Build;
use crate::base::files;
use crate::build::patch::Series;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

const HOLD: &str = "hold.json";
const HOLD_FORMAT: u32 = 1;

/// The digests of this release's engine, without and with the formats.
static RELEASED: LazyLock<[String; 2]> = LazyLock::new(|| {
    [false, true].map(|formats| Series::load(None, formats).expect("the built-in patches parse").digest().to_owned())
});

pub fn is_released(digest: &str) -> bool {
    RELEASED.iter().any(|released| released == digest)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Age {
    /// It has this release's engine, the user's own, or none.
    Current,
    /// It has an older release's engine on that release's tree.
    Replaceable,
    /// As `Replaceable`, but it was preferred to this release's engine.
    Held,
    /// It has an older release's engine on a tree that the user chose.
    OwnTree,
    /// Its engine is not this release's, and nothing says whose it is.
    Unknown,
}

/// The engine that a build was preferred to. The next release's is offered afresh.
#[derive(Serialize, Deserialize)]
struct Hold {
    against: String,
}

impl Build {
    pub fn age(&self) -> Age {
        if self.manifest.engine.as_deref().is_none_or(is_released) {
            return Age::Current;
        }
        let hold = files::read_record::<Hold>(&self.dir.join(HOLD), HOLD_FORMAT);
        match &self.manifest.provenance {
            None => Age::Unknown,
            Some(provenance) if provenance.own_engine => Age::Current,
            Some(provenance) if provenance.own_tree => Age::OwnTree,
            Some(_) if hold.is_ok_and(|hold| is_released(&hold.against)) => Age::Held,
            Some(_) => Age::Replaceable,
        }
    }

    /// What is so and the remedy, if the build carries an older release's engine.
    pub fn outdated(&self) -> Option<(String, String)> {
        const OLDER: &str = "has the engine of an older release of ambient-engine";
        const BY_HAND: &str = "`ambient-engine build` makes this release's, and `ambient-engine gate` promotes it";
        const BY_UP: &str = "`ambient-engine up` builds this release's, as `build --upgrade` does beside a service";
        let (further, remedy) = match self.age() {
            Age::Current => return None,
            Age::Replaceable => ("", BY_UP),
            Age::Held => (", and `up` keeps it because it was returned to", BY_HAND),
            Age::OwnTree => (", and `up` keeps it because its tree is your own choice", BY_HAND),
            Age::Unknown => (", or one from --patches, so `up` keeps it", BY_HAND),
        };
        Some((format!("build {} {OLDER}{further}", self.manifest.id), remedy.to_owned()))
    }

    /// Keeps `up` from replacing the build until ambient-engine is upgraded again.
    pub(super) fn hold(&self) -> Result<()> {
        if self.age() != Age::Replaceable {
            return Ok(());
        }
        files::write_record(&self.dir.join(HOLD), HOLD_FORMAT, &Hold { against: RELEASED[1].clone() })
    }
}
