use super::{emit, emit_json, exit_code};
use crate::base::home::Home;
use crate::build::store::{Build, Store};
use crate::model::gguf::{Gguf, Header};
use crate::model::inspect::{self, Inspection};
use crate::setup::Server;
use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, or the first of a model's several
    file: PathBuf,
    /// Also check that this drafter fits FILE
    #[arg(long, value_name = "FILE")]
    drafter: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Inspected {
    #[serde(flatten)]
    inspection: Inspection,
    builds: Vec<Suitability>,
}

#[derive(Serialize)]
struct Suitability {
    id: String,
    can_run: bool,
}

/// What a file asks of a build, shown as the builds that have it.
#[derive(Clone, Copy, derive_more::Display)]
enum Needs {
    #[display("any build")]
    Nothing,
    #[display("any build but `--upstream mainline --stock`")]
    Rotation,
    #[display("any build but a `--stock` one of mainline or current")]
    ForkTypes,
    #[display("a build of `--upstream current`")]
    Dflash2,
}

impl Needs {
    fn of(inspection: &Inspection, header: &Header) -> Self {
        match &inspection.dflash {
            Some(dflash) if dflash.version == 2 => Self::Dflash2,
            _ if inspect::has_fork_types(header) => Self::ForkTypes,
            _ if inspection.needs_ternary_support => Self::Rotation,
            _ => Self::Nothing,
        }
    }

    fn are_met_by(self, build: &Build) -> bool {
        match self {
            Self::Nothing => true,
            Self::Rotation => build.manifest.rotates(),
            Self::ForkTypes => build.manifest.reads_ternary(),
            Self::Dflash2 => Server::of(build).may_load_dflash2(),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = Gguf::open(&args.file)?;
    let mut inspection = Inspection::of(&file);
    let is_sound = !inspection.findings.has_errors();
    let needs = Needs::of(&inspection, &file.header);
    let verdict = |build: Build| Suitability { can_run: is_sound && needs.are_met_by(&build), id: build.manifest.id };
    let builds = Store::new(&Home::from_env()?).list()?.into_iter().map(verdict).collect();
    if let Some(path) = &args.drafter {
        let drafter = Gguf::open(path)?;
        inspection.findings.0.extend(Inspection::of(&drafter).findings.about(path).0);
        inspection.findings.0.extend(inspect::check_drafter(&file.header, &drafter.header).0);
    }
    let report = Inspected { inspection, builds };
    if args.json { emit_json(&report) } else { emit(&render(&report, is_sound.then_some(needs))) }?;
    report.inspection.findings.print();
    Ok(exit_code(!report.inspection.findings.has_errors()))
}

/// `needs` is `None` for a file that is not sound.
fn render(Inspected { inspection, builds }: &Inspected, needs: Option<Needs>) -> String {
    let unknown = |text: &Option<String>| text.clone().unwrap_or("not given".to_owned());
    let types = inspection.types.iter().map(|used| format!("{} {}", used.tensors, used.name));
    let rotation = match &inspection.rotation {
        Some(keys) => format!("Hadamard, blocks of {}, {} matrices", keys.block_size, keys.folded_weights),
        None if needs.is_some() => "none".to_owned(),
        None => "none that is valid".to_owned(),
    };
    let mut rows = vec![
        ("is", format!("{} in {}", inspection.kind(), inspection.format)),
        ("name", unknown(&inspection.name)),
        ("architecture", unknown(&inspection.architecture)),
        ("size", format!("{} bytes, {} weights", HumanCount(inspection.file_bytes), HumanCount(inspection.parameters))),
        ("tensors", format!("{}: {}", inspection.tensors, types.take(16).collect::<Vec<_>>().join(", "))),
        ("rotation", rotation),
    ];
    rows.extend(inspection.later_parts.iter().map(|path| ("later part", path.display().to_string())));
    rows.extend(inspection.dflash.iter().map(|dflash| {
        let layers: Vec<_> = dflash.target_layers.iter().take(16).map(i32::to_string).collect();
        ("drafts", format!("up to {} a round, from the input of layers {}", dflash.most_drafts(), layers.join(", ")))
    }));
    rows.push(("runs on", needs.map_or("no build".to_owned(), |needs| needs.to_string())));
    rows.extend(builds.iter().map(|build| ("", format!("{}: {}", build.id, if build.can_run { "yes" } else { "no" }))));
    rows.iter().map(|(label, value)| format!("{label:<14}{value}\n")).collect()
}
