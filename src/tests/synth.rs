use crate::model::gguf::{Gguf, TensorType, Value};
use crate::model::inspect::Inspection;
use crate::model::synth::{self, Format, Recipe, Size};
use half::f16;
use std::path::PathBuf;

fn bytes_of(file: &Gguf, kind: TensorType) -> u64 {
    file.header.tensors.iter().filter(|tensor| tensor.kind == kind).map(|tensor| tensor.bytes().unwrap()).sum()
}

#[test]
fn the_27b_has_the_published_files_inventory() {
    let recipe = Recipe::new(Size::TwentySevenB, Format::Ptq1_0);
    let target = recipe.target_outline().unwrap();
    assert_eq!((target.header.tensors.len(), target.file_size), (851, 5_935_527_936));
    assert_eq!(bytes_of(&target, TensorType::PTQ1_0), 5_877_760_000);
    assert_eq!(target.header.tensor("blk.0.ffn_gate.weight").unwrap().offset, 594_124_800);
    assert_eq!(target.header.tensor("blk.63.post_attention_norm.weight").unwrap().offset, 5_935_507_456);
    let rotation = Inspection::of(&target).rotation.unwrap();
    assert_eq!((rotation.folded_weights, rotation.sign_widths), (401, vec![5120, 6144, 17408]));

    let drafter = recipe.drafter_outline().unwrap();
    assert_eq!((drafter.header.tensors.len(), drafter.file_size), (18, 1_358_645_248));
    assert_eq!(Recipe { format: Format::Pq2_0, ..recipe }.target_outline().unwrap().file_size, 7_195_047_936);
}

#[test]
fn the_9b_has_the_published_files_inventory() {
    let target = Recipe::new(Size::NineB, Format::Pq2_0).target_outline().unwrap();
    assert_eq!(target.header.tensors.len(), 442);
    assert_eq!(target.file_size, 8_946_450_432 / 128 * 34 + 29_411_328 + 258_557_952);
    let rotation = Inspection::of(&target).rotation.unwrap();
    assert_eq!((rotation.block_size, rotation.sign_widths), (4096, vec![4096, 12288]));
}

#[test]
fn the_full_vocabulary_has_the_real_size_and_special_ids() {
    let dir = tempfile::tempdir().unwrap();
    let recipe = Recipe { headers_only: true, ..Recipe::new(Size::TwentySevenB, Format::Ptq1_0) };
    let [target, drafter] =
        synth::write(&recipe, None, dir.path()).unwrap().map(|path| Gguf::open(&path).unwrap().header);
    assert_eq!(target.metadata.len(), 49);
    assert_eq!(target.get("tokenizer.ggml.tokens"), Some(&Value::Skipped(248_320)));
    assert_eq!(target.number("tokenizer.ggml.eos_token_id"), Some(248_046));
    assert_eq!(drafter.number("tokenizer.ggml.padding_token_id"), Some(248_055));
}

#[test]
#[expect(clippy::print_stderr, reason = "a test has no other way to say that it skipped")]
fn packing_the_levels_of_real_blocks_gives_their_bytes() {
    let Some(vectors) = std::env::var_os("AMBIENT_TEST_VECTORS") else {
        return eprintln!("skipped: AMBIENT_TEST_VECTORS is not set");
    };
    let text = std::fs::read_to_string(PathBuf::from(vectors).join("real-27b-blocks.json")).unwrap();
    let vectors: serde_json::Value = serde_json::from_str(&text).unwrap();
    let blocks = vectors["blocks"].as_array().unwrap();
    assert!(!blocks.is_empty());
    for block in blocks {
        let codes = std::array::from_fn(|i| (block["levels"][i].as_i64().unwrap() + 1) as u8);
        for (format, field) in [(Format::Ptq1_0, "ptq1_0_hex"), (Format::Pq2_0, "pq2_0_hex")] {
            let mut bytes = Vec::new();
            format.append(&format.pack(&codes), f16::from_f64(block["scale"].as_f64().unwrap()), &mut bytes);
            assert_eq!(hex::encode(bytes), block[field]);
        }
    }
}

#[test]
fn one_seed_gives_one_model_in_both_folded_formats() {
    let write = |format| {
        let dir = tempfile::tempdir().unwrap();
        let [target, drafter] = synth::write(&Recipe::new(Size::Tiny, format), None, dir.path()).unwrap();
        (Gguf::open(&target).unwrap(), std::fs::read(target).unwrap(), std::fs::read(drafter).unwrap())
    };
    let ((dense, dense_bytes, first_drafter), (plain, plain_bytes, second_drafter)) =
        (write(Format::Ptq1_0), write(Format::Pq2_0));
    assert!(first_drafter == second_drafter);

    let (mut blocks, mut usual_blocks) = (0, 0);
    for (dense_tensor, plain_tensor) in dense.header.tensors.iter().zip(&plain.header.tensors) {
        let ours =
            &dense_bytes[(dense.data_start + dense_tensor.offset) as usize..][..dense_tensor.bytes().unwrap() as usize];
        let theirs = &plain_bytes[(plain.data_start + plain_tensor.offset) as usize..];
        if dense_tensor.kind != TensorType::PTQ1_0 {
            assert!(theirs.starts_with(ours), "{}", dense_tensor.name);
            continue;
        }
        for (ours, theirs) in ours.chunks(28).zip(theirs.chunks(34)).step_by(37) {
            let codes: [u8; 128] = std::array::from_fn(|i| theirs[2 + i / 4] >> (2 * (i % 4)) & 3);
            assert_eq!((&ours[..26], &ours[26..]), (&Format::Ptq1_0.pack(&codes)[..26], &theirs[..2]));
            if dense_tensor.name.starts_with("blk.") {
                blocks += 1;
                usual_blocks += usize::from(codes.iter().filter(|&&code| code == 1).count() == 42);
            }
        }
    }
    assert!((96..98).contains(&(100 * usual_blocks / blocks)), "{usual_blocks} of {blocks} blocks have 42 zeros");
}
