//! Which of the engine's fast paths are off, by its own report.

use super::arguments;
use super::check::{Check, Outcome};
use crate::bench::Identity;
use crate::engine::{self, State};
use crate::inspect::Inspection;
use crate::judge::Endpoint;
use crate::launch::Prepared;
use crate::profile::Layer;
use crate::store::Backend;

pub const NAME: &str = "fast paths";
/// Only the model and the profile can turn these off, while others also depend on the host.
const KERNELS: [&str; 4] = ["matvec", "gemm", "state", "attention"];

/// `server` is `None` for an endpoint whose profile is not known, which may then explain anything.
pub fn check(endpoint: &Endpoint, server: Option<&Prepared>) -> Check {
    let features = match endpoint.report() {
        Ok(Some(report)) => report.features,
        Ok(None) => return Check::skipped(NAME, "the server has no engine that reports them"),
        Err(error) => return Check::skipped(NAME, format!("{error:#}")),
    };
    let losses = engine::losses(&features).join(". Also, ");
    if losses.is_empty() {
        let on = features.iter().filter(|feature| feature.state == State::On).count();
        return Check::new(NAME, Outcome::Pass, format!("{on} are on, and none that this model could use is off"));
    }
    let lacks_kernel = features.iter().any(|it| it.state == State::Off && KERNELS.contains(&&*it.name));
    match lacks_kernel && server.is_some_and(is_plain) {
        true => Check::new(NAME, Outcome::Fail, format!("{losses}. Nothing in the profile explains that")),
        false => Check::new(NAME, Outcome::Warn, losses),
    }
}

/// Whether it runs a model that the kernels were written for, with none of the settings that can stand in their way.
fn is_plain(server: &Prepared) -> bool {
    let (profile, target) = (&server.setup.profile, &server.setup.models.target);
    let Ok(default) = Layer::defaults().and_then(|layer| layer.settle()) else { return false };
    let repository = profile.weights.target.as_ref().filter(|_| profile.model.is_none()).map(|source| &source.repo);
    let is_known =
        repository.is_some_and(|name| name.starts_with("prism-ml/Ternary-Bonsai-2-")) || Identity::of(server).synthetic;
    let is_folded = |it: &Inspection| it.rotation.is_some() && matches!(&*it.format, "PTQ1_0" | "PQ2_0");
    let is_ours = |words: &Vec<String>| words == &["--device", "CUDA0"];
    let mut variables = profile.env.keys().cloned().chain(std::env::vars_os().filter_map(|it| it.0.into_string().ok()));
    is_known
        && target.inspection().is_some_and(is_folded)
        && arguments::keyed(profile) == arguments::keyed(&default)
        && arguments::further(&server.setup).is_ok_and(|flags| flags.iter().all(is_ours))
        && profile.variable("AMBIENT_DISABLE").is_none_or(|list| list.is_empty())
        && !variables.any(|name| name.starts_with("LLAMA_ARG_"))
        && server.build().is_some_and(|build| build.manifest.backend != Backend::Vulkan)
}
