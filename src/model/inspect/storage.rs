//! Whether the tensors' types and offsets agree with the file's bytes.

use crate::base::finding::Findings;
use crate::model::gguf::{Gguf, Tensor, TensorType, Value};
use std::collections::BTreeSet;

const WANTED: &str = "use a PTQ1_0 or PQ2_0 file; `ambient-engine fetch-weights` gets the pinned one";
const FETCH_AGAIN: &str = "download the file again; `ambient-engine fetch-weights` resumes and verifies";

/// Returns whether id 42 holds the legacy 128-wide layout.
pub fn check(model: &Gguf, findings: &mut Findings) -> bool {
    if model.parts.is_empty() {
        return check_file(model, findings);
    }
    let mut is_legacy = false;
    for (path, part) in &model.parts {
        let mut of_part = Findings::default();
        is_legacy |= check_file(part, &mut of_part);
        findings.0.extend(of_part.about(path.file_name().unwrap_or_default().as_ref()).0);
    }
    is_legacy
}

fn check_file(file: &Gguf, findings: &mut Findings) -> bool {
    let header = &file.header;
    let foreign: BTreeSet<_> =
        header.tensors.iter().map(|tensor| tensor.kind).filter(|kind| kind.name().is_none()).collect();
    for kind in foreign.iter().take(4) {
        let origin = match kind.0 {
            53 => "Q2_0_G128 of spiritbuun/buun-llama-cpp",
            43..=49 => "a private type of BeeLlama or another fork",
            _ => "a type of another fork, or of a much older or newer llama.cpp",
        };
        findings.error(format!("tensor type id {} is foreign: {origin}", kind.0), WANTED);
    }
    if !foreign.is_empty() {
        return false;
    }
    if let Some(tensor) = header.tensors.iter().find(|tensor| tensor.bytes().is_none()) {
        let Tensor { name, kind, .. } = tensor;
        findings.error(format!("the rows of {name} are not whole {kind} blocks"), FETCH_AGAIN);
        return false;
    }

    let mut tensors: Vec<_> = header.tensors.iter().collect();
    tensors.sort_by_key(|tensor| tensor.offset);
    let stored_as = match layout_of_42(file, &tensors) {
        Ok(stored_as) => stored_as,
        Err(reason) => {
            findings.error(reason, WANTED);
            return false;
        }
    };
    let is_legacy = stored_as == TensorType::PQ2_0;
    if is_legacy {
        findings.error(
            "id 42 holds the legacy Q2_0 layout of 128 weights a block, which no current build reads",
            "use the same model's PQ2_0 file, which has these bytes under id 142",
        );
    }

    let (mut expected_offset, mut end) = (0, 0);
    for tensor in tensors {
        if tensor.offset != expected_offset {
            let Tensor { name, offset, .. } = tensor;
            findings.error(format!("{name} starts at offset {offset}, where {expected_offset} is due"), FETCH_AGAIN);
            return is_legacy;
        }
        let kind = if tensor.kind == TensorType::Q2_0 { stored_as } else { tensor.kind };
        end = tensor.offset + bytes_as(tensor, kind).unwrap_or_default();
        expected_offset = end.next_multiple_of(header.alignment());
    }
    let (size, needed) = (file.file_size, file.data_start + end);
    if end > 0 && size < needed {
        findings.error(format!("the file is truncated: it has {size} bytes of {needed}"), FETCH_AGAIN);
    } else if size > file.data_start + expected_offset {
        let message = format!("the file has {} bytes after its last tensor, as after a bad resume", size - needed);
        findings.warn(message, FETCH_AGAIN);
    }
    is_legacy
}

fn bytes_as(tensor: &Tensor, kind: TensorType) -> Option<u64> {
    Some(kind.row_bytes(tensor.row_length())? * tensor.rows())
}

/// The type whose block size the id-42 tensors really have. Only their spans can tell.
fn layout_of_42(file: &Gguf, by_offset: &[&Tensor]) -> Result<TensorType, &'static str> {
    let data_end = file.file_size.saturating_sub(file.data_start);
    let ends = by_offset.iter().skip(1).map(|next| Some(next.offset)).chain([None]);
    let spans: Vec<_> = by_offset.iter().zip(ends).filter(|(tensor, _)| tensor.kind == TensorType::Q2_0).collect();
    if spans.is_empty() {
        return Ok(TensorType::Q2_0);
    }
    if matches!(file.header.get("general.quantization_version"), Some(Value::Text(_))) {
        return Err("id 42 holds oxibonsai's own layout, going by its general.quantization_version");
    }
    let fits = |kind| {
        spans.iter().all(|(tensor, next)| {
            let Some(bytes) = bytes_as(tensor, kind) else { return false };
            let (bare, padded) =
                (tensor.offset + bytes, tensor.offset + bytes.next_multiple_of(file.header.alignment()));
            next.map_or(data_end == bare || data_end == padded, |next| next == padded)
        })
    };
    match (fits(TensorType::Q2_0), fits(TensorType::PQ2_0)) {
        (true, false) => Ok(TensorType::Q2_0),
        (false, true) => Ok(TensorType::PQ2_0),
        (true, true) => Err("the id-42 tensors are too small to tell mainline Q2_0 from the legacy layout"),
        (false, false) => {
            Err("the id-42 tensors fit neither mainline Q2_0 nor the legacy layout: the file is truncated or mixed")
        }
    }
}
