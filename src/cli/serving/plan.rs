use super::selection::Selection;
use super::{emit, emit_json, exit_code};
use crate::base::finding::Severity;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::prove::workload::merged;
use crate::setup::Setup;
use crate::setup::features::{self, Feature};
use crate::setup::plan::empirical::MIB;
use crate::setup::plan::{Fit, Item};
use anyhow::Result;
use indicatif::HumanCount;
use serde_json::json;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Plan for a card with this much free, in MiB or as in 24G, rather than for the one in this machine
    #[arg(long, value_name = "SIZE", value_parser = crate::base::size::mib)]
    vram: Option<u64>,
    /// Print JSON, with sizes in bytes
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let setup = Setup::resolve(&Home::from_env()?, &args.selection.request())?;
    let mut findings = setup.findings(Severity::Warning);
    let fit = setup.fit(args.vram.map(|mib| mib * MIB)).inspect_err(|_| findings.print())?;
    if !setup.models.target.is_present {
        say!("The model is not here, so this plan uses the dimensions of the published file of that name.");
    }
    if let Some((problem, remedy)) = fit.shortfall() {
        findings.error(format!("this profile does not fit: {problem}"), remedy);
    }
    let features = &setup.forecast.features;
    let planned = merged(json!(fit), json!({"features": features, "findings": findings}));
    if args.json { emit_json(&planned) } else { emit(&render(&fit, features)) }?;
    findings.print();
    Ok(exit_code(!findings.has_errors()))
}

fn render(fit: &Fit, features: &[Feature]) -> String {
    let plan = &fit.plan;
    let slots = if plan.slots == 1 { "1 slot".to_owned() } else { format!("{} slots", plan.slots) };
    let [tokens, bytes] = [plan.tokens_per_slot, plan.kv_bytes_per_token].map(HumanCount);
    let mut text = format!("{slots} of {tokens} tokens; {bytes} bytes of KV a token\n");
    if !plan.device.is_empty() {
        text += &table("Device", &plan.device, fit.available.device_bytes);
    }
    text += &table("Host", &plan.host, Some(fit.available.host_bytes));
    let losses = features::losses(features);
    if !losses.is_empty() {
        text += "\nWith this profile:\n";
        text.extend(losses.iter().map(|loss| format!("  - {loss}\n")));
    }
    text + match (fit.fits, fit.available.device_bytes) {
        (false, _) => "\nIt does not fit.",
        (true, None) if !plan.device.is_empty() => "\nNo card is seen; --vram 24G tries one.",
        (true, _) => "\nIt fits.",
    }
}

fn table(title: &str, items: &[Item], available: Option<u64>) -> String {
    let mib = |bytes: u64| format!("{} MiB", HumanCount(bytes.saturating_add(MIB / 2) / MIB));
    let row = |name: &str, loaded: &str, peak: &str| format!("{name:<20}{loaded:>14}{peak:>14}\n");
    let mut text = format!("\n{}", row(title, "after load", "at peak"));
    for item in items.iter().chain([&Item::total(items)]) {
        text += &row(&format!("  {}", item.name), &mib(item.loaded_bytes), &mib(item.peak_bytes));
    }
    text + &available.map(|bytes| row("  available", "", &mib(bytes))).unwrap_or_default()
}
