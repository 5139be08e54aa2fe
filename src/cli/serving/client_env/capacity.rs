//! What one request may hold, which an agent must know to compact its history in time.

use super::Running;
use crate::base::hint::hinted;
use crate::serve::client::LOOK_UP_WITHIN;
use crate::setup::profile::{Layer, Passed, Profile};
use anyhow::{Context, Result, anyhow};
use procfs::process::Process;

pub struct Capacity {
    /// The tokens of a prompt and its reply together.
    pub context: u64,
    pub output: u64,
    pub sees_pictures: bool,
}

impl Capacity {
    /// `arguments` are those that followed `--`.
    pub fn of_profile(profile: &Profile, arguments: &[String]) -> Result<Self> {
        let context = context_of(profile, arguments).ok_or_else(|| {
            let hint = "launch the server, and then run client-env without --profile";
            hinted(anyhow!("this profile's context is not known until its server runs"), hint)
        })?;
        let sees_pictures = profile.mmproj.is_some() || profile.weights.mmproj.is_some();
        Ok(Self::new(context, profile.text_of("max_tokens"), sees_pictures))
    }

    /// A size that the user has `overridden` is taken from the profile.
    pub fn of_server(server: &Running, profile: &Profile, overridden: &Layer) -> Result<Self> {
        let properties = server.client.get("/props", LOOK_UP_WITHIN)?.json()?;
        let is_given = overridden.has("context") || overridden.has("total_context");
        let context = context_of(profile, &[]).filter(|_| is_given);
        let context = context.or(properties["default_generation_settings"]["n_ctx"].as_u64());
        let limit = if overridden.has("max_tokens") {
            profile.text_of("max_tokens")
        } else {
            // No route reports the output limit.
            let command = Process::new(server.pid.cast_signed())?.cmdline()?;
            Passed::new(profile, command.get(1..).unwrap_or_default()).value("--n-predict")
        };
        let context = context.context("the server does not say what its context is")?;
        Ok(Self::new(context, limit, properties["modalities"]["vision"] == true))
    }

    /// Agents keep the whole output limit free, so it gets at most a quarter of the context.
    fn new(context: u64, limit: Option<String>, sees_pictures: bool) -> Self {
        let limit = limit.and_then(|text| text.parse().ok()).filter(|&tokens| tokens > 0);
        Self { context, output: limit.unwrap_or(u64::MAX).min(context.div_ceil(4)), sees_pictures }
    }
}

/// `None` if the card or the model decides it.
fn context_of(profile: &Profile, arguments: &[String]) -> Option<u64> {
    let shares = if Passed::new(profile, arguments).unifies_cache() { 1 } else { profile.slots };
    Some(profile.context_total() / shares).filter(|&tokens| tokens > 0 && !profile.fills_memory)
}
