//! libFuzzer's way into the target that `AMBIENT_FUZZ_TARGET` names. It starts in the folder of its corpus.

#![no_main]

use ambient_engine::fuzz::{TARGETS, Target};
use std::sync::LazyLock;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("AMBIENT_FUZZ_TARGET").unwrap_or_default();
    TARGETS.into_iter().find(|target| target.name == name).expect("the target is gguf or archive")
});

libfuzzer_sys::fuzz_target!(
    init: for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        std::fs::write(format!("seed-{number}"), seed).expect("the corpus can be written");
    },
    |input: &[u8]| drop((TARGET.run)(input))
);
