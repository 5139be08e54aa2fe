use super::{fuzz_rounds, mutate};
use crate::fuzz::{TARGETS, Target};

#[test]
fn no_damaged_file_makes_a_parser_panic_or_write_outside_its_folder() {
    let splices: [&[u8]; 10] =
        [&[0; 4], &[0; 8], &[0xff; 4], &[0xff; 8], &[0, 0, 0, 0x80], &[42, 0, 0, 0], b"../", b"/", b"7777777", b"L"];
    for Target { name, seeds, run } in TARGETS {
        let seeds = seeds();
        seeds.iter().for_each(|seed| run(seed).unwrap());
        let is_accepted = |seed: &u64| {
            let mut random = fastrand::Rng::with_seed(*seed);
            let mut bytes = seeds[random.usize(..seeds.len())].clone();
            mutate(&mut bytes, &mut random, &splices);
            run(&bytes).is_ok()
        };
        let accepted = (0..fuzz_rounds()).filter(is_accepted).count() as u64;
        assert!(0 < accepted && accepted < fuzz_rounds(), "{name} accepted {accepted}");
    }
}
