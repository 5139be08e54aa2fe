use super::{as_file, tiny_header};
use crate::base::finding::Findings;
use crate::base::home::Home;
use crate::model::gguf::{Header, TensorType, Value};
use crate::model::inspect::{Inspection, Role, check_drafter};
use crate::model::synth::{Format, Recipe, Size};
use crate::setup::{Request, Setup};
use std::os::unix::fs::PermissionsExt;

fn inspect(mut header: Header) -> Inspection {
    let data_bytes = header.assign_offsets().unwrap();
    Inspection::of(&as_file(&header, data_bytes))
}

#[track_caller]
fn assert_refused(findings: &Findings, reason: &str) {
    let is_given = findings.0.iter().any(|finding| finding.message.contains(reason));
    assert!(findings.has_errors() && is_given, "{reason}: {findings:?}");
}

/// A sound PQ2_0 file whose type fields alone say `id`.
fn retagged(id: u32, missing_bytes: u64) -> Inspection {
    let mut header = tiny_header(Format::Pq2_0);
    let data_bytes = header.assign_offsets().unwrap();
    for tensor in header.tensors.iter_mut().filter(|tensor| tensor.kind == TensorType::PQ2_0) {
        tensor.kind = TensorType(id);
    }
    Inspection::of(&as_file(&header, data_bytes - missing_bytes))
}

#[test]
fn the_three_current_formats_are_told_apart() {
    for (format, name, is_special) in
        [(Format::Ptq1_0, "PTQ1_0", true), (Format::Pq2_0, "PQ2_0", true), (Format::Q2_0, "Q2_0", false)]
    {
        let inspection = inspect(tiny_header(format));
        assert_eq!((inspection.format.as_str(), inspection.needs_ternary_support), (name, is_special));
        assert_eq!((inspection.role, inspection.findings.0.len()), (Role::Model, 0));
    }
}

#[test]
fn the_legacy_layout_under_id_42_is_known_by_its_spans() {
    let inspection = retagged(42, 0);
    assert_eq!(inspection.format, "legacy Q2_0");
    assert_refused(&inspection.findings, "legacy Q2_0 layout");
}

#[test]
fn id_42_is_refused_when_its_layout_cannot_be_told() {
    let mut header = tiny_header(Format::Q2_0);
    header.set("general.quantization_version", "own".into());
    assert_refused(&inspect(header).findings, "oxibonsai");

    let mut header = tiny_header(Format::Q2_0);
    header.tensors.truncate(1);
    let data_bytes = header.assign_offsets().unwrap();
    assert_refused(&Inspection::of(&as_file(&header, data_bytes - 100)).findings, "neither");
    header.tensors[0].shape = vec![128];
    assert_refused(&inspect(header).findings, "too small to tell");
}

#[test]
fn foreign_ids_are_named() {
    assert_refused(&retagged(53, 0).findings, "53 is foreign: Q2_0_G128");
    assert_refused(&retagged(999, 0).findings, "999 is foreign");
}

#[test]
fn missing_bytes_and_wrong_block_sizes_are_spotted() {
    assert_refused(&retagged(142, 1).findings, "truncated");
    assert_refused(&retagged(143, 0).findings, "starts at offset");
}

#[test]
fn each_breach_of_the_hadamard_contract_is_refused() {
    let names = |names: &[&str]| Some(Value::Texts(names.iter().map(|&name| name.to_owned()).collect()));
    let numbers = |numbers: &[i32]| Some(Value::I32s(numbers.to_vec()));
    for (key, value, reason) in [
        ("version", None, "version is missing"),
        ("version", Some(Value::U32(3)), "version 3"),
        ("version", Some(Value::I32(1)), "not a u32"),
        ("version", Some(Value::U32(2)), "tied_output"),
        ("tied_output", Some(Value::Bool(true)), "tied_output"),
        ("surprise", Some(Value::U32(1)), "surprise is unknown"),
        ("block_size", Some(Value::U32(0)), "power of two"),
        ("block_size", Some(Value::U32(2048)), "multiple of 2048"),
        ("transform", Some("sequency".into()), "transform"),
        ("axis", Some("output".into()), "axis"),
        ("sign_mode", Some("random".into()), "sign_mode"),
        ("sign_widths", numbers(&[]), "0 entries"),
        ("sign_widths", numbers(&[-1024]), "positive multiple"),
        ("sign_widths", numbers(&[3072, 3072]), "listed twice"),
        ("sign_widths", numbers(&[1024, 5120]), "no sign vector"),
        ("sign_values", numbers(&[1]), "add up to 6144"),
        ("sign_values", numbers(&[0; 6144]), "other than +1 and -1"),
        ("weight_names", names(&[]), "empty"),
        ("weight_names", names(&["output.weight", "output.weight"]), "listed twice"),
        ("weight_names", names(&["blk.0.ssm_alpha.weight"]), "cannot be folded"),
        ("weight_names", names(&["token_embd.weight"]), "cannot be folded"),
        ("weight_names", names(&["blk.9.ffn_up.weight"]), "the file lacks it"),
        ("inverse_weight_names", names(&["output.weight"]), "may list only"),
        ("gdn_v_grouped", Some(Value::U32(1)), "not a boolean"),
    ] {
        let (mut header, key) = (tiny_header(Format::Ptq1_0), format!("prism.hadamard.{key}"));
        header.metadata.retain(|(name, _)| *name != key);
        value.into_iter().for_each(|value| header.set(&key, value));
        assert_refused(&inspect(header).findings, reason);
    }
    for (key, value, reason) in [
        ("general.architecture", "gemma".into(), "cannot be rotated"),
        ("qwen35.ssm.group_count", Value::U32(0), "gdn_v_grouped"),
        ("qwen35.ssm.group_count", Value::U32(3), "gdn_v_grouped"),
    ] {
        let mut header = tiny_header(Format::Ptq1_0);
        header.set(key, value);
        assert_refused(&inspect(header).findings, reason);
    }
}

#[test]
fn a_folded_file_that_lost_its_keys_is_refused() {
    let mut header = tiny_header(Format::Pq2_0);
    header.metadata.retain(|(key, _)| !key.starts_with("prism."));
    assert!(inspect(header.clone()).findings.0.is_empty(), "first-generation PQ2_0 files are not rotated");
    header.set("general.basename", "folded".into());
    assert_refused(&inspect(header).findings, "calls itself folded");
}

#[test]
fn a_drafter_must_match_its_target_and_not_borrow_a_rotated_table() {
    let drafter = |size| Recipe::new(size, Format::Ptq1_0).drafter_outline().unwrap().header;
    let target = tiny_header(Format::Ptq1_0);
    assert_eq!(inspect(drafter(Size::Tiny)).role, Role::MtpDrafter);
    assert!(check_drafter(&target, &drafter(Size::Tiny)).0.is_empty());
    assert_refused(&check_drafter(&target, &drafter(Size::NineB)), "embedding width is 4096");

    let mut borrower = drafter(Size::Tiny);
    borrower.tensors.retain(|tensor| tensor.name != "output.weight");
    assert_refused(&check_drafter(&target, &borrower), "the target's are rotated");
    assert!(check_drafter(&tiny_header(Format::Q2_0), &borrower).0.is_empty());
}

#[test]
fn a_rotated_file_of_ordinary_types_needs_a_server_that_is_known_to_rotate() {
    let dir = tempfile::tempdir().unwrap();
    let mut header = tiny_header(Format::Pq2_0);
    for tensor in header.tensors.iter_mut().filter(|tensor| tensor.kind == TensorType::PQ2_0) {
        tensor.kind = TensorType::Q2_0;
    }
    let data_bytes = header.assign_offsets().unwrap() as usize;
    let model = dir.path().join("model.gguf");
    std::fs::write(&model, [header.to_bytes().unwrap(), vec![0; data_bytes]].concat()).unwrap();

    let faults_with = |name: &str, flag: &str| {
        let server = dir.path().join(name);
        std::fs::write(&server, format!("#!/bin/sh\necho --ctx-size; echo {flag}\n")).unwrap();
        std::fs::set_permissions(&server, PermissionsExt::from_mode(0o755)).unwrap();
        let request = Request::new("default").with("model", model.display()).with("server", server.display());
        Setup::resolve(&Home::at(dir.path()).unwrap(), &request).unwrap().faults
    };
    assert_refused(&faults_with("mainline", "--threads"), "print garbage");
    assert!(!faults_with("fork", "--kv-mean-center").has_errors());
}
