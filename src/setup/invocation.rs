//! The llama-server command: our defaults, then the user's arguments.

use super::placement::Pin;
use super::profile::settings::{SETTINGS, Setting};
use super::profile::{Purpose, list, syntax};
use super::{Setup, defaults};
use crate::base::hint::Hint;
use anyhow::{Result, anyhow};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The launcher could not reach a server that was given one of these.
const UNWATCHABLE: [&str; 3] = ["--api-prefix", "--ssl-key-file", "--ssl-cert-file"];

pub struct Invocation {
    program: PathBuf,
    pub arguments: Vec<String>,
    variables: BTreeMap<String, String>,
    pub keys: Vec<String>,
}

impl Invocation {
    pub fn new(setup: &Setup) -> Result<Self> {
        let Setup { profile, server, .. } = setup;
        let theirs = syntax::without(&[&profile.args[..], &setup.arguments].concat(), &["--api-key"]);
        let arguments = match setup.passed().purpose() {
            // A preset among their arguments would move the port.
            Purpose::OwnModels => [theirs, defaults::of_address(setup)],
            _ => [defaults::of(setup)?, theirs],
        };
        let arguments = arguments.concat();
        Ok(Self { program: server.path.clone(), arguments, variables: profile.server_variables(), keys: Vec::new() })
    }

    /// For a server that is to run, held to its GPU by `pin`.
    /// It gets the keys as we read them; llama-server would take a key file's CR or BOM for part of a key.
    pub fn for_running(setup: &Setup, pin: Option<Pin>) -> Result<Self> {
        let mut invocation = Self::new(setup)?;
        invocation.variables.extend(pin.map(|(name, value)| (name.to_owned(), value)));
        let arguments = syntax::without(&invocation.arguments, &["--api-key-file"]);
        Ok(Self { arguments, keys: setup.api_keys()?, ..invocation })
    }

    /// The command as words. It holds no key.
    pub fn words(&self) -> Vec<String> {
        let env = (!self.variables.is_empty()).then(|| "env".to_owned());
        let variables = self.variables.iter().map(|(name, value)| format!("{name}={value}"));
        let program = self.program.to_string_lossy().into_owned();
        env.into_iter().chain(variables).chain([program]).chain(self.arguments.clone()).collect()
    }

    pub fn command(&self) -> Command {
        let mut command = bare_command(&self.program);
        // These were read into the profile, and are now among the arguments.
        for name in SETTINGS.iter().filter_map(Setting::server_variable) {
            command.env_remove(name);
        }
        let keys = (!self.keys.is_empty()).then(|| ("LLAMA_API_KEY", list::of(&self.keys)));
        command.args(&self.arguments).envs(&self.variables).envs(keys);
        command
    }
}

/// A server's command, before any argument.
pub fn bare_command(server: &Path) -> Command {
    let mut command = Command::new(server);
    // Desktops set this to save power during video, and it lets the card's clocks fall under CUDA.
    command.env_remove("CUDA_DISABLE_PERF_BOOST");
    command
}

pub fn require_watchable(setup: &Setup) -> Result<()> {
    let passed = setup.passed();
    let obstacle = match UNWATCHABLE.into_iter().find(|flag| passed.value(flag).is_some_and(|it| !it.is_empty())) {
        Some(flag) => flag,
        None if setup.profile.host.ends_with(".sock") => "a Unix socket",
        None if passed.value("--port").as_deref() == Some("0") => "a port of its own choosing",
        None => return Ok(()),
    };
    Err(anyhow!("launch cannot watch a server with {obstacle}")).hint("use a proxy, or ambient-llama-server")
}
