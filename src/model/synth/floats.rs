//! Plain round-to-nearest encoders for the types that are not ternary.

use crate::model::gguf::TensorType;
use half::{bf16, f16};

/// Appends a row as it lies in a file.
pub fn append(kind: TensorType, row: &[f32], out: &mut Vec<u8>) {
    let super_blocks = row.as_chunks().0.iter();
    match kind {
        TensorType::F32 => out.extend(row.iter().flat_map(|value| value.to_le_bytes())),
        TensorType::BF16 => out.extend(row.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes())),
        TensorType::Q8_0 => row.as_chunks().0.iter().for_each(|block| small_block::<128>(block, out)),
        TensorType::Q4_0 => row.as_chunks().0.iter().for_each(|block| small_block::<8>(block, out)),
        TensorType::Q3_K => super_blocks.for_each(|block| q3_k(block, out)),
        TensorType::Q4_K => super_blocks.for_each(|block| q4_k(block, out)),
        TensorType::Q6_K => super_blocks.for_each(|block| q6_k(block, out)),
        _ => unreachable!("no layout stores floats as {kind}"),
    }
}

fn peak(values: &[f32]) -> f32 {
    // Magnitudes order as their bit patterns do, and an integer maximum vectorises.
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0))
}

/// Codes from 0 to `2 * zero - 1`, where code `zero` stands for 0.
fn round(values: &[f32], step: f32, zero: u8, codes: &mut [u8]) {
    // Adding 2^23 leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 8_388_608.0;
    let inverse = if step > 0.0 { step.recip() } else { 0.0 };
    let (zero, top) = (f32::from(zero), f32::from(zero) * 2.0 - 1.0);
    for (code, value) in codes.iter_mut().zip(values) {
        *code = ((value * inverse + zero).clamp(0.0, top) + ROUNDER).to_bits() as u8;
    }
}

/// 256 weights in GROUPS groups, each with the step `unit * scales[group]`.
struct SuperBlock<const GROUPS: usize> {
    unit: f16,
    scales: [u8; GROUPS],
    codes: [u8; 256],
}

impl<const GROUPS: usize> SuperBlock<GROUPS> {
    fn new(values: &[f32; 256], zero: u8, top_scale: u8) -> Self {
        let length = 256 / GROUPS;
        let reach = f32::from(zero) - 0.5;
        let steps: [f32; GROUPS] = std::array::from_fn(|group| peak(&values[group * length..][..length]) / reach);
        // The floor keeps the unit of a near-silent matrix from rounding to zero.
        let unit = f16::from_f32((peak(&steps) / f32::from(top_scale)).max(1e-6));
        let unit_f32 = unit.to_f32();
        let scales = steps.map(|step| ((step / unit_f32 + 0.5) as u8).min(top_scale));
        let mut codes = [0; 256];
        for ((values, codes), scale) in values.chunks(length).zip(codes.chunks_mut(length)).zip(scales) {
            round(values, unit_f32 * f32::from(scale), zero, codes);
        }
        Self { unit, scales, codes }
    }
}

/// Appends `fields.len() * BITS / 8` bytes. Byte i holds `BITS` bits, from bit `low` up, of
/// field i, of the field that many bytes further on, and so forth, from its lowest bits upward.
fn interleave<const BITS: usize>(fields: &[u8], low: u8, out: &mut Vec<u8>) {
    let (start, length) = (out.len(), fields.len() * BITS / 8);
    out.resize(start + length, 0);
    for (plane, fields) in fields.chunks_exact(length).enumerate() {
        for (byte, field) in out[start..].iter_mut().zip(fields) {
            *byte |= (field >> low & ((1 << BITS) - 1)) << (plane * BITS);
        }
    }
}

/// A block of Q8_0 or of Q4_0, by the code that stands for 0.
fn small_block<const ZERO: u8>(values: &[f32; 32], out: &mut Vec<u8>) {
    let step = f16::from_f32(peak(values) / f32::from(ZERO - 1));
    let mut codes = [0; 32];
    round(values, step.to_f32(), ZERO, &mut codes);
    out.extend(step.to_le_bytes());
    if ZERO == 128 { out.extend(codes.map(|code| code ^ ZERO)) } else { interleave::<4>(&codes, 0, out) }
}

fn q3_k(values: &[f32; 256], out: &mut Vec<u8>) {
    let block = SuperBlock::<16>::new(values, 4, 31);
    interleave::<1>(&block.codes, 2, out);
    block.codes.chunks(128).for_each(|half| interleave::<2>(half, 0, out));
    let scales = block.scales.map(|scale| scale + 32);
    interleave::<4>(&scales, 0, out);
    interleave::<2>(&scales, 4, out);
    out.extend(block.unit.to_le_bytes());
}

fn q4_k(values: &[f32; 256], out: &mut Vec<u8>) {
    let block = SuperBlock::<8>::new(values, 8, 63);
    // Each group's minimum is eight of its steps, so scales and minimums are the same numbers.
    out.extend(block.unit.to_le_bytes());
    out.extend(f16::from_f32(block.unit.to_f32() * 8.0).to_le_bytes());
    let (first, last) = block.scales.split_at(4);
    for _scales_then_minimums in 0..2 {
        out.extend(first.iter().zip(last).map(|(first, last)| first | (last >> 4) << 6));
    }
    out.extend(last.iter().map(|last| (last & 15) * 0x11));
    block.codes.chunks(64).for_each(|quarter| interleave::<4>(quarter, 0, out));
}

fn q6_k(values: &[f32; 256], out: &mut Vec<u8>) {
    let block = SuperBlock::<16>::new(values, 32, 127);
    block.codes.chunks(128).for_each(|half| interleave::<4>(half, 0, out));
    block.codes.chunks(128).for_each(|half| interleave::<2>(half, 4, out));
    out.extend(block.scales);
    out.extend(block.unit.to_le_bytes());
}
