//! The files that a profile names: found, read and checked against each other.

use super::profile::Profile;
use crate::base::files::Lock;
use crate::base::finding::Findings;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::model::gguf::{Gguf, Header};
use crate::model::inspect::{self, Dflash, Inspection, Role};
use crate::model::synth::{self, Drafter, Format, Recipe, Release, Size};
use crate::model::weights::{self, Source};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

pub const MTP: &str = "draft-mtp";
const DFLASH: &str = "draft-dflash";
const ORDINARY_DRAFT: &str = "draft-simple";

#[derive(Default)]
pub struct Model {
    pub path: PathBuf,
    /// The file's name, or the published one of a pinned file, which the hub's cache keeps under its digest.
    pub name: String,
    /// The file's header. For a published file that is not here, the header it is known to have.
    known: Option<(Inspection, Header)>,
    pub is_present: bool,
    pinned_bytes: Option<u64>,
}

/// The default is for a server that finds its models itself.
#[derive(Default)]
pub struct Models {
    pub target: Model,
    /// Only if it will be used.
    pub drafter: Option<Model>,
    pub projector: Option<Model>,
    pub adapter: Option<Model>,
    /// The value of `--spec-type`, with `auto` decided; `None` drops every speculative flag.
    pub speculation: Option<String>,
}

impl Model {
    /// A local path wins over a pinned source.
    fn find(home: &Home, path: Option<&Path>, source: Option<&Source>, missing: &mut Findings) -> Result<Option<Self>> {
        let published = source.filter(|_| path.is_none()).map(|source| source.name().to_owned());
        let (path, is_present, pinned_bytes) = match (path, source) {
            (Some(path), _) if path.exists() => (path.to_owned(), true, None),
            (Some(path), _) => {
                missing.error(format!("{} does not exist", path.display()), "correct the path");
                (path.to_owned(), false, None)
            }
            (None, Some(source)) => match weights::locate(home, source) {
                Ok(path) => (path, true, None),
                Err(error) => {
                    missing.record(&error);
                    (weights::default_path(home, source), false, Some(source.bytes()))
                }
            },
            (None, None) => return Ok(None),
        };
        let file = if is_present { Some(Gguf::open(&path)?) } else { published_outline(&path)? };
        let known = file.map(|file| (Inspection::of(&file), file.header));
        let name = published.unwrap_or_else(|| path.file_name().unwrap_or_default().to_string_lossy().into_owned());
        Ok(Some(Self { path, name, known, is_present, pinned_bytes }))
    }

    pub fn inspection(&self) -> Option<&Inspection> {
        self.known.as_ref().map(|(inspection, _)| inspection)
    }

    pub fn header(&self) -> Result<&Header> {
        let header = self.known.as_ref().map(|(_, header)| header);
        let header = header.with_context(|| format!("{} is not here to be read", self.path.display()));
        header.hint("fetch it, or name another file with --model or --drafter")
    }

    pub fn bytes(&self) -> u64 {
        self.pinned_bytes.or(self.inspection().map(|inspection| inspection.file_bytes)).unwrap_or(0)
    }

    fn role(&self) -> Option<Role> {
        self.inspection().map(|inspection| inspection.role)
    }

    fn check(&self, due: &str, is_suitable: fn(Role) -> bool, faults: &mut Findings) {
        let Some(inspection) = self.inspection() else { return };
        let path = self.path.display();
        faults.0.extend(inspection.findings.clone().about(&self.path).0);
        if !is_suitable(inspection.role) {
            faults.error(format!("{path} is {}, not {due}", inspection.kind()), "see whether two paths are swapped");
        }
    }
}

impl Models {
    pub fn find(home: &Home, profile: &Profile, missing: &mut Findings, faults: &mut Findings) -> Result<Self> {
        let pinned = &profile.weights;
        let synthetic = if profile.synthetic && profile.model.is_none() { Some(demo_files(home)?) } else { None };
        let [synthetic_target, synthetic_drafter] = synthetic.map_or([None, None], |paths| paths.map(Some));
        let target_path = profile.model.as_deref().or(synthetic_target.as_deref());
        let target = Model::find(home, target_path, pinned.target.as_ref(), missing)?;
        let target = target.context("the profile names no model").hint("set `model`, or pass --model")?;
        target.check("a model", Role::is_model, faults);

        let mut drafter = None;
        let asked = profile.speculation.as_str();
        if asked == "auto" || asked.contains("draft-") {
            let path = profile.drafter.as_deref().or(synthetic_drafter.as_deref());
            // The pinned drafter was made for the pinned target; with another, it serves only if it suits.
            let is_borrowed = profile.model.is_some() && path.is_none();
            let mut absent = Findings::default();
            drafter = Model::find(home, path, pinned.drafter.as_ref(), &mut absent)?;
            let misfit = match (target.header(), drafter.as_ref().map(Model::header)) {
                (Ok(target), Some(Ok(drafter))) => inspect::check_drafter(target, drafter),
                _ => Findings::default(),
            };
            if is_borrowed && (misfit.has_errors() || absent.has_errors()) {
                if !misfit.has_errors() && !target.role().is_some_and(Role::has_mtp) {
                    faults.warn("no drafter is at hand, so nothing is drafted", "pass --drafter, or fetch-weights");
                }
                drafter = None;
            } else {
                missing.0.extend(absent.0);
                faults.0.extend(misfit.0);
            }
        }
        let projector = Model::find(home, profile.mmproj.as_deref(), pinned.mmproj.as_ref(), missing)?;
        let adapter = Model::find(home, profile.lora.as_deref(), None, missing)?;
        drafter.iter().for_each(|model| model.check("a drafter", |_| true, faults));
        projector.iter().for_each(|model| model.check("a vision projector", |role| role == Role::Projector, faults));
        adapter.iter().for_each(|model| model.check("a LoRA adapter", |role| role == Role::Adapter, faults));

        let speculation = choose_speculation(asked, &target, drafter.as_ref(), faults);
        Ok(Self { target, drafter, projector, adapter, speculation })
    }

    pub fn drafts_with_mtp(&self) -> bool {
        self.speculation.as_ref().is_some_and(|types| types.contains(MTP))
    }

    pub fn dflash(&self) -> Option<&Dflash> {
        self.drafter.as_ref()?.inspection()?.dflash.as_ref()
    }
}

fn choose_speculation(asked: &str, target: &Model, drafter: Option<&Model>, faults: &mut Findings) -> Option<String> {
    let has_mtp = drafter.unwrap_or(target).role().map(Role::has_mtp);
    let is_dflash = drafter.and_then(Model::inspection).is_some_and(|drafter| drafter.dflash.is_some());
    let mut refuse = |why: &str| {
        faults.error(format!("speculation is {asked}, but {why}"), "set speculation to auto or none");
    };
    match (asked, drafter, has_mtp) {
        ("none", ..) | ("auto", None, Some(false) | None) => return None,
        ("auto", ..) if is_dflash => return Some(DFLASH.to_owned()),
        ("auto", Some(_), Some(false)) => return Some(ORDINARY_DRAFT.to_owned()),
        ("auto", ..) => return Some(MTP.to_owned()),
        (_, None, Some(false)) if asked.contains(MTP) => refuse("there is no drafter and the model has no MTP block"),
        (_, Some(_), Some(false)) if asked.contains(MTP) => refuse("the drafter has no MTP block"),
        _ if asked.contains(MTP) || !asked.contains("draft-") => {}
        (_, None, _) => refuse("there is no drafter"),
        (_, Some(drafter), _) if drafter.role() == Some(Role::MtpDrafter) => refuse("the drafter is an MTP head"),
        _ if is_dflash && !asked.contains(DFLASH) && !asked.contains("draft-dspark") => {
            refuse("the drafter is a DFlash one");
        }
        (_, _, Some(_)) if !is_dflash && asked.contains(DFLASH) => refuse("the drafter is not a DFlash one"),
        _ => {}
    }
    Some(asked.to_owned())
}

/// The synthetic models have the published files' tensor tables, so a plan need not wait for a download.
fn published_outline(path: &Path) -> Result<Option<Gguf>> {
    let usual = Recipe::new(Size::TwentySevenB, Format::Ptq1_0);
    let outline = match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        "Ternary-Bonsai-2-27B-PTQ1_0.gguf" => usual.target_outline(),
        "Ternary-Bonsai-2-27B-PQ2_0.gguf" => Recipe { format: Format::Pq2_0, ..usual }.target_outline(),
        "mtp-Qwen3.8-27B-Q4_0.gguf" => usual.drafter_outline(),
        "Bonsai-2-27B-DFlash2-Q8_0.gguf" => Recipe { drafter: Drafter::Dflash2, ..usual }.drafter_outline(),
        "Ternary-Bonsai-2-9B-PQ2_0-MTP-Q8_0.gguf" => Recipe::new(Size::NineB, Format::Pq2_0).target_outline(),
        "Ternary-Bonsai-2.5-27B-PTQ1_0-mtp.gguf" => Recipe { release: Release::TwoAndAHalf, ..usual }.target_outline(),
        _ => return Ok(None),
    };
    outline.map(Some)
}

fn demo_files(home: &Home) -> Result<[PathBuf; 2]> {
    let dir = home.root().join("synthetic").join(env!("CARGO_PKG_VERSION"));
    let paths = [synth::TARGET_FILE, synth::DRAFTER_FILE].map(|name| dir.join(name));
    let _lock = Lock::acquire(&dir.join("lock"), "the demo model")?;
    if paths.iter().all(|path| path.is_file()) {
        return Ok(paths);
    }
    say!("Writing the demo model to {}", dir.display());
    synth::write(&Recipe::new(Size::Tiny, Format::Ptq1_0), None, &dir)
}
