//! What must hold before anything is loaded.

use super::Setup;
use super::binary::Server;
use super::invocation::Invocation;
use super::models::Models;
use super::plan::Shape;
use super::profile::syntax::{self, Argument};
use super::profile::{AMBIENT_CONTEXT, Profile, Purpose};
use super::request::Request;
use crate::base::finding::{Findings, Severity, nearest};
use crate::build::backend::Backend;
use crate::model::inspect;
use std::net::IpAddr;

/// With this few, a conversation loses the checkpoint at the end of its base prompt.
const FEW_CHECKPOINTS: u64 = 8;
const ALL_PAIRS_OPTION: &str = "GGML_CUDA_FA_ALL_QUANTS";

pub fn check(setup: &Setup, request: &Request) -> Findings {
    let mut findings = Findings::default();
    // What llama-server would run is not refused to someone who asked for it in the server's own terms.
    let weight = |flags: &[&str]| if setup.passed().has(flags) { Severity::Warning } else { Severity::Error };
    let shape = setup.models.target.header().ok().and_then(|header| Shape::of(header).ok());
    check_context(setup, shape, &weight, &mut findings);
    if !setup.forecast.is_on("attention") {
        check_cache_types(&setup.profile, &setup.server, weight(&["-ctk", "-ctv"]), &mut findings);
    }
    check_speculation(setup, weight(&["--spec-draft-n-max", "--spec-draft-n-min"]), &mut findings);
    check_flags(setup, &mut findings);
    check_exposure(setup, request, &mut findings);
    let projector = setup.models.projector.as_ref().and_then(|model| model.inspection());
    if setup.profile.slots > 1 && projector.is_some_and(|projector| projector.format == "BF16") {
        findings.warn("a BF16 projector with several slots risks running out of memory", "use the Q8_0 projector");
    }
    findings
}

/// Whether this binary runs these files correctly.
pub fn check_runtime(models: &Models, server: &Server, faults: &mut Findings) {
    let (Some(inspection), Ok(header)) = (models.target.inspection(), models.target.header()) else { return };
    let (file, binary) = (models.target.path.display(), server.path.display());
    let fix = "run `ambient-engine build` without --stock, and launch that build";
    let rotates = server.build.as_ref().is_some_and(|build| build.manifest.rotates());
    match server.reads_ternary() {
        _ if !inspection.needs_ternary_support => {}
        _ if rotates && !inspect::has_fork_types(header) => {}
        Some(false) => faults.error(format!("{file} needs Bonsai 2 support, which stock mainline lacks"), fix),
        // An unknown type is refused loudly by the server itself; unknown keys are not.
        None if !inspect::has_fork_types(header) && server.flags.is_some() => {
            faults.error(format!("{file} is rotated, and {binary} would load it and print garbage"), fix);
        }
        _ => {}
    }
    let Some((drafter, dflash)) = models.drafter.as_ref().zip(models.dflash()) else { return };
    if dflash.version == 2 && !server.may_load_dflash2() {
        let problem = format!("{} is {dflash}, and the tree of {binary} is too old for it", drafter.path.display());
        faults.error(problem, "run `ambient-engine build --upstream current`, and gate or launch that build");
    } else if inspection.rotation.is_some() && !server.has_engine {
        let problem = format!("{dflash} borrows the folded head, so without the engine few drafts may be accepted");
        faults.warn(problem, fix);
    }
}

fn check_context(setup: &Setup, shape: Option<Shape>, weight: &dyn Fn(&[&str]) -> Severity, findings: &mut Findings) {
    let profile = &setup.profile;
    // In a unified cache, any slot may take all of it.
    let (total, slots) = (profile.context_total(), if setup.passed().unifies_cache() { 1 } else { profile.slots });
    let each = total / slots;
    if !total.is_multiple_of(slots) {
        findings.add(
            weight(&["--ctx-size", "--parallel"]),
            format!("a total context of {total} does not divide into {slots} slots"),
            format!("make it {}, or set `context`, which is per slot", each.max(1) * slots),
        );
    } else if (1..AMBIENT_CONTEXT).contains(&each) {
        findings.warn(
            format!("each slot gets {each} tokens, and ambient needs {AMBIENT_CONTEXT}"),
            format!("`context` is per slot; --ctx-size is the total, so it would be {}", AMBIENT_CONTEXT * slots),
        );
    }
    let Some(shape) = shape else { return };
    if each > shape.trained_context {
        let limit = shape.trained_context;
        findings.warn(format!("the model was trained on {limit} tokens, not {each}"), format!("set context = {limit}"));
    }
    if shape.state_bytes > 0 && profile.checkpoints <= FEW_CHECKPOINTS {
        findings.add(
            if profile.checkpoints == 0 { weight(&["--ctx-checkpoints"]) } else { Severity::Warning },
            format!("with {} checkpoints, a recurrent model rereads a prompt that changed", profile.checkpoints),
            "leave `checkpoints` at its default",
        );
    }
    if (1..=shape.layers).contains(&profile.gpu_layers) {
        let message = format!("only {} of {} layers go to the GPU", profile.gpu_layers, shape.layers + 1);
        findings.warn(message, "leave gpu_layers at its default unless the card is too small");
    }
}

fn check_cache_types(profile: &Profile, server: &Server, weight: Severity, findings: &mut Findings) {
    let (key, value) = (profile.cache_type_k.as_str(), profile.cache_type_v.as_str());
    if profile.flash_attention == "off" {
        if !matches!(value, "f16" | "bf16" | "f32") {
            findings.error(format!("a {value} V cache needs flash attention"), "set flash_attention = \"on\"");
        }
        return;
    }
    let is_always_built = key == value && matches!(key, "f16" | "bf16" | "f32" | "q8_0" | "q4_0");
    if is_always_built || profile.gpu_layers == 0 || matches!(server.backend(), Some(Backend::Cpu | Backend::Vulkan)) {
        return;
    }
    let no_kernel = format!("no CUDA kernel for K {key} with V {value}, so attention would run on the CPU");
    let fix = format!("use f16, q8_0 or q4_0 for both, or `ambient-engine build -D {ALL_PAIRS_OPTION}=ON`");
    let is_on = |setting: &String| matches!(setting.to_uppercase().as_str(), "ON" | "1" | "TRUE" | "YES");
    match &server.build {
        _ if [key, value].contains(&"iq4_nl") => findings.add(weight, format!("there is {no_kernel}"), "use q4_0"),
        Some(build) if build.manifest.defines.get(ALL_PAIRS_OPTION).is_some_and(is_on) => {}
        Some(_) => findings.add(weight, format!("this build has {no_kernel}"), fix),
        None => findings.warn(format!("a server built without {ALL_PAIRS_OPTION} has {no_kernel}"), fix),
    }
}

fn check_speculation(setup: &Setup, weight: Severity, findings: &mut Findings) {
    let Profile { draft_min, draft_max, .. } = setup.profile;
    if setup.models.speculation.is_none() {
        if setup.overridden.has("drafter") && setup.passed().purpose() == Purpose::Chat {
            findings.warn("a drafter is given, but speculation is none", "remove one of the two");
        }
    } else if draft_max < draft_min.unwrap_or(0).max(1) {
        let message = format!("draft_max is {draft_max}, below 1 or draft_min, so nothing would be drafted");
        findings.add(weight, message, "raise draft_max, or set speculation to none");
    } else if setup.models.speculation.as_ref().is_some_and(|types| types.contains("draft-")) {
        check_room_for_drafts(&setup.profile, findings);
    }
}

/// llama-server aborts where a round does not fit.
fn check_room_for_drafts(&Profile { draft_max, batch, ubatch, slots, .. }: &Profile, findings: &mut Findings) {
    let (round, least_ubatch) = (slots * (draft_max + 1), draft_max + 2);
    if batch < round.max(least_ubatch) {
        let message = format!("a batch of {batch} tokens is too small for slots = {slots} and draft_max = {draft_max}");
        findings.error(message, format!("set batch = {} or more, or lower draft_max", round.max(least_ubatch)));
    } else if ubatch < least_ubatch {
        let message = format!("a micro-batch of {ubatch} tokens is too small for draft_max = {draft_max}");
        findings.error(message, format!("set ubatch = {least_ubatch} or more, or lower draft_max"));
    }
}

fn check_flags(setup: &Setup, findings: &mut Findings) {
    let invocation = match Invocation::new(setup) {
        Ok(invocation) => invocation,
        Err(error) => return findings.record(&error),
    };
    for flag in syntax::split(&invocation.arguments).iter().filter_map(Argument::flag) {
        if setup.server.is_known_to_lack(&flag) {
            let known = setup.server.flags.iter().flatten().map(String::as_str);
            let fix = match (flag.split_once('='), nearest(&flag, known)) {
                (Some((name, _)), _) => format!("put a space, not =, between {name} and its value"),
                (_, Some(near)) => format!("did you mean {near}? Otherwise it needs a newer server"),
                _ => "remove it, or run a newer server".to_owned(),
            };
            let name = flag.split('=').next().unwrap_or_default();
            let rest = if name == flag { "" } else { "=..." };
            findings.error(format!("{} has no flag {name}{rest}", setup.server.path.display()), fix);
        }
    }
}

fn check_exposure(setup: &Setup, request: &Request, findings: &mut Findings) {
    let Profile { host, api_key, api_key_file, .. } = &setup.profile;
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    if !is_loopback && api_key.is_none() && api_key_file.is_none() {
        findings.warn(format!("anyone who can reach {host} can use the server: it has no key"), "set api_key_file");
    }
    if syntax::split(&request.arguments).iter().any(|argument| argument.is_any(&["--api-key"])) {
        findings.warn("other users can read a key that is given as an argument", "use --api-key-file");
    }
}
