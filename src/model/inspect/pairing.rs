//! Whether a drafter fits its target.

use super::{Dflash, EMBEDDING, HEAD, Role, vocabulary_size};
use crate::base::finding::Findings;
use crate::model::gguf::Header;

/// How far llama.cpp lets the vocabulary of an ordinary draft model differ.
const VOCABULARY_SLACK: u64 = 128;

pub fn check_drafter(target: &Header, drafter: &Header) -> Findings {
    let mut findings = Findings::default();
    let mut misfit = |why: String| {
        let fix = "use the drafter made for this model, or set speculation to none";
        findings.error(format!("the drafter does not fit its target: {why}"), fix);
    };
    let (role, dflash) = (Role::of(drafter), Dflash::of(drafter));
    if !role.has_mtp() && !role.is_model() && dflash.is_none() {
        misfit(format!("it is {role}"));
        return findings;
    }
    let mut compare = |what: &str, measure: &dyn Fn(&Header) -> Option<u64>, slack: u64| {
        let (ours, theirs) = (measure(drafter).unwrap_or_default(), measure(target).unwrap_or_default());
        if ours.abs_diff(theirs) > slack {
            misfit(format!("its {what} is {ours}, and the target's is {theirs}"));
        }
    };
    if !role.has_mtp() && dflash.is_none() {
        compare("vocabulary", &vocabulary_size, VOCABULARY_SLACK);
        return findings;
    }
    compare("vocabulary", &vocabulary_size, 0);
    compare("embedding width", &|header| header.dimension("embedding_length"), 0);
    if let Some(Dflash { target_layers, .. }) = dflash {
        let count = |key| target.dimension(key).unwrap_or(0);
        let layers = count("block_count").saturating_sub(count("nextn_predict_layers"));
        if let Some(layer) = target_layers.iter().find(|&&layer| !u64::try_from(layer).is_ok_and(|it| it < layers)) {
            misfit(format!("it reads the input of layer {layer}, and the target has {layers} layers"));
        }
        return findings;
    }
    if drafter.architecture() != target.architecture() {
        let name = |header: &Header| format!("{:?}", header.architecture().unwrap_or_default());
        misfit(format!("its architecture is {}, and the target's is {}", name(drafter), name(target)));
    }
    let borrows = drafter.tensor(EMBEDDING).is_none() || drafter.tensor(HEAD).is_none();
    if borrows && target.get("prism.hadamard.version").is_some() {
        misfit("it has no embedding and head of its own, and the target's are rotated".to_owned());
    }
    findings
}
