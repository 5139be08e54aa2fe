use super::{as_file, fuzz_rounds, mutate, tiny_header};
use crate::model::gguf::{Gguf, Header, Value};
use crate::model::inspect::{Inspection, check_drafter};
use crate::model::synth::Format;
use crate::setup::features::Forecast;
use crate::setup::plan::{Available, Drafting, Plan, Subject};
use std::io::Cursor;

fn refusal(bytes: &[u8], file_size: u64) -> String {
    format!("{:#}", Gguf::read(Cursor::new(bytes), file_size).unwrap_err())
}

/// The fixed start of a file, followed by `rest`.
fn start(tensors: u64, keys: u64, rest: &[&[u8]]) -> Vec<u8> {
    [b"GGUF\x03\0\0\0", &tensors.to_le_bytes()[..], &keys.to_le_bytes(), &rest.concat()].concat()
}

#[test]
fn a_header_reads_back_as_written() {
    let header = tiny_header(Format::Ptq1_0);
    let file = as_file(&header, 0);
    assert_eq!(file.header, header);
    assert_eq!(file.data_start, file.file_size);
}

#[test]
fn a_vocabulary_is_counted_but_not_kept() {
    let mut header = Header::default();
    header.set("tokenizer.ggml.tokens", Value::Texts(vec!["token".to_owned(); 1000]));
    assert_eq!(as_file(&header, 0).header.get("tokenizer.ggml.tokens"), Some(&Value::Skipped(1000)));
}

#[test]
fn impostors_are_named() {
    for (bytes, name) in [
        (&b""[..], "it is empty"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
        (b"PK\x03\x04", "does not start with"),
        (b"GGUF\0\0\0\x03", "version 50331648"),
    ] {
        assert!(refusal(bytes, bytes.len() as u64).contains(name), "{name}");
    }
}

#[test]
fn absurd_counts_are_refused_even_in_a_huge_file() {
    let (key, huge) = (&b"\x01\0\0\0\0\0\0\0k"[..], &(1u64 << 60).to_le_bytes()[..]);
    let most_items = &(1u64 << 22).to_le_bytes()[..];
    for (bytes, reason) in [
        (start(u64::MAX, 0, &[]), "tensors; the limit"),
        (start(0, u64::MAX, &[]), "metadata keys; the limit"),
        (start(0, 1, &[huge]), "bytes in a string"),
        (start(0, 1, &[key, b"\x08\0\0\0", huge]), "bytes in a string"),
        (start(0, 1, &[key, b"\x09\0\0\0\x08\0\0\0", huge]), "items; the limit"),
        (start(0, 1, &[key, b"\x09\0\0\0\x08\0\0\0", most_items]), "MiB of metadata"),
        (start(0, 1, &[key, b"\x09\0\0\0\x09\0\0\0", most_items]), "arrays of arrays"),
        (start(1, 0, &[key, b"\xff\0\0\0"]), "255 axes"),
        (start(1, 0, &[key, b"\x02\0\0\0", huge, huge]), "absurdly large"),
    ] {
        let refusal = refusal(&bytes, 1 << 62);
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn a_header_cut_anywhere_is_called_truncated() {
    let bytes = tiny_header(Format::Q2_0).to_bytes().unwrap();
    for length in (4..bytes.len() - 32).step_by(7) {
        assert!(refusal(&bytes[..length], length as u64).contains("truncated"), "{length}");
    }
}

#[test]
fn no_damaged_header_makes_reading_inspecting_or_planning_panic() {
    let mut folded = tiny_header(Format::Ptq1_0);
    // Without the thousands of signs, the damage falls on structure.
    folded.set("prism.hadamard.sign_mode", "identity".into());
    folded.metadata.retain(|(key, _)| !key.ends_with("sign_values"));
    let originals = [folded, tiny_header(Format::Q2_0)].map(|header| header.to_bytes().unwrap());
    let numbers: [&[u8]; 6] = [&[0; 4], &[0; 8], &[0xff; 4], &[0xff; 8], &[0, 0, 0, 0x80], &[42, 0, 0, 0]];
    let profile = crate::setup::profile::load("two-slots").unwrap();
    let (mut read, mut planned) = (0, 0);
    for seed in 0..fuzz_rounds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = originals[random.usize(..2)].clone();
        mutate(&mut bytes, &mut random, &numbers);
        let file_size = bytes.len() as u64 + random.u64(..1 << 25);
        let Ok(file) = Gguf::read(Cursor::new(&bytes), file_size) else { continue };
        read += 1;
        Inspection::of(&file);
        check_drafter(&file.header, &file.header);
        let disabled = random.choice(["", "state", "checkpoints", "attention", "all"]).unwrap();
        let subject = Subject {
            target: &file.header,
            drafting: Drafting::With(&file.header),
            projector_bytes: 0,
            adapter_bytes: 0,
            forecast: &Forecast::new(true, disabled, &[], &[]),
            architecture: Some(86),
            copied_drafts: random.u64(..16),
            draft_head_on_host: random.bool(),
            caches_on_host: false,
            unified_cache: false,
            unpacks_matrices: false,
            available: Available { device_bytes: None, host_bytes: 0 },
        };
        planned += u64::from(Plan::new(&profile, &subject).is_ok());
    }
    assert!(0 < planned && planned < read && read < fuzz_rounds(), "{planned} planned, {read} read");
}
