//! The llama-server command. Each flag is explained in `launch/README.md`.

use super::forecast::{self, DRAFT_PLACING};
use super::server::ENGINE_FLAG;
use super::setup::Setup;
use crate::hint::Hint;
use crate::profile::settings::{self, SETTINGS, Setting, without};
use crate::store::Backend;
use anyhow::{Context, Result, anyhow};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::Command;

/// The launcher could not reach a server that was given one of these.
const UNWATCHABLE: [&str; 3] = ["--api-prefix", "--ssl-key-file", "--ssl-cert-file"];
/// The file is mapped, so a tensor that is left there and never read costs nothing.
const HEAD_ON_THE_HOST: &str = r"^output\.weight$=CPU";

pub struct Invocation {
    program: PathBuf,
    pub(super) arguments: Vec<String>,
    variables: BTreeMap<String, String>,
    keys: Option<String>,
}

impl Invocation {
    pub fn new(setup: &Setup) -> Result<Self> {
        let Setup { profile, models, server, .. } = setup;
        let theirs = without(&[&profile.args[..], &setup.arguments].concat(), "api_key");
        let mut ours = Defaults { setup, theirs: &theirs, arguments: Vec::new() };

        ours.set("model", models.target.path.display());
        ours.set("alias", profile.model_id());
        ours.set("host", &profile.host);
        ours.set("port", profile.port);
        ours.maybe("api_key_file", profile.api_key_file.as_ref().map(|path| path.display()));
        ours.set("slots", profile.slots);
        ours.set("total_context", profile.context_total());
        ours.set("batch", profile.batch);
        ours.set("ubatch", profile.ubatch);
        ours.set("gpu_layers", profile.gpu_layers);
        ours.set("flash_attention", &profile.flash_attention);
        ours.set("cache_type_k", &profile.cache_type_k);
        ours.set("cache_type_v", &profile.cache_type_v);
        ours.set("checkpoints", profile.checkpoints);
        if server.is_known_to_have(ENGINE_FLAG) {
            ours.set("device_checkpoints", profile.device_checkpoints);
        }
        ours.maybe("cache_ram_mib", profile.cache_ram_mib);
        if let Some(speculation) = &models.speculation {
            ours.set("speculation", speculation);
            ours.maybe("drafter", models.drafter.as_ref().map(|drafter| drafter.path.display()));
            ours.set("draft_max", profile.draft_max);
            ours.maybe("draft_min", profile.draft_min);
            ours.maybe("draft_min_probability", profile.draft_min_probability);
            if server.is_known_to_have("--spec-draft-vocab") {
                ours.set("draft_vocabulary", profile.draft_vocabulary);
            }
            if server.is_known_to_have("--spec-draft-copy") {
                ours.set("draft_copy", profile.copied_drafts());
            }
            if forecast::leaves_draft_head_on_host(setup) {
                ours.unless(&[DRAFT_PLACING[0], HEAD_ON_THE_HOST], &[], None);
            }
        }
        ours.maybe("mmproj", models.projector.as_ref().map(|projector| projector.path.display()));
        if let Some(adapter) = &models.adapter {
            let [flag, value] = lora(&adapter.path.to_string_lossy(), profile.lora_scale)?;
            ours.unless(&[&flag, &value], &["--lora", "--lora-scaled"], None);
        }
        ours.set("reasoning", &profile.reasoning);
        ours.set("reasoning_budget", profile.reasoning_budget);
        ours.set("max_tokens", profile.max_tokens);
        ours.maybe("temperature", profile.temperature);
        ours.maybe("top_p", profile.top_p);
        ours.maybe("top_k", profile.top_k);
        ours.maybe("min_p", profile.min_p);
        ours.maybe("presence_penalty", profile.presence_penalty);
        ours.maybe("verbosity", profile.verbosity);
        if profile.metrics {
            ours.unless(&["--metrics"], &[], None);
        }
        ours.unless(&["--jinja"], &["--no-jinja"], Some("JINJA"));
        ours.unless(&["--cache-prompt"], &["--no-cache-prompt"], Some("CACHE_PROMPT"));
        ours.unless(&["--no-context-shift"], &["--context-shift"], Some("CONTEXT_SHIFT"));
        if !server.is_known_to_lack("--no-cache-idle-slots") {
            ours.unless(&["--no-cache-idle-slots"], &["--cache-idle-slots"], Some("CACHE_IDLE_SLOTS"));
        }
        if !server.is_known_to_lack("--fit") {
            ours.unless(&["--fit", "off"], &["-fit"], Some("FIT"));
        }
        if server.is_known_to_have("--no-repack") && forecast::must_not_repack(setup) {
            ours.unless(&["--no-repack"], &["-nr", "--repack"], Some("REPACK"));
        }
        if server.backend() == Some(Backend::Cuda) && profile.gpu_layers > 0 && !setup.places_itself() {
            ours.unless(&["--device", "CUDA0"], &[], None);
        }

        let arguments = [ours.arguments, theirs].concat();
        Ok(Self { program: server.path.clone(), arguments, variables: profile.env.clone(), keys: None })
    }

    pub(super) fn require_watchable(&self) -> Result<()> {
        let mut flags = self.arguments.iter().filter_map(|argument| settings::as_flag(argument));
        match flags.find(|flag| UNWATCHABLE.contains(&flag.as_str())) {
            Some(flag) => {
                Err(anyhow!("launch cannot watch a server with {flag}")).hint("use a proxy, or ambient-llama-server")
            }
            None => Ok(()),
        }
    }

    pub(super) fn on_card(mut self, uuid: Option<&str>) -> Self {
        self.variables.extend(uuid.map(|uuid| ("CUDA_VISIBLE_DEVICES".to_owned(), uuid.to_owned())));
        self
    }

    /// Hands over the keys as we read them; llama-server would take a key file's CR or BOM for part of a key.
    pub(super) fn with_keys(mut self, keys: &[String]) -> Self {
        self.arguments = without(&self.arguments, "api_key_file");
        self.keys = (!keys.is_empty()).then(|| keys.iter().map(|key| list_item(key)).collect::<Vec<_>>().join(","));
        self
    }

    /// The command as words. It holds no key.
    pub fn words(&self) -> Vec<String> {
        let mut words: Vec<_> = self.variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        if !words.is_empty() {
            words.insert(0, "env".to_owned());
        }
        words.push(self.program.to_string_lossy().into_owned());
        words.extend_from_slice(&self.arguments);
        words
    }

    pub fn shell_line(&self) -> Result<String> {
        shlex::try_join(self.words().iter().map(String::as_str)).context("an argument holds a NUL")
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        // These were read into the profile, and are now among the arguments.
        for name in SETTINGS.iter().filter_map(Setting::server_variable) {
            command.env_remove(name);
        }
        command.args(&self.arguments).envs(&self.variables).envs(self.keys.iter().map(|keys| ("LLAMA_API_KEY", keys)));
        command
    }
}

/// Our arguments, each added only where the user gave none of that meaning.
struct Defaults<'a> {
    setup: &'a Setup,
    theirs: &'a [String],
    arguments: Vec<String>,
}

impl Defaults<'_> {
    fn set(&mut self, key: &str, value: impl Display) {
        let flags = settings::by_key(key).expect("the key is in the table").flags;
        self.unless(&[flags[0], &value.to_string()], flags, None);
    }

    fn maybe(&mut self, key: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    /// Adds `words` unless the user gave the first of them, one of `rivals`, or `LLAMA_ARG_<variable>`.
    fn unless(&mut self, words: &[&str], rivals: &[&str], variable: Option<&str>) {
        let mut given = self.theirs.iter().filter_map(|argument| settings::as_flag(argument));
        let is_argument = given.any(|flag| flag == words[0] || rivals.contains(&flag.as_str()));
        let is_variable =
            variable.is_some_and(|name| self.setup.profile.variable(&format!("LLAMA_ARG_{name}")).is_some());
        if !is_argument && !is_variable {
            self.arguments.extend(words.iter().map(|&word| word.to_owned()));
        }
    }
}

fn lora(path: &str, scale: f64) -> Result<[String; 2]> {
    if !path.contains(':') {
        Ok(["--lora-scaled".to_owned(), list_item(&format!("{path}:{scale}"))])
    } else if scale == 1.0 {
        Ok(["--lora".to_owned(), list_item(path)])
    } else {
        Err(anyhow!("llama-server cannot scale an adapter whose path has a colon")).hint(format!("rename {path}"))
    }
}

/// One item of llama-server's comma-separated lists.
fn list_item(text: &str) -> String {
    if text.contains([',', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.to_owned() }
}
