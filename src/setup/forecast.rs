//! The engine's forecast for a launch, and the choices that follow from it.

use super::Setup;
use super::features::Forecast;
use super::profile::list;
use crate::base::{gpu, vulkan};
use crate::build::backend::Backend;
use crate::build::store::Build;
use crate::model::gguf::{Gguf, Header, Tensor, TensorType, Value};
use crate::model::inspect::{EMBEDDING, HEAD};
use std::collections::HashSet;
use std::path::Path;

pub const DRAFT_PLACING: &str = "--spec-draft-override-tensor";
/// After one of these, the drafter and the model's head may not lie on one card.
const MOVING_TENSORS: [&str; 4] = [DRAFT_PLACING, "--override-tensor", "--spec-draft-device", "--spec-draft-ngl"];
const PRODUCTS: [&str; 10] =
    ["attn_q", "attn_k", "attn_v", "attn_output", "attn_qkv", "attn_gate", "ssm_out", "ffn_gate", "ffn_up", "ffn_down"];
/// Keys and values may each have any of these.
const ATTENDED_CACHES: [&str; 3] = ["f16", "q8_0", "q4_0"];
/// The products read their inputs in chunks of this many, whatever the size of a Hadamard block.
const CHUNK_INPUTS: u64 = 1024;
/// The most columns that the decoding kernels take.
const NARROW_COLUMNS: u64 = 32;

/// Looks for the obstacles that change memory, and for those that a setting causes. Only a running engine finds the
/// others. `tests/serving/test_forecast.py` holds this against its report.
pub fn of(setup: &Setup) -> Forecast {
    let Setup { profile, models, server, .. } = setup;
    let Ok(target) = models.target.header() else { return Forecast::default() };
    let drafter = models.drafter.as_ref().and_then(|drafter| drafter.header().ok());
    let is_inside = models.drafter.is_none();
    let (passed, is_on_card) = (setup.passed(), !setup.stays_on_cpu());
    let is_on_vulkan = is_on_card && setup.is_for_vulkan();
    let is_partly_offloaded = is_on_card && !is_offloaded(target, profile.gpu_layers);
    let is_split = is_on_card && setup.places_itself() && splits_layers(setup);
    let disabled = profile.variable("AMBIENT_DISABLE").unwrap_or_default();
    let is_disabled = |name| disabled.split([',', ' ']).any(|word| word == name);
    let unfolded = unfolded_products(target);
    let misshapen = misshapen_products(target);
    let unfit = [&unfolded[..], &misshapen].concat();
    let is_attended = |cache_type: &String| ATTENDED_CACHES.contains(&cache_type.as_str());
    let head_shape = |header: &Header| header.tensor(HEAD).map(|head| head.shape.clone());
    let tokens = target.tensor(EMBEDDING).map_or(0, Tensor::rows);
    let ubatch = profile.ubatch.min(profile.batch);
    let has_least_probability = profile.draft_min_probability.is_some_and(|least| least > 0.0);
    let obstacles = [
        ("no_drafter", !models.drafts_with_mtp() || !is_inside && drafter.is_none()),
        ("no_block", models.speculation.as_deref() != Some("draft-dflash") || has_least_probability),
        ("not_qwen35", target.architecture() != Some("qwen35")),
        ("not_hybrid", target.dimension("ssm.inner_size").is_none()),
        ("drafter_inside", is_inside),
        ("no_shortlist", !(1..=tokens * 3 / 4).contains(&profile.draft_vocabulary)),
        ("no_copies", profile.copied_drafts() == 0),
        ("no_fusion", is_on_vulkan),
        ("no_dense_product", is_on_vulkan),
        ("spread_layers", is_split || is_inside && is_partly_offloaded),
        ("other_backend", is_on_vulkan && !setup.build().is_some_and(Build::has_shaders)),
        ("caches_on_host", is_on_card && !passed.offloads_caches()),
        ("products_disabled", is_disabled("matvec") && is_disabled("gemm")),
        ("recurrent_shape", !suits_recurrence(target)),
        ("unfit_output", unfit.iter().any(|name| name.ends_with(".attn_output.weight"))),
        ("no_flash_attention", profile.flash_attention == "off"),
        ("cache_type", !is_attended(&profile.cache_type_k) || !is_attended(&profile.cache_type_v)),
        ("scaled_rope", scales_rope(setup, target)),
        ("attention_shape", !suits_attention(target)),
        ("unified_cache", passed.unifies_cache()),
        ("no_checkpoints", profile.checkpoints == 0),
        ("no_pages", profile.cache_ram_mib == Some(0) || profile.flash_attention == "off"),
        ("mtp_layers", drafter.is_some_and(|drafter| drafter.dimension("nextn_predict_layers") != Some(1))),
        ("least_probability", has_least_probability),
        ("chain_size", 2 * profile.draft_max >= ubatch),
        ("head_shape", head_shape(target).is_none() || drafter.is_some_and(|it| head_shape(it) != head_shape(target))),
        ("unfit_head", unfit.contains(&HEAD)),
        ("no_room_for_copies", profile.draft_max + 2 >= ubatch / profile.slots),
        ("long_round", profile.draft_max >= NARROW_COLUMNS),
        ("unfolded_weight", !unfolded.is_empty()),
        ("rotation_shape", !misshapen.is_empty()),
        ("adapted_table", adapters(setup).iter().any(|it| it.tensor(&format!("{EMBEDDING}.lora_a")).is_some())),
    ];
    let met: Vec<_> = obstacles.into_iter().filter_map(|(name, is_met)| is_met.then_some(name)).collect();
    // `gpu_layers` does not place a drafter that has a file of its own.
    Forecast::new(server.has_engine, &disabled, &met, is_partly_offloaded.then_some("spread_layers").as_slice())
}

/// True only where the engine is sure to borrow the model's head: otherwise it would draft on the CPU.
pub fn leaves_draft_head_on_host(setup: &Setup) -> bool {
    let drafter = setup.models.drafter.as_ref().and_then(|drafter| drafter.header().ok());
    setup.forecast.is_on("draft-head")
        && drafter.is_some_and(|drafter| drafter.tensor(HEAD).is_some())
        && !setup.stays_on_cpu()
        && !setup.server.is_known_to_lack(DRAFT_PLACING)
        && !setup.places_itself()
        && !setup.fits_itself()
        && !setup.passed().has(&MOVING_TENSORS)
}

/// The fork crashes at load when it repacks a folded PQ2_0 matrix, which it does to those that CUDA does not take.
pub fn must_not_repack(setup: &Setup) -> bool {
    let target = &setup.models.target;
    let (Some(inspection), Ok(header)) = (target.inspection(), target.header()) else { return false };
    let is_all_on_cuda = setup.server.backend() == Some(Backend::Cuda)
        && !setup.stays_on_cpu()
        && is_offloaded(header, setup.profile.gpu_layers);
    inspection.rotation.is_some() && header.tensors.iter().any(|it| it.kind == TensorType::PQ2_0) && !is_all_on_cuda
}

/// Whether this many layers are all of them. llama.cpp counts the MTP block and the head too.
fn is_offloaded(header: &Header, gpu_layers: u64) -> bool {
    gpu_layers > header.dimension("block_count").unwrap_or(0)
}

/// The wide matrices outside the MTP block.
fn products(header: &Header) -> impl Iterator<Item = &Tensor> {
    let count = |key| header.dimension(key).unwrap_or(0);
    let layers = count("block_count").saturating_sub(count("nextn_predict_layers"));
    let is_product = move |name: &str| {
        let (layer, kind) = name.strip_prefix("blk.")?.strip_suffix(".weight")?.split_once('.')?;
        Some(layer.parse::<u64>().ok()? < layers && PRODUCTS.contains(&kind))
    };
    header.tensors.iter().filter(move |tensor| tensor.name == HEAD || is_product(&tensor.name) == Some(true))
}

/// Those that are not folded PTQ1_0, PQ2_0 or Q2_0.
fn unfolded_products(header: &Header) -> Vec<&str> {
    let folded: HashSet<_> = match header.get("prism.hadamard.weight_names") {
        Some(Value::Texts(names)) => names.iter().collect(),
        _ => HashSet::new(),
    };
    let is_ternary = |it: &Tensor| {
        matches!(it.kind, TensorType::PTQ1_0 | TensorType::PQ2_0 | TensorType::Q2_0) && folded.contains(&it.name)
    };
    products(header).filter(|tensor| !is_ternary(tensor)).map(|tensor| tensor.name.as_str()).collect()
}

/// Those whose Hadamard block or width the kernels do not take.
fn misshapen_products(header: &Header) -> Vec<&str> {
    let suits_block = matches!(header.number("prism.hadamard.block_size"), Some(512 | 1024 | 4096));
    let suits = |it: &Tensor| suits_block && it.row_length().is_multiple_of(CHUNK_INPUTS);
    products(header).filter(|tensor| !suits(tensor)).map(|tensor| tensor.name.as_str()).collect()
}

fn suits_recurrence(header: &Header) -> bool {
    let keys = ["state_size", "conv_kernel", "inner_size", "time_step_rank", "group_count"];
    let [width, taps, inner, heads, groups] = keys.map(|key| header.dimension(&format!("ssm.{key}")).unwrap_or(0));
    width == 128 && taps == 4 && inner == heads.saturating_mul(width) && groups > 0 && heads.is_multiple_of(groups)
}

fn suits_attention(header: &Header) -> bool {
    let keys = ["key_length", "value_length", "head_count", "head_count_kv"];
    let [key, value, heads, key_heads] = keys.map(|key| header.dimension(&format!("attention.{key}")).unwrap_or(0));
    key == 256 && value == 256 && heads <= key_heads.saturating_mul(8)
}

fn scales_rope(setup: &Setup, target: &Header) -> bool {
    let passed = setup.passed();
    let factors = ["--rope-scale", "--rope-freq-scale", "--yarn-attn-factor"];
    match passed.value("--rope-scaling").as_deref().or(target.text("qwen35.rope.scaling.type")) {
        Some("none") => false,
        Some("yarn") => true,
        _ => factors.iter().filter_map(|flag| passed.value(flag)).any(|factor| factor.parse() != Ok(1.0)),
    }
}

/// Left to itself, llama-server spreads the layers over every card that it sees.
fn splits_layers(setup: &Setup) -> bool {
    let passed = setup.passed();
    let visible = if setup.is_for_vulkan() { vulkan::VISIBLE } else { "CUDA_VISIBLE_DEVICES" };
    let listed = passed.value("--device").or(setup.profile.variable(visible));
    let seen = || match setup.is_for_vulkan() {
        true => vulkan::devices().iter().filter(|device| device.kind == vulkan::Kind::Discrete).count(),
        false => gpu::query().ok().flatten().map_or(1, |gpus| gpus.cards.len()),
    };
    let cards = listed.map_or_else(seen, |list| list.split(',').count());
    let shares = passed.value("--tensor-split");
    let takers = shares.map(|list| list.split([',', '/']).filter(|share| share.trim().parse() != Ok(0.0)).count());
    passed.value("--split-mode").as_deref() != Some("none") && cards > 1 && takers != Some(1)
}

/// Those among the user's own arguments replace the profile's. The server itself refuses one that is unreadable.
fn adapters(setup: &Setup) -> Vec<Header> {
    let passed = setup.passed();
    let items = |flag| passed.values(flag).into_iter().flat_map(|paths| list::items(&paths));
    let scaled = items("--lora-scaled").filter_map(|item| Some(item.rsplit_once(':')?.0.to_owned()));
    let theirs: Vec<_> = items("--lora").chain(scaled).collect();
    if theirs.is_empty() {
        return setup.models.adapter.iter().filter_map(|adapter| adapter.header().ok().cloned()).collect();
    }
    theirs.into_iter().filter_map(|path| Some(Gguf::open(Path::new(&path)).ok()?.header)).collect()
}
