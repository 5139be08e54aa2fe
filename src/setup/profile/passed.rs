//! What the user said to llama-server in its own terms.

use super::syntax::{self, Argument};
use super::{Profile, settings};

/// The profile's `args` and what followed `--`, over the server's variables. An option is named by any of its flags.
pub struct Passed<'a> {
    profile: &'a Profile,
    arguments: Vec<Argument<'a>>,
}

/// What the server is to do, which decides how many of a profile's settings mean anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Chat,
    Embedding,
    /// It fetches a model itself, or routes to several.
    OwnModels,
    /// It prints something and ends.
    Printing,
}

const PRINTING: [&str; 5] = ["--help", "--version", "--list-devices", "--completion-bash", "--cache-list"];
const REMOTE: [&str; 3] = ["--hf-repo", "--model-url", "--docker-repo"];
const ROUTING: [&str; 2] = ["--models-dir", "--models-preset"];

impl<'a> Passed<'a> {
    pub fn new(profile: &'a Profile, further: &'a [String]) -> Self {
        Self { profile, arguments: [syntax::split(&profile.args), syntax::split(further)].concat() }
    }

    pub fn has(&self, flags: &[&str]) -> bool {
        flags.iter().any(|flag| self.uses(flag).next().is_some() || self.variable(flag).is_some())
    }

    /// In the order in which the server applies them.
    pub fn values(&self, flag: &str) -> Vec<String> {
        let arguments = self.uses(flag).filter_map(|argument| argument.value()).map(str::to_owned);
        self.variable(flag).into_iter().chain(arguments).collect()
    }

    pub fn value(&self, flag: &str) -> Option<String> {
        self.values(flag).pop()
    }

    /// Of an option that takes no value.
    pub fn switch(&self, flag: &str) -> Option<bool> {
        let by_argument = self.uses(flag).last().map(|argument| !argument.turns_off());
        by_argument.or_else(|| self.variable(flag).map(|word| is_true(&word)))
    }

    pub fn offloads_caches(&self) -> bool {
        self.switch("--kv-offload").unwrap_or(true)
    }

    /// Whether all slots share one KV cache, as they do when llama-server picks their number.
    pub fn unifies_cache(&self) -> bool {
        self.value("--parallel").is_some_and(|slots| slots.starts_with('-'))
            || self.switch("--kv-unified") == Some(true)
    }

    /// Whether the server is asked to choose the context and the layers by the memory that is free.
    pub fn asks_for_fitting(&self) -> bool {
        let layers = self.value("--n-gpu-layers");
        let is_implied = self.has(&["--fit-target", "--fit-ctx"]) || matches!(layers.as_deref(), Some("auto" | "-1"));
        self.value("--fit").map_or(is_implied, |word| is_true(&word))
    }

    /// Whether thinking is turned on or off by something other than `--reasoning`.
    pub fn decides_thinking(&self) -> bool {
        let decides = |kwargs: &String| kwargs.contains("enable_thinking") || kwargs.contains("reasoning_effort");
        self.has(&["--reasoning-effort"]) || self.values("--chat-template-kwargs").iter().any(decides)
    }

    /// Whether every reply must follow a grammar.
    pub fn constrains_replies(&self) -> bool {
        self.has(&["--grammar", "--grammar-file", "--json-schema", "--json-schema-file"])
    }

    pub fn routes_to_models(&self) -> bool {
        self.has(&ROUTING) && !self.has(&REMOTE) && self.profile.model.is_none()
    }

    pub fn purpose(&self) -> Purpose {
        let flags: Vec<_> = self.arguments.iter().filter_map(Argument::flag).collect();
        // Such as --gpt-oss-20b-default and --fim-qwen-7b-spec, each of which names a model on the hub.
        let is_preset =
            |flag: &String| (flag.ends_with("-default") && flag != "--spec-default") || flag.starts_with("--fim-");
        if self.has(&PRINTING) || flags.iter().any(|flag| flag == "--license") {
            Purpose::Printing
        } else if self.has(&REMOTE) || self.routes_to_models() || flags.iter().any(is_preset) {
            Purpose::OwnModels
        } else if ["--embeddings", "--reranking"].iter().any(|flag| self.switch(flag) == Some(true)) {
            Purpose::Embedding
        } else {
            Purpose::Chat
        }
    }

    fn uses(&self, flag: &str) -> impl Iterator<Item = &Argument<'a>> {
        self.arguments.iter().filter(move |argument| argument.is_any(&[flag]))
    }

    fn variable(&self, flag: &str) -> Option<String> {
        let option = syntax::option(flag)?;
        let name = option.variable?;
        // This process's variable for a setting has become an argument, unless a flag overrode it.
        if settings::by_flag(flag).is_some() {
            return self.profile.env.get(name).cloned();
        }
        let is_negated =
            option.is_negatable() && self.profile.variable(&name.replace("LLAMA_ARG_", "LLAMA_ARG_NO_")).is_some();
        if is_negated { Some("0".to_owned()) } else { self.profile.variable(name).filter(|value| !value.is_empty()) }
    }
}

pub(super) fn is_true(word: &str) -> bool {
    matches!(word, "1" | "true" | "on" | "enabled")
}
