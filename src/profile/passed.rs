//! The options of llama-server's that have no profile key, as the user passed them.

use super::Profile;
use super::settings::{as_flag, truth};

/// The profile's `args` and what followed `--`, over the `LLAMA_ARG_*` variables. Of two arguments the last wins.
pub(crate) struct Passed<'a> {
    profile: &'a Profile,
    words: Vec<&'a str>,
}

impl<'a> Passed<'a> {
    pub(crate) fn new(profile: &'a Profile, further: &'a [String]) -> Self {
        Self { profile, words: profile.args.iter().chain(further).map(String::as_str).collect() }
    }

    pub(crate) fn has(&self, flags: &[&str]) -> bool {
        self.places(flags).next().is_some()
    }

    /// What follows each of these flags.
    pub(crate) fn values(&self, flags: &[&str]) -> Vec<&'a str> {
        self.places(flags).filter_map(|at| self.words.get(at + 1).copied()).collect()
    }

    /// `variable` is the name after `LLAMA_ARG_`.
    pub(crate) fn value(&self, flags: &[&str], variable: &str) -> Option<String> {
        self.values(flags).pop().map(str::to_owned).or_else(|| self.variable(variable))
    }

    /// An option that has flags to turn it on and flags to turn it off.
    pub(crate) fn switch(&self, on: &[&str], off: &[&str], variable: &str) -> Option<bool> {
        match (self.places(on).last(), self.places(off).last()) {
            (None, None) if self.variable(&format!("NO_{variable}")).is_some() => Some(false),
            (None, None) => truth(&self.variable(variable)?),
            (on, off) => Some(on > off),
        }
    }

    pub(crate) fn offloads_caches(&self) -> bool {
        self.switch(&["--kv-offload", "-kvo"], &["--no-kv-offload", "-nkvo"], "KV_OFFLOAD").unwrap_or(true)
    }

    /// Whether all slots share one KV cache, as they do when llama-server picks their number.
    pub(crate) fn unifies_cache(&self) -> bool {
        self.values(&["--parallel", "-np"]).last() == Some(&"-1")
            || self.switch(&["--kv-unified", "-kvu"], &["--no-kv-unified", "-no-kvu"], "KV_UNIFIED") == Some(true)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.profile.variable(&format!("LLAMA_ARG_{name}"))
    }

    fn places(&self, flags: &[&str]) -> impl Iterator<Item = usize> {
        (0..self.words.len()).filter(|&at| as_flag(self.words[at]).is_some_and(|flag| flags.contains(&flag.as_str())))
    }
}
