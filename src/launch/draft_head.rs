//! The engine drafts with the target's ternary head, so the drafter's own need not take room on the card.

use super::setup::Setup;
use crate::gguf::{Header, TensorType};
use crate::inspect::HEAD;
use crate::plan::Shape;
use crate::profile::settings;
use crate::store::Backend;

/// The flag that places a drafter's tensors, then its other names.
pub const PLACING: [&str; 3] = ["--spec-draft-override-tensor", "-otd", "--override-tensor-draft"];
/// The file is mapped, so a tensor that is left there and never read costs nothing.
pub const ON_THE_HOST: &str = r"^output\.weight$=CPU";
const NEEDED_FEATURES: [&str; 4] = ["matvec", "state", "draft-graph", "draft-head"];

impl Setup {
    /// True only where the engine is sure to borrow the head: otherwise it would draft on the CPU.
    pub(super) fn leaves_draft_head_on_host(&self) -> bool {
        let Self { profile, models, server, .. } = self;
        let (Ok(target), Some(Ok(drafter))) = (models.target.header(), models.drafter.as_ref().map(|it| it.header()))
        else {
            return false;
        };
        let mut flags = profile.args.iter().chain(&self.arguments).filter_map(|word| settings::as_flag(word));
        models.drafts_with_mtp()
            && has_ternary_head(target)
            && drafter.tensor(HEAD).is_some()
            && Shape::of(target).is_ok_and(|shape| profile.gpu_layers > shape.layers)
            && NEEDED_FEATURES.iter().all(|feature| server.runs(feature))
            && server.backend() != Some(Backend::Cpu)
            && !server.is_known_to_lack(PLACING[0])
            && !self.places_itself()
            && !flags.any(|flag| PLACING.contains(&flag.as_str()))
    }
}

fn has_ternary_head(target: &Header) -> bool {
    target.architecture() == Some("qwen35")
        && matches!(target.number("prism.hadamard.block_size"), Some(1024 | 4096))
        && target.tensor(HEAD).is_some_and(|head| [TensorType::PTQ1_0, TensorType::PQ2_0].contains(&head.kind))
}
