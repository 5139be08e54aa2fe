//! The llama-server binary, and what it can do.

use super::placement::Pin;
use super::profile::Profile;
use crate::base::files;
use crate::base::finding::Findings;
use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::build::backend::Backend;
use crate::build::store::{Build, Store};
use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use wait_timeout::ChildExt;

const FLAGS_FILE: &str = "server-flags.json";
const FLAGS_FORMAT: u32 = 1;
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 1 << 20;
/// Only a server with the engine has this flag.
pub const ENGINE_FLAG: &str = "--ctx-checkpoints-device";
/// It came some weeks after DFlash2, and every tree that we build has both or neither.
const SAMPLED_DRAFTS_FLAG: &str = "--spec-draft-sampling";
/// Only the PrismML fork has this one.
const FORK_FLAG: &str = "--kv-mean-center";

#[derive(Default)]
pub struct Server {
    pub path: PathBuf,
    /// `None` for a binary from elsewhere.
    pub build: Option<Build>,
    /// `None` if the binary is missing, or its help is not llama-server's.
    pub flags: Option<BTreeSet<String>>,
    pub has_engine: bool,
    variables: BTreeMap<String, String>,
    /// Keeps `prune` from the build, between a supervised server's lives too.
    _use: Option<File>,
}

#[derive(Serialize, Deserialize)]
struct KnownFlags {
    flags: BTreeSet<String>,
}

impl Server {
    /// The profile's binary, or else the active build's.
    pub fn find(home: &Home, profile: &Profile, missing: &mut Findings) -> Self {
        let (path, has_engine) = (profile.server.clone().unwrap_or("llama-server".into()), profile.server.is_none());
        let mut server = Self { path, has_engine, variables: profile.env.clone(), ..Self::default() };
        if let Err(error) = server.identify(home, profile) {
            missing.record(&error);
        }
        server
    }

    /// Its flags stay unknown if it does not run here.
    pub fn of(build: &Build) -> Self {
        let server = Self { path: build.server(), build: Some(build.clone()), ..Self::default() };
        Self { flags: server.list_flags().ok(), has_engine: build.manifest.engine.is_some(), ..server }
    }

    fn identify(&mut self, home: &Home, profile: &Profile) -> Result<()> {
        if profile.server.is_none() {
            let build = Store::new(home).require_active()?.build;
            self.path = build.server();
            self.build = Some(build);
        } else if !self.path.is_file() {
            let hint = "correct `server` (LLAMA_BIN), or remove it to run the active build";
            return Err(hinted(anyhow!("the server {} is not a file", self.path.display()), hint));
        } else if let Some(dir) = self.path.ancestors().nth(2) {
            self.build = Build::open(dir).ok().filter(|build| build.server() == self.path);
            self.build.as_ref().map(Build::check_cpu).transpose()?;
        }
        self._use = self.build.as_ref().and_then(Build::keep);
        self.flags = Some(self.list_flags()?).filter(|flags| flags.contains("--ctx-size"));
        self.has_engine = match &self.build {
            Some(build) => build.manifest.engine.is_some(),
            None => self.is_known_to_have(ENGINE_FLAG),
        };
        Ok(())
    }

    /// A build never changes, so its flags are kept: loading the CUDA libraries just to ask is slow.
    fn list_flags(&self) -> Result<BTreeSet<String>> {
        let kept = self.build.as_ref().map(|build| build.dir.join(FLAGS_FILE));
        if let Some(Ok(KnownFlags { flags })) = kept.as_ref().map(|path| files::read_record(path, FLAGS_FORMAT)) {
            return Ok(flags);
        }
        let known =
            KnownFlags { flags: flags_in_help(&self.ask("--help", Some(("CUDA_VISIBLE_DEVICES", String::new())))?) };
        if let Some(path) = kept {
            // A read-only store costs only the asking.
            files::write_record(&path, FLAGS_FORMAT, &known).ok();
        }
        Ok(known.flags)
    }

    pub fn backend(&self) -> Option<Backend> {
        self.build.as_ref().map(|build| build.manifest.backend)
    }

    pub fn is_known_to_have(&self, flag: &str) -> bool {
        self.flags.as_ref().is_some_and(|flags| flags.contains(flag))
    }

    pub fn is_known_to_lack(&self, flag: &str) -> bool {
        self.flags.as_ref().is_some_and(|flags| !flags.contains(flag))
    }

    /// Whether it reads the ternary types and applies the rotation; `None` if there is no telling.
    pub fn reads_ternary(&self) -> Option<bool> {
        match &self.build {
            Some(build) => Some(build.manifest.reads_ternary()),
            None => (self.has_engine || self.is_known_to_have(FORK_FLAG)).then_some(true),
        }
    }

    /// False only where that is certain. Someone else's server says for itself what it cannot load.
    pub fn may_load_dflash2(&self) -> bool {
        !(self.build.is_some() && self.is_known_to_lack(SAMPLED_DRAFTS_FLAG))
    }

    /// Whether the server itself can reach a GPU, as opposed to the driver seeing one.
    pub fn require_device(&self, pin: Option<Pin>) -> Result<()> {
        let answer = self.ask("--list-devices", pin)?;
        if answer.lines().any(|line| line.contains("MiB free)")) {
            return Ok(());
        }
        let reason = answer.lines().find(|line| line.contains("failed")).unwrap_or("it lists no device");
        Err(anyhow!("{} would fall back to the CPU: {}", self.path.display(), reason.trim()))
            .hint("run `ambient-engine doctor`; to run on the CPU on purpose, set gpu_layers = 0")
    }

    /// Both output streams of a run with one flag.
    fn ask(&self, flag: &str, pin: Option<Pin>) -> Result<String> {
        let mut output = tempfile::tempfile()?;
        let mut command = Command::new(&self.path);
        command.arg(flag).envs(&self.variables).envs(pin);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        let mut child = command.spawn().with_context(|| format!("running {}", self.path.display()))?;
        if child.wait_timeout(ANSWER_WITHIN)?.is_none() {
            child.kill()?;
        }
        let status = child.wait()?;
        let mut answer = Vec::new();
        output.rewind()?;
        output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer)?;
        let answer = String::from_utf8_lossy(&answer).into_owned();
        if status.success() {
            return Ok(answer);
        }
        let last_line = answer.lines().next_back().unwrap_or("no output");
        Err(anyhow!("`{} {flag}` failed ({status}): {last_line}", self.path.display()))
            .hint("run `ambient-engine doctor`")
    }
}

/// llama-server starts a line with each option's spellings, separated by commas.
fn flags_in_help(help: &str) -> BTreeSet<String> {
    let option_lines = help.lines().filter(|line| line.starts_with('-') && !line.starts_with("---"));
    let spellings = option_lines.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
    spellings.map(|word| word.trim_end_matches(',').to_owned()).collect()
}
