//! CUDA compute capabilities, written without their dot.

use crate::base::gpu::Card;
use crate::base::hint::hinted;
use anyhow::{Context, Result, anyhow};

/// The kernels use Ampere's instructions.
pub const OLDEST: u32 = 80;
pub const TESTED: [u32; 3] = [86, 89, 90];
/// The RTX 3090 and 4090.
pub const WITHOUT_A_CARD: [u32; 2] = [86, 89];

/// Reads `86`, `8.6` or `sm_86`.
pub fn parse(text: &str) -> Result<u32> {
    let digits = text.trim().trim_start_matches("sm_").replace('.', "");
    let number = digits.parse().ok().filter(|number| (10..1000).contains(number));
    number.context("write a compute capability, such as 86 for an RTX 3090 or 89 for an RTX 4090")
}

/// What was asked for, else what the cards here are, else the two cards that the engine is made for.
pub fn choose(requested: &[u32], cards: &[Card]) -> Result<Vec<u32>> {
    let usable: Vec<_> = cards.iter().map(|card| card.architecture).filter(|&number| number >= OLDEST).collect();
    let mut chosen = match (requested, cards) {
        ([], []) => WITHOUT_A_CARD.to_vec(),
        ([], [card, ..]) if usable.is_empty() => vec![card.architecture],
        ([], _) => usable,
        (requested, _) => requested.to_vec(),
    };
    chosen.sort_unstable();
    chosen.dedup();
    if chosen[0] < OLDEST {
        let error = anyhow!("sm_{} is too old: the engine needs sm_{OLDEST} (RTX 30 series) or newer", chosen[0]);
        return Err(hinted(error, "pass --arch for a newer card, or use --backend cpu or --backend vulkan"));
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cards(architectures: &[u32]) -> Vec<Card> {
        let card = |&architecture| Card {
            uuid: String::new(),
            name: String::new(),
            architecture,
            total_bytes: 0,
            free_bytes: 0,
        };
        architectures.iter().map(card).collect()
    }

    #[test]
    fn the_usual_spellings_are_read() {
        assert_eq!(["86", " 8.9", "sm_90", "12.0"].map(|text| parse(text).unwrap()), [86, 89, 90, 120]);
        assert!(["", "native", "4090", "8"].iter().all(|text| parse(text).is_err()));
    }

    #[test]
    fn the_request_wins_and_an_old_second_card_is_left_out() {
        assert_eq!(choose(&[], &[]).unwrap(), [86, 89]);
        assert_eq!(choose(&[], &cards(&[89, 61, 89])).unwrap(), [89]);
        assert_eq!(choose(&[120, 86], &cards(&[89])).unwrap(), [86, 120]);
        assert!(choose(&[], &cards(&[75])).is_err());
        assert!(choose(&[89, 75], &[]).is_err());
    }
}
