//! What a GGUF file is and whether it can run, from its header alone.

mod dflash;
mod hadamard;
mod pairing;
mod storage;

pub use dflash::Dflash;
pub use hadamard::Rotation;
pub use pairing::check_drafter;

use super::gguf::{Gguf, Header, TensorType};
use crate::base::finding::Findings;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

pub const EMBEDDING: &str = "token_embd.weight";
pub const HEAD: &str = "output.weight";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[display("a model")]
    Model,
    #[display("a model with an MTP block of its own")]
    ModelWithMtp,
    #[display("an MTP drafter")]
    MtpDrafter,
    #[display("a vision projector")]
    Projector,
    #[display("a LoRA adapter")]
    Adapter,
    /// No model: a DFlash drafter, a vocabulary, an importance matrix.
    #[display("a GGUF file with no model in it")]
    Other,
}

impl Role {
    fn of(header: &Header) -> Self {
        let has_mtp = header.tensors.iter().any(|tensor| tensor.name.contains(".nextn."));
        let has_trunk = header.tensors.iter().any(|tensor| tensor.name.starts_with("blk.0."));
        match (header.architecture(), header.text("general.type")) {
            (Some("clip"), _) => Self::Projector,
            (_, Some("adapter")) => Self::Adapter,
            (Some("dflash"), _) => Self::Other,
            _ if has_mtp && !has_trunk => Self::MtpDrafter,
            _ if header.tensor(EMBEDDING).is_none() => Self::Other,
            _ if has_mtp => Self::ModelWithMtp,
            _ => Self::Model,
        }
    }

    pub fn is_model(self) -> bool {
        matches!(self, Self::Model | Self::ModelWithMtp)
    }

    pub fn has_mtp(self) -> bool {
        matches!(self, Self::ModelWithMtp | Self::MtpDrafter)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Inspection {
    pub role: Role,
    pub name: Option<String>,
    pub architecture: Option<String>,
    /// Of all its files.
    pub file_bytes: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later_parts: Vec<PathBuf>,
    pub tensors: usize,
    pub parameters: u64,
    /// The type that holds the most weights.
    pub format: String,
    /// Most weights first.
    pub types: Vec<TypeUse>,
    pub rotation: Option<Rotation>,
    /// Whether it has types or keys that stock mainline llama.cpp does not know.
    pub needs_ternary_support: bool,
    pub dflash: Option<Dflash>,
    pub findings: Findings,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TypeUse {
    pub id: u32,
    pub name: String,
    pub tensors: u64,
    pub parameters: u64,
}

impl Inspection {
    pub fn of(file: &Gguf) -> Self {
        let header = &file.header;
        let mut findings = Findings::default();
        let is_legacy = storage::check(file, &mut findings);
        let rotation = hadamard::check(header, &mut findings);

        let mut by_type: BTreeMap<TensorType, TypeUse> = BTreeMap::new();
        for tensor in &header.tensors {
            let used = by_type.entry(tensor.kind).or_insert_with(|| {
                let prefix = if is_legacy && tensor.kind == TensorType::Q2_0 { "legacy " } else { "" };
                TypeUse { id: tensor.kind.0, name: format!("{prefix}{}", tensor.kind), ..TypeUse::default() }
            });
            used.tensors += 1;
            used.parameters += tensor.row_length() * tensor.rows();
        }
        let mut types: Vec<_> = by_type.into_values().collect();
        types.sort_by_key(|used| std::cmp::Reverse(used.parameters));

        let printable = |text: &str| text.chars().filter(|letter| !letter.is_control()).take(200).collect();
        Self {
            role: Role::of(header),
            name: header.text("general.name").map(printable),
            architecture: header.architecture().map(printable),
            file_bytes: file.file_size,
            later_parts: file.parts.iter().skip(1).map(|(path, _)| path.clone()).collect(),
            tensors: header.tensors.len(),
            parameters: types.iter().map(|used| used.parameters).sum(),
            format: types.first().map_or("none".to_owned(), |used| used.name.clone()),
            needs_ternary_support: rotation.is_some() || has_fork_types(header),
            types,
            rotation,
            dflash: Dflash::of(header),
            findings,
        }
    }

    /// What the file is, as in "a model".
    pub fn kind(&self) -> String {
        self.dflash.as_ref().map_or(self.role.to_string(), Dflash::to_string)
    }
}

/// Whether a runtime without Bonsai 2 support would refuse the file, rather than run it wrongly.
pub fn has_fork_types(header: &Header) -> bool {
    header.tensors.iter().any(|tensor| matches!(tensor.kind, TensorType::PTQ1_0 | TensorType::PQ2_0))
}

/// The number of tokens, from a table with a row for each, or else from the tokeniser.
pub fn vocabulary_size(header: &Header) -> Option<u64> {
    let listed = match header.get("tokenizer.ggml.tokens") {
        Some(&crate::model::gguf::Value::Skipped(count)) => Some(count),
        _ => None,
    };
    let table = header.tensor(EMBEDDING).or(header.tensor("selector_successor.weight"));
    table.map(|table| table.rows()).or(listed)
}
