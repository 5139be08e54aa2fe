//! How a new release's build takes the place of the one that serves.

use crate::base::hint;
use crate::base::progress::{alarm, say};
use crate::build::store::{Build, Store};

pub fn replace(store: &Store, old: &Build, new: &Build) {
    let (old_id, new_id) = (&old.manifest.id, &new.manifest.id);
    match store.replace(old, new) {
        Ok(()) => say!("{new_id} has replaced {old_id}; `ambient-engine rollback` returns to that one"),
        Err(error) => say!("warning: `launch` may still run {old_id}: {error:#}"),
    }
}

pub fn say_that_old_stays(command: &str, old: &Build, error: &anyhow::Error) {
    let (id, error) = (&old.manifest.id, hint::render(error));
    alarm(&format!("this release's engine cannot be served, so `{command}` goes on with the older {id}\n{error}"));
}
