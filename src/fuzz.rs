//! The parsers of outside files, as `cargo test` and `fuzz/rust/run` feed them. A target panics only on a fault.

use crate::base::files;
use crate::build::archive::read;
use crate::model::gguf::{Gguf, Header, Value};
use crate::model::inspect::{Inspection, check_drafter};
use crate::model::synth::{Format, Recipe, Size};
use crate::setup::features::Forecast;
use crate::setup::plan::{Available, Drafting, Plan, Subject};
use crate::setup::profile::{self, Profile};
use anyhow::{Context, Result};
use serde_json::json;
use sha2::{Digest, Sha256};
use std::io::Cursor;
use std::path::Path;
use std::sync::LazyLock;

pub struct Target {
    pub name: &'static str,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
    pub run: fn(&[u8]) -> Result<()>,
}

pub const TARGETS: [Target; 2] =
    [Target { name: "gguf", seeds: headers, run: gguf }, Target { name: "archive", seeds: archives, run: archive }];

/// The input is two bytes that choose the engine, and then the header of each file of a model.
fn gguf(input: &[u8]) -> Result<()> {
    static PROFILE: LazyLock<Profile> = LazyLock::new(|| profile::load("two-slots").expect("it is built in"));
    let (&[switches, data_mib], mut rest) = input.split_first_chunk().context("it is too short")?;
    let mut next = |_: &Path| {
        let file = Gguf::read(Cursor::new(rest), rest.len() as u64 + (u64::from(data_mib) << 20))?;
        rest = rest.get(file.data_start as usize..).unwrap_or_default();
        Ok(file)
    };
    let path = Path::new("m-00001-of-00002.gguf");
    let model = next(path)?.with_later_parts(path, next)?;
    Inspection::of(&model);
    check_drafter(&model.header, &model.header);
    let disabled = ["", "state", "checkpoints", "attention", "all"][usize::from(switches & 7) % 5];
    let subject = Subject {
        target: &model.header,
        drafting: Drafting::With(&model.header),
        projector_bytes: 0,
        adapter_bytes: 0,
        forecast: &Forecast::new(true, disabled, &[], &[]),
        architecture: Some(86),
        copied_drafts: (switches >> 4).into(),
        draft_head_on_host: switches & 8 != 0,
        caches_on_host: false,
        unified_cache: false,
        unpacks_matrices: false,
        available: Available { device_bytes: None, host_bytes: 0, is_shared: false },
        on_vulkan: false,
    };
    Plan::new(&PROFILE, &subject).map(drop)
}

fn headers() -> Vec<Vec<u8>> {
    let tiny = |format| Recipe::new(Size::Tiny, format).target_outline().expect("the recipe is sound").header;
    let mut folded = tiny(Format::Ptq1_0);
    // Without the thousands of signs, the damage falls on structure.
    folded.set("prism.hadamard.sign_mode", "identity".into());
    folded.metadata.retain(|(key, _)| !key.ends_with("sign_values"));
    let mut split = vec![folded.clone(), Header::default()];
    split[1].tensors = split[0].tensors.split_off(9);
    for (number, part) in (0..).zip(&mut split) {
        for (key, value) in [("no", number), ("count", 2), ("tensors.count", folded.tensors.len() as u32)] {
            part.set(&format!("split.{key}"), Value::U32(value));
        }
        part.assign_offsets().expect("the tensors are whole");
    }
    let bytes = |header: &Header| header.to_bytes().expect("nothing was skipped");
    let models = [vec![folded], vec![tiny(Format::Q2_0)], split].into_iter().zip([0x00, 0x71, 0xfa]);
    models.map(|(files, switches)| [switches, 16].into_iter().chain(files.iter().flat_map(bytes)).collect()).collect()
}

/// The input is the tar stream, since damage to zstd's would seldom get past its checks.
fn archive(input: &[u8]) -> Result<()> {
    let mut tar = input.to_vec();
    // The same goes for the checksums of tar's headers.
    for block in tar.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    let contents = read::checked(read::listing(&tar[..])?)?;
    let root = tempfile::tempdir()?;
    let dir = root.path().join("a/b/c/build");
    let outcome = read::unpack(&tar[..], &contents, &dir);
    for path in walkdir::WalkDir::new(root.path()).into_iter().flatten().map(walkdir::DirEntry::into_path) {
        let real = path.canonicalize().unwrap_or(path);
        assert!(
            real.starts_with(dir.canonicalize().unwrap_or(dir.clone())) || dir.starts_with(&real),
            "{real:?} escaped"
        );
    }
    assert!(files::tree_size(root.path()) <= input.len() as u64, "more was written than read");
    outcome
}

fn archives() -> Vec<Vec<u8>> {
    let (id, long_name) = ("base-cpu-0123456789-0123456789", format!("licenses/{}", "long".repeat(30)));
    let file = json!({"file": {"size": 4, "sha256": hex::encode(Sha256::digest("text"))}});
    let listing = json!({
        "format": 1, "machine": "x86_64",
        "manifest": {"id": id, "created": 0, "upstream": "base", "commit": "0", "backend": "cpu",
            "architectures": [], "cpu_features": [], "compiler": "", "defines": {}},
        "members": {"bin/a": file, &long_name: file, "bin/link": {"link": "a"}},
    });
    let pack = || {
        let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        for (name, text) in [("contents.json", &*listing.to_string()), ("bin/a", "text"), (&long_name, "text")] {
            header.set_size(text.len() as u64);
            builder.append_data(&mut header.clone(), format!("{id}/{name}"), text.as_bytes())?;
        }
        header.set_size(0);
        header.set_entry_type(tar::EntryType::Symlink);
        builder.append_link(&mut header, format!("{id}/bin/link"), "a")?;
        builder.into_inner()
    };
    vec![pack().expect("it is written to memory")]
}
