//! Which builds are tried, and which stock builds they are held against.

use crate::build::backend::Backend;
use crate::build::store::{Build, Manifest, Store};
use anyhow::Result;
use std::collections::BTreeSet;

/// The newest engine build of each tree and backend, then the promoted one.
/// CPU builds and stock builds count only where there is nothing better.
pub fn usual(store: &Store) -> Result<Vec<Build>> {
    let builds: Vec<_> = store.list()?.into_iter().filter(|build| !build.is_on_trial()).collect();
    let kind = |build: &Build| (build.manifest.backend == Backend::Cpu, build.manifest.engine.is_none());
    let (best, mut seen) = (builds.iter().map(kind).min(), BTreeSet::new());
    let newest = builds.into_iter().filter(|build| Some(kind(build)) == best);
    let newest = newest.filter(|build| seen.insert((build.manifest.upstream.clone(), build.manifest.backend)));
    Ok(distinct(newest.chain(store.promoted_id().and_then(|id| store.get(&id)))))
}

pub fn distinct(builds: impl IntoIterator<Item = Build>) -> Vec<Build> {
    let mut seen = BTreeSet::new();
    builds.into_iter().filter(|build| seen.insert(build.manifest.id.clone())).collect()
}

/// PrismML's own code defines what the weights mean.
pub fn stock_prism(store: &Store, backend: Backend) -> Result<Option<Build>> {
    stock(store, |stock| stock.upstream == "prism" && stock.backend == backend)
}

/// The stock build that differs from `ours` by the engine alone.
pub fn twin(store: &Store, ours: &Manifest) -> Result<Option<Build>> {
    let but_for_engine =
        |it: &Manifest| Manifest { id: String::new(), created: 0, engine: None, provenance: None, ..it.clone() };
    stock(store, |stock| ours.engine.is_some() && but_for_engine(stock) == but_for_engine(ours))
}

fn stock(store: &Store, suits: impl Fn(&Manifest) -> bool) -> Result<Option<Build>> {
    Ok(store.list()?.into_iter().find(|build| build.manifest.engine.is_none() && suits(&build.manifest)))
}
