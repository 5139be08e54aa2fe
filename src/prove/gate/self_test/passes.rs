//! The self-tests that a build has passed, so that it takes each only once.

use super::Standing;
use crate::base::digest::Key;
use crate::base::files;
use crate::prove::gate::arguments;
use crate::setup::Setup;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

const FILE: &str = "self-tests.json";
const FORMAT: u32 = 1;
const REMEMBERED: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Passes {
    /// The digest of each test's conditions, the latest first.
    passes: Vec<(String, Standing)>,
}

impl Passes {
    pub fn recall(setup: &Setup) -> Option<Standing> {
        let conditions = conditions(setup);
        Self::read(setup).passes.into_iter().find(|pass| pass.0 == conditions).map(|pass| pass.1)
    }

    /// A read-only store costs only the test at each start.
    pub fn remember(setup: &Setup, standing: &Standing) {
        let (latest, earlier) = ((conditions(setup), standing.clone()), Self::read(setup).passes);
        let others = earlier.into_iter().filter(|pass| pass.0 != latest.0);
        let passes = [latest.clone()].into_iter().chain(others).take(REMEMBERED).collect();
        path(setup).and_then(|path| files::write_record(&path, FORMAT, &Self { passes }).ok());
    }

    fn read(setup: &Setup) -> Self {
        path(setup).and_then(|path| files::read_record(&path, FORMAT).ok()).unwrap_or_default()
    }
}

fn path(setup: &Setup) -> Option<PathBuf> {
    Some(setup.build()?.dir.join(FILE))
}

/// The card, the files, and the settings that choose the kernels.
fn conditions(setup: &Setup) -> String {
    let Setup { profile, models, .. } = setup;
    let mut key = Key::default();
    key.add(setup.card().or_else(|| setup.device_and_driver()).unwrap_or_default())
        .add(models.speculation.as_deref().unwrap_or_default());
    key.add(profile.variable("AMBIENT_DISABLE").unwrap_or_default());
    for (_, value) in arguments::keyed(profile) {
        key.add(value);
    }
    for model in [&models.target].into_iter().chain(&models.drafter) {
        for path in [&model.path].into_iter().chain(model.inspection().into_iter().flat_map(|it| &it.later_parts)) {
            let modified = path.metadata().and_then(|file| file.modified()).ok();
            key.add(format!("{} {} {modified:?}", model.name, model.bytes()));
        }
    }
    key.short()
}
