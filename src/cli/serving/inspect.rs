use super::{emit, emit_json, exit_code};
use crate::gguf::Gguf;
use crate::home::Home;
use crate::inspect::{self, Inspection};
use crate::store::{Build, Store};
use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file
    file: PathBuf,
    /// Also check that this drafter fits FILE
    #[arg(long, value_name = "FILE")]
    drafter: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    inspection: Inspection,
    builds: Vec<Verdict>,
}

#[derive(Serialize)]
struct Verdict {
    id: String,
    can_run: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = Gguf::open(&args.file)?;
    let mut inspection = Inspection::of(&file);
    let is_sound = !inspection.findings.has_errors();
    let verdict = |build: Build| Verdict {
        can_run: is_sound && (build.manifest.reads_ternary() || !inspection.needs_ternary_support),
        id: build.manifest.id,
    };
    let builds = Store::new(&Home::from_env()?).list()?.into_iter().map(verdict).collect();
    if let Some(path) = &args.drafter {
        let drafter = Gguf::open(path)?;
        inspection.findings.0.extend(Inspection::of(&drafter).findings.about(path).0);
        inspection.findings.0.extend(inspect::check_drafter(&file.header, &drafter.header).0);
    }
    let report = Report { inspection, builds };
    if args.json { emit_json(&report) } else { emit(&render(&report, is_sound)) }?;
    report.inspection.findings.print();
    Ok(exit_code(!report.inspection.findings.has_errors()))
}

fn render(Report { inspection, builds }: &Report, is_sound: bool) -> String {
    let unknown = |text: &Option<String>| text.clone().unwrap_or("not given".to_owned());
    let types = inspection.types.iter().map(|used| format!("{} {}", used.tensors, used.name));
    let rotation = match &inspection.rotation {
        Some(keys) => format!("Hadamard, blocks of {}, {} matrices", keys.block_size, keys.folded_weights),
        None if is_sound => "none".to_owned(),
        None => "none that is valid".to_owned(),
    };
    let needs = match (is_sound, inspection.needs_ternary_support) {
        (false, _) => "no build",
        (true, true) => "any build but `--upstream mainline --stock`",
        (true, false) => "any build",
    };
    let mut rows = vec![
        ("is", format!("{} in {}", inspection.role, inspection.format)),
        ("name", unknown(&inspection.name)),
        ("architecture", unknown(&inspection.architecture)),
        ("size", format!("{} bytes, {} weights", HumanCount(inspection.file_bytes), HumanCount(inspection.parameters))),
        ("tensors", format!("{}: {}", inspection.tensors, types.take(16).collect::<Vec<_>>().join(", "))),
        ("rotation", rotation),
        ("runs on", needs.to_owned()),
    ];
    rows.extend(builds.iter().map(|build| ("", format!("{}: {}", build.id, if build.can_run { "yes" } else { "no" }))));
    rows.iter().map(|(label, value)| format!("{label:<14}{value}\n")).collect()
}
