//! Which of the engine's fast paths are off, by its own report.

use super::check::{Check, Outcome};
use crate::prove::workload::Endpoint;
use crate::setup::Setup;
use crate::setup::features::{self, State};

pub const NAME: &str = "fast paths";
/// Only the model and the profile can turn these off, while others also depend on the host.
const KERNELS: [&str; 4] = ["matvec", "gemm", "state", "attention"];

/// `setup` is `None` for an endpoint whose profile is not known, which may then explain anything.
pub fn check(endpoint: &Endpoint, setup: Option<&Setup>) -> Check {
    let features = match endpoint.report() {
        Ok(Some(report)) => report.features,
        Ok(None) => return Check::skipped(NAME, "the server has no engine that reports them"),
        Err(error) => return Check::skipped(NAME, format!("{error:#}")),
    };
    let losses = features::losses(&features).join(". Also, ");
    if losses.is_empty() {
        let on = features.iter().filter(|feature| feature.state == State::On).count();
        return Check::new(NAME, Outcome::Pass, format!("{on} are on, and none that this model could use is off"));
    }
    // The forecast does not follow single tensors to other devices.
    let foreseen = setup.filter(|setup| !setup.passed().has(&["--override-tensor"])).map(|it| &it.forecast);
    let is_unexplained = |name| foreseen.is_some_and(|forecast| forecast.is_on(name));
    match features.iter().any(|it| it.state == State::Off && KERNELS.contains(&&*it.name) && is_unexplained(&it.name)) {
        true => Check::new(NAME, Outcome::Fail, format!("{losses}. Nothing in the profile explains that")),
        false => Check::new(NAME, Outcome::Warn, losses),
    }
}
