//! The flags that a profile adds where the user gave none of that meaning. `launch/README.md` explains each.

use super::Setup;
use super::forecast::{self, DRAFT_PLACING};
use super::profile::{Passed, list, settings};
use crate::base::hint::Hint;
use crate::build::backend::Backend;
use anyhow::{Result, anyhow};
use std::fmt::Display;

/// The file is mapped, so a tensor that is left there and never read costs nothing.
const HEAD_ON_THE_HOST: &str = r"^output\.weight$=CPU";
const ADDRESS: [&str; 4] = ["host", "port", "api_key_file", "allow"];

struct Gaps<'a> {
    passed: Passed<'a>,
    setup: &'a Setup,
    arguments: Vec<String>,
}

/// Only where the server listens. A router hands its other flags to every model, over that model's preset.
pub fn of_address(setup: &Setup) -> Vec<String> {
    let mut ours = Gaps { passed: setup.passed(), setup, arguments: Vec::new() };
    ours.copy(&ADDRESS);
    ours.arguments
}

pub fn of(setup: &Setup) -> Result<Vec<String>> {
    let Setup { profile, models, server, overridden, .. } = setup;
    let mut ours = Gaps { passed: setup.passed(), setup, arguments: Vec::new() };
    // llama-server fits only the sizes that it is not given.
    let is_ours_to_size = |keys: &[&str]| !setup.fits_itself() || keys.iter().any(|key| overridden.has(key));

    ours.set("model", models.target.path.display());
    ours.set("alias", profile.model_id());
    ours.copy(&ADDRESS);
    ours.copy(&["slots", "queue_limit"]);
    ours.maybe("total_context", is_ours_to_size(&["context", "total_context"]).then(|| profile.context_total()));
    ours.copy(&["batch", "ubatch"]);
    ours.maybe("gpu_layers", is_ours_to_size(&["gpu_layers"]).then_some(profile.gpu_layers));
    ours.copy(&["flash_attention", "cache_type_k", "cache_type_v"]);
    ours.copy(&["checkpoints", "device_checkpoints", "cache_ram_mib", "cache_disk", "cache_disk_mib"]);
    ours.maybe("cache_dir", profile.cache_dir.as_ref().map(|path| path.display()));
    ours.copy(&["prefetch_kib"]);
    if let Some(speculation) = &models.speculation {
        ours.set("speculation", speculation);
        ours.maybe("drafter", models.drafter.as_ref().map(|drafter| drafter.path.display()));
        ours.copy(&["draft_max", "draft_min", "draft_min_probability", "draft_vocabulary", "draft_window"]);
        ours.copy(&["draft_cache_type_k", "draft_cache_type_v"]);
        ours.set("draft_copy", profile.copied_drafts());
        ours.add_if(forecast::leaves_draft_head_on_host(setup), &[DRAFT_PLACING, HEAD_ON_THE_HOST]);
    }
    if !ours.passed.has(&["--mmproj-url"]) {
        ours.maybe("mmproj", models.projector.as_ref().map(|projector| projector.path.display()));
    }
    ours.add_if(profile.mmproj_on_host, &["--no-mmproj-offload"]);
    if let Some(adapter) = models.adapter.as_ref().filter(|_| !ours.passed.has(&["--lora", "--lora-scaled"])) {
        ours.arguments.extend(lora(&adapter.path.to_string_lossy(), profile.lora_scale)?);
    }
    if overridden.has("reasoning") || !ours.passed.decides_thinking() {
        ours.copy(&["reasoning"]);
    }
    ours.copy(&["reasoning_budget", "max_tokens"]);
    ours.copy(&["temperature", "top_p", "top_k", "min_p", "presence_penalty", "verbosity"]);
    ours.add_if(profile.metrics, &["--metrics"]);
    for flag in ["--jinja", "--cache-prompt", "--no-context-shift", "--no-cache-idle-slots"] {
        ours.add_if(true, &[flag]);
    }
    ours.add_if(!setup.fits_itself(), &["--fit", "off"]);
    ours.add_if(forecast::must_not_repack(setup), &["--no-repack"]);
    let is_on_our_card = server.backend() == Some(Backend::Cuda) && profile.gpu_layers > 0 && !setup.places_itself();
    ours.add_if(is_on_our_card, &["--device", "CUDA0"]);
    Ok(ours.arguments)
}

impl Gaps<'_> {
    /// Passes these keys as the profile has them.
    fn copy(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| self.maybe(key, self.setup.profile.text_of(key)));
    }

    fn set(&mut self, key: &str, value: impl Display) {
        self.add_if(true, &[settings::flag_of(key), &value.to_string()]);
    }

    fn maybe(&mut self, key: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    /// Not if the user gave the option that the first word names, by any flag or variable, nor if the binary,
    /// such as a stock or an older build, does not list it.
    fn add_if(&mut self, is_wanted: bool, words: &[&str]) {
        if is_wanted && !self.passed.has(&words[..1]) && !self.setup.server.is_known_to_lack(words[0]) {
            self.arguments.extend(words.iter().map(|&word| word.to_owned()));
        }
    }
}

fn lora(path: &str, scale: f64) -> Result<[String; 2]> {
    if !path.contains(':') {
        Ok(["--lora-scaled".to_owned(), list::of(&[format!("{path}:{scale}")])])
    } else if scale == 1.0 {
        Ok(["--lora".to_owned(), list::of(&[path])])
    } else {
        Err(anyhow!("llama-server cannot scale an adapter whose path has a colon")).hint(format!("rename {path}"))
    }
}
