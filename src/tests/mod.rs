//! Tests of model files and profiles that cross modules.

mod fuzz;
mod gguf;
mod inspect;
mod profile;
mod synth;

use crate::model::gguf::{Gguf, Header};
use crate::model::synth::{Format, Recipe, Size};
use std::io::Cursor;

fn tiny_header(format: Format) -> Header {
    Recipe::new(Size::Tiny, format).target_outline().unwrap().header
}

/// The header as it reads back from a file with `data_bytes` of weights.
fn as_file(header: &Header, data_bytes: u64) -> Gguf {
    let bytes = header.to_bytes().unwrap();
    Gguf::read(Cursor::new(&bytes), bytes.len() as u64 + data_bytes).unwrap()
}

/// Damages a few places: bits, runs of bytes, whole numbers, insertions and cuts.
fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng, splices: &[&[u8]]) {
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len().max(1)).min(bytes.len());
        let splice = splices[random.usize(..splices.len())];
        let end = (at + splice.len()).min(bytes.len());
        match random.u8(..10) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, splice.iter().copied())),
            3..6 => drop(bytes.splice(at..end, splice.iter().copied())),
            _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
        }
    }
}

/// How many mutants a fuzz test tries. `AMBIENT_FUZZ_ROUNDS` asks for a longer run.
fn fuzz_rounds() -> u64 {
    std::env::var("AMBIENT_FUZZ_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap())
}
