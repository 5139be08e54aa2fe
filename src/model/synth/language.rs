//! The planted language: which token may follow which, written into the embedding and the head.
//!
//! A row has three parts: two halves and a shared part. An embedding half *offers* a key, which is
//! a ternary pattern; a head half that *seeks* the same key gets a high logit. A word offers two
//! keys, each sought by one successor, and the layers break the tie between the two.

use super::random::Random;
use super::vocabulary::{Token, Vocabulary};

/// Seeds a pattern.
pub type Key = u64;

/// The logit of a word's two successors, before the layers disturb it.
const SUCCESSOR_LOGIT: f32 = 24.0;
/// Every embedding offers this key in its shared part, so seeking it is a constant bias.
const ALWAYS: Key = 0;
const SHARED: usize = 2;

/// A second way to close a thought, since the token after `</think>` could not know that tools are on offer.
const CLOSE_THEN_CALL: &str = "\n</think>\n\n";
/// The fixed steps of a tool call.
const MARKUP_STEPS: [(&str, &str); 3] =
    [("<tool_call>", "\n<function="), ("\n</parameter>\n", "</function>\n"), ("</function>\n", "</tool_call>")];

/// Biases that decide only where a grammar bars the words. They close what is open.
const PREFERENCES: [(&str, f32); 6] =
    [("{", 12.0), ("}", 9.0), ("]", 7.0), (">\n", 10.0), ("<parameter=", 4.0), ("\n</parameter>\n", 8.0)];

pub struct Language {
    /// Per token and part.
    pub offers: Vec<[Key; 3]>,
    /// Per token and part: the key and the logit it earns. Parts that seek nothing are zero.
    pub seeks: Vec<[Option<(Key, f32)>; 3]>,
    random: Random,
}

impl Language {
    /// Of more than so many `words`, it takes those with the highest ids, where a cut of the vocabulary would lose them.
    pub fn new(seed: u64, vocabulary: &Vocabulary, words: u32) -> Self {
        let mut random = Random::new(seed, "language");
        let [prose, thought, thought_before_call, argument, json_string] = [(); 5].map(|()| random.bits());
        let [stop, call, end_thought, end_before_call, end_argument, end_string] = [(); 6].map(|()| random.bits());
        let tokens = vocabulary.token_count();
        let mut language = Self {
            offers: (0..tokens).map(|_| [prose, random.bits(), ALWAYS]).collect(),
            seeks: vec![[None; 3]; tokens],
            random,
        };

        // Each kind of passage has words of its own, which is how one token knows where it stands.
        let mut unused = &vocabulary.words[vocabulary.words.len().saturating_sub(words as usize)..];
        let sixteenth = unused.len() / 16;
        for (start, sixteenths, length, end) in [
            (prose, 10, 48, [call, stop]),
            (thought, 2, 24, [end_thought; 2]),
            (thought_before_call, 2, 24, [end_before_call; 2]),
            (argument, 1, 6, [end_argument; 2]),
            (json_string, 1, 6, [end_string; 2]),
        ] {
            let words = unused.split_off(..sixteenths * sixteenth).expect("the shares add up to 16");
            language.plant_passage(words.to_vec(), length, start, end);
        }

        let id = |piece| vocabulary.id(piece) as usize;
        // The whitespace cues are what the chat template ends its prompts with.
        for (piece, key) in [
            ("\n", thought),
            (" \n", thought_before_call),
            ("\n\n\n", call),
            (CLOSE_THEN_CALL, call),
            (">\n", argument),
            ("\"", json_string),
        ] {
            language.offers[id(piece)][0] = key;
        }
        language.offers[id("</tool_call>")][1] = stop;
        // Stopping outbids calling, so prose ends in a call only when a grammar demands one.
        language.seeks[id("<|im_end|>")][1] = Some((stop, 2.0 * SUCCESSOR_LOGIT));
        for (piece, key) in [
            ("<tool_call>", call),
            ("</think>", end_thought),
            (CLOSE_THEN_CALL, end_before_call),
            ("\n</parameter>\n", end_argument),
            ("\"", end_string),
        ] {
            language.seeks[id(piece)][0] = Some((key, SUCCESSOR_LOGIT));
        }
        for (piece, next) in MARKUP_STEPS {
            let key = language.random.bits();
            language.offers[id(piece)][0] = key;
            language.seeks[id(next)][0] = Some((key, SUCCESSOR_LOGIT));
        }
        for (piece, logit) in PREFERENCES {
            language.seeks[id(piece)][SHARED] = Some((ALWAYS, logit));
        }
        // A string that one of these opened would never end, since only the lone quote leads to its words.
        for token in vocabulary.compound_openers() {
            language.seeks[token][SHARED] = Some((ALWAYS, -SUCCESSOR_LOGIT));
        }
        language
    }

    /// Deals the words into `length` ranks, each leading to the next, so that no passage can loop.
    fn plant_passage(&mut self, mut words: Vec<Token>, length: usize, start: Key, end: [Key; 2]) {
        self.random.shuffle(&mut words);
        let per_rank = words.len() / length;
        let mut offered: Vec<[Key; 2]> = (0..per_rank).map(|_| [start, self.random.bits()]).collect();
        for (rank, words) in words.chunks_exact(per_rank).take(length).enumerate() {
            // Rotating the second halves gives each word two different successors.
            let turn = 1 + self.random.below(per_rank - 1);
            for (at, &word) in words.iter().enumerate() {
                let sought = [offered[at][0], offered[(at + turn) % per_rank][1]];
                self.seeks[word as usize][..SHARED].copy_from_slice(&sought.map(|key| Some((key, SUCCESSOR_LOGIT))));
            }
            for (keys, &word) in offered.iter_mut().zip(words) {
                *keys = if rank + 1 == length { end } else { [self.random.bits(), self.random.bits()] };
                self.offers[word as usize][..SHARED].copy_from_slice(keys);
            }
        }
    }
}

/// How many of a row's blocks each part takes.
pub fn part_lengths(blocks: usize) -> [usize; 3] {
    let half = blocks * 3 / 8;
    [half, half, blocks - 2 * half]
}
