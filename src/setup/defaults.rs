//! The flags that a profile adds where the user gave none of that meaning. `launch/README.md` explains each.

use super::forecast::{self, DRAFT_PLACING};
use super::profile::{Passed, list, settings};
use super::{Server, Setup};
use crate::base::hint::Hint;
use crate::build::store::Backend;
use anyhow::{Result, anyhow};
use std::fmt::Display;

/// The file is mapped, so a tensor that is left there and never read costs nothing.
const HEAD_ON_THE_HOST: &str = r"^output\.weight$=CPU";

struct Gaps<'a> {
    passed: Passed<'a>,
    server: &'a Server,
    arguments: Vec<String>,
}

/// Only where the server listens. A router hands its other flags to every model, over that model's preset.
pub fn of_address(setup: &Setup) -> Vec<String> {
    let mut ours = Gaps { passed: setup.passed(), server: &setup.server, arguments: Vec::new() };
    ours.address(setup);
    ours.arguments
}

pub fn of(setup: &Setup) -> Result<Vec<String>> {
    let Setup { profile, models, server, overridden, .. } = setup;
    let mut ours = Gaps { passed: setup.passed(), server: &setup.server, arguments: Vec::new() };
    // llama-server fits only the sizes that it is not given.
    let is_ours_to_size = |keys: &[&str]| !setup.fits_itself() || keys.iter().any(|key| overridden.has(key));

    ours.set("model", models.target.path.display());
    ours.set("alias", profile.model_id());
    ours.address(setup);
    ours.set("slots", profile.slots);
    ours.maybe("total_context", is_ours_to_size(&["context", "total_context"]).then(|| profile.context_total()));
    ours.set("batch", profile.batch);
    ours.set("ubatch", profile.ubatch);
    ours.maybe("gpu_layers", is_ours_to_size(&["gpu_layers"]).then_some(profile.gpu_layers));
    ours.set("flash_attention", &profile.flash_attention);
    ours.set("cache_type_k", &profile.cache_type_k);
    ours.set("cache_type_v", &profile.cache_type_v);
    ours.set("checkpoints", profile.checkpoints);
    ours.set("device_checkpoints", profile.device_checkpoints);
    ours.maybe("cache_ram_mib", profile.cache_ram_mib);
    ours.maybe("cache_disk", profile.cache_disk.as_ref());
    ours.maybe("cache_disk_mib", profile.cache_disk_mib);
    ours.maybe("cache_dir", profile.cache_dir.as_ref().map(|path| path.display()));
    ours.set("prefetch_kib", profile.prefetch_kib);
    ours.drafting(setup);
    if !ours.passed.has(&["--mmproj-url"]) {
        ours.maybe("mmproj", models.projector.as_ref().map(|projector| projector.path.display()));
    }
    ours.add_if(profile.mmproj_on_host, &["--no-mmproj-offload"]);
    if let Some(adapter) = models.adapter.as_ref().filter(|_| !ours.passed.has(&["--lora", "--lora-scaled"])) {
        ours.arguments.extend(lora(&adapter.path.to_string_lossy(), profile.lora_scale)?);
    }
    if overridden.has("reasoning") || !ours.passed.decides_thinking() {
        ours.set("reasoning", &profile.reasoning);
    }
    ours.set("reasoning_budget", profile.reasoning_budget);
    ours.set("max_tokens", profile.max_tokens);
    ours.maybe("temperature", profile.temperature);
    ours.maybe("top_p", profile.top_p);
    ours.maybe("top_k", profile.top_k);
    ours.maybe("min_p", profile.min_p);
    ours.maybe("presence_penalty", profile.presence_penalty);
    ours.maybe("verbosity", profile.verbosity);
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
    fn address(&mut self, Setup { profile, .. }: &Setup) {
        self.set("host", &profile.host);
        self.set("port", profile.port);
        self.maybe("api_key_file", profile.api_key_file.as_ref().map(|path| path.display()));
    }

    fn drafting(&mut self, setup: &Setup) {
        let Setup { profile, models, .. } = setup;
        let Some(speculation) = &models.speculation else { return };
        self.set("speculation", speculation);
        self.maybe("drafter", models.drafter.as_ref().map(|drafter| drafter.path.display()));
        self.set("draft_max", profile.draft_max);
        self.maybe("draft_min", profile.draft_min);
        self.maybe("draft_min_probability", profile.draft_min_probability);
        self.set("draft_vocabulary", profile.draft_vocabulary);
        self.maybe("draft_window", profile.draft_window);
        self.maybe("draft_cache_type_k", profile.draft_cache_type_k.as_ref());
        self.maybe("draft_cache_type_v", profile.draft_cache_type_v.as_ref());
        self.set("draft_copy", profile.copied_drafts());
        self.add_if(forecast::leaves_draft_head_on_host(setup), &[DRAFT_PLACING, HEAD_ON_THE_HOST]);
    }

    fn set(&mut self, key: &str, value: impl Display) {
        self.add_if(true, &[settings::by_key(key).expect("the key is in the table").flags[0], &value.to_string()]);
    }

    fn maybe(&mut self, key: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    /// Not if the user gave the option that the first word names, by any flag or variable, nor if the binary,
    /// such as a stock or an older build, does not list it.
    fn add_if(&mut self, is_wanted: bool, words: &[&str]) {
        if is_wanted && !self.passed.has(&words[..1]) && !self.server.is_known_to_lack(words[0]) {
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
