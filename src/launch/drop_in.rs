//! `ambient-llama-server`: llama-server's arguments in, the active build with our defaults out.

use super::command::Invocation;
use super::request::Request;
use super::setup::Setup;
use crate::finding::Severity;
use crate::home::Home;
use crate::profile::{self, settings};
use crate::store::Store;
use anyhow::{Context, Result};
use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::process::Command;

const PROFILE_VARIABLE: &str = "AMBIENT_ENGINE_PROFILE";
/// With one of these there is no local model to choose defaults for.
const UNTOUCHED: [&str; 18] = [
    "-h",
    "--help",
    "--usage",
    "--version",
    "--list-devices",
    "--completion-bash",
    "-cl",
    "--cache-list",
    "-hf",
    "-hfr",
    "--hf-repo",
    "-mu",
    "--model-url",
    "-dr",
    "--docker-repo",
    "--models-dir",
    "--models-preset",
    "--license",
];

/// Becomes the server, keeping this process's id; it returns only on failure.
pub fn exec(home: &Home, arguments: Vec<String>) -> Result<Infallible> {
    let server = Store::new(home).require_active()?.build.server();
    let mut flags = arguments.iter().filter_map(|argument| settings::as_flag(argument));
    let mut command = Command::new(&server);
    if flags.any(|flag| UNTOUCHED.contains(&flag.as_str())) {
        command.args(arguments);
    } else {
        let profile = std::env::var(PROFILE_VARIABLE).ok().filter(|name| !name.is_empty());
        let request = Request { arguments, ..Request::new(profile.as_deref().unwrap_or(profile::DEFAULT)) };
        let mut setup = Setup::resolve(home, &request.with("server", server.display()))?;
        // A command line that llama-server accepts must keep working, so only bad files stop it.
        setup.violations = setup.violations.all_as(Severity::Warning);
        setup.require_sound()?;
        if setup.overridden.has("model") && !setup.overridden.has("alias") {
            setup.profile.alias = None;
        }
        command = Invocation::new(&setup)?.with_keys(&setup.profile.api_keys()?).command();
    }
    Err(command.exec()).with_context(|| format!("starting {}", server.display()))
}
