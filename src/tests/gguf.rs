use super::{as_file, tiny_header};
use crate::model::gguf::{Gguf, Header, Value};
use crate::model::synth::Format;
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
