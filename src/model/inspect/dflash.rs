//! DFlash drafters, which read some of the model's layers and borrow its embedding and head.

use crate::model::gguf::{Header, Value};
use serde::Serialize;

#[derive(Clone, Debug, Serialize, derive_more::Display)]
#[display("a {} drafter", if self.version == 2 { "DFlash2" } else { "DFlash" })]
pub struct Dflash {
    /// 2 if it has a selector, which older trees cannot load.
    pub version: u32,
    /// One more than the most drafts of a round.
    pub block: u64,
    /// The model's layers whose input it reads.
    pub target_layers: Vec<i32>,
    /// How many tokens its windowed layers look back on.
    pub window: Option<u64>,
    pub windowed_layers: u64,
}

impl Dflash {
    pub fn of(header: &Header) -> Option<Self> {
        // llama.cpp's value for a file that gives none.
        const USUAL_BLOCK: u64 = 16;
        let list = |key| if let Some(Value::I32s(numbers)) = header.get(key) { numbers.clone() } else { Vec::new() };
        let window = header.dimension("attention.sliding_window").filter(|&window| window > 0);
        let pattern = list("dflash.attention.sliding_window_pattern");
        (header.architecture() == Some("dflash")).then(|| Self {
            version: if header.tensor("selector_hidden.weight").is_some() { 2 } else { 1 },
            block: header.dimension("block_size").unwrap_or(USUAL_BLOCK),
            target_layers: list("dflash.target_layers"),
            window,
            windowed_layers: pattern.iter().filter(|&&flag| flag != 0 && window.is_some()).count() as u64,
        })
    }

    pub fn most_drafts(&self) -> u64 {
        self.block.saturating_sub(1)
    }
}
