//! Computes a mask without visiting every token.
//!
//! Nearly all tokens are plain text. Inside a string, a grammar mostly treats all plain characters alike for some way,
//! and then a plain token's length says whether it fits. Only the few others need to be tried.

use llguidance::derivre::StateID;
use llguidance::earley::{BiasComputer, ParserRecognizer};
use llguidance::toktrie::{SimpleVob, TokEnv, TokTrie};
use regex_syntax::utf8::{Utf8Sequence, Utf8Sequences};
use std::collections::HashSet;

/// The characters that JSON does not escape, and that end no tag.
const PLAIN: [(char, char); 5] = [(' ', '!'), ('#', '='), ('?', '['), (']', '~'), ('\u{80}', char::MAX)];
/// Longer tokens, in characters, count among the others.
const LONGEST_PLAIN: usize = 16;
/// Past so many states of the lexer, trying every token is quicker.
const MOST_STATES: usize = 512;

pub struct Masks {
    environment: TokEnv,
    spellings: Vec<Utf8Sequence>,
    /// The plain tokens of at most so many characters.
    within: Vec<SimpleVob>,
    others: TokTrie,
}

impl Masks {
    pub fn new(environment: TokEnv) -> Self {
        let trie = environment.tok_trie();
        let mut within = vec![trie.alloc_token_set(); LONGEST_PLAIN + 1];
        let is_plain = |letter| PLAIN.iter().any(|&(first, last)| (first..=last).contains(&letter));
        for token in 0..trie.vocab_size() as u32 {
            let text = str::from_utf8(trie.token(token)).unwrap_or_default();
            if !text.is_empty() && text.chars().all(is_plain) {
                within.iter_mut().skip(text.chars().count()).for_each(|tokens| tokens.allow_token(token));
            }
        }
        let others = trie.filter(&within[LONGEST_PLAIN].negated());
        let spellings = PLAIN.iter().flat_map(|&(first, last)| Utf8Sequences::new(first, last)).collect();
        Self { environment, spellings, within, others }
    }

    /// The length up to which every plain token fits and past which none does, if there is one.
    fn room(&self, parser: &mut ParserRecognizer) -> Option<usize> {
        let mut states = vec![parser.lexer_state()];
        let (mut seen, mut has_looped) = (HashSet::from([states[0]]), false);
        for length in 0..LONGEST_PLAIN {
            let (mut next, has_refused) = self.after_a_character(parser, &states)?;
            if has_refused {
                return (next.is_empty() && !has_looped).then_some(length);
            }
            let reached = next.len();
            next.retain(|&state| seen.insert(state));
            has_looped |= next.len() < reached;
            if seen.len() > MOST_STATES {
                return None;
            }
            states = next;
        }
        Some(LONGEST_PLAIN)
    }

    /// The lexer's states after any plain character, and whether it refused any. `None` if one may end a lexeme,
    /// since the parser would then have a say.
    fn after_a_character(&self, parser: &mut ParserRecognizer, states: &[StateID]) -> Option<(Vec<StateID>, bool)> {
        let (lexer, mut after, mut has_refused) = (parser.lexer_mut(), Vec::new(), false);
        for spelling in &self.spellings {
            let mut reached = states.to_vec();
            for bytes in spelling {
                for state in std::mem::take(&mut reached) {
                    for byte in bytes.start..=bytes.end {
                        let next = lexer.transition_start_state(state, Some(byte), &None);
                        if next.is_dead() || next.has_lowest_match() {
                            lexer.advance(state, byte, false, &None).is_error().then_some(())?;
                            has_refused = true;
                        } else if !reached.contains(&next) {
                            reached.push(next);
                        }
                    }
                }
            }
            reached.retain(|state| !after.contains(state));
            after.extend(reached);
        }
        Some((after, has_refused))
    }
}

impl BiasComputer for Masks {
    fn compute_bias(&self, parser: &mut ParserRecognizer, start: &[u8]) -> SimpleVob {
        let (mut mask, untried) = match start.is_empty().then(|| self.room(parser)).flatten() {
            Some(length) => (self.within[length].clone(), &self.others),
            None => (self.within[0].clone(), self.trie()),
        };
        untried.add_bias(parser, &mut mask, start);
        mask
    }

    fn trie(&self) -> &TokTrie {
        self.environment.tok_trie()
    }
}

#[cfg(test)]
mod tests {
    use crate::design::Demand;
    use crate::vocabulary::{Kind, Vocabulary};
    use serde_json::json;

    #[test]
    fn a_mask_has_exactly_the_tokens_that_pass_one_by_one() {
        let pieces = ["a", "F", "7", " ", "字", "\u{1f333}", "\"", "\\n", "\n", "</parameter>", "}", ","];
        let mut seed = 1_usize;
        let mut below = |bound: usize| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % bound
        };
        let mut words: Vec<_> = (0..=u8::MAX).map(|byte| vec![byte]).collect();
        for _ in 0..600 {
            let (length, kinds) = ([3, 20][below(2)], [1, 6, pieces.len()][below(3)]);
            words.push((0..2 + below(length)).flat_map(|_| pieces[below(kinds)].bytes()).collect());
        }
        words[256..].sort();
        words.dedup();
        let count = words.len() as u32;
        let tokens = words.into_iter().map(|word| (Kind::Text, word)).chain([(Kind::Ending, b"<end>".to_vec())]);
        let vocabulary = Vocabulary::new(tokens.collect());

        let text = "aaaF7 字aaaaaaaaaaaaaa";
        for mut keywords in [
            json!({}),
            json!({"maxLength": 21}),
            json!({"minLength": 9, "maxLength": 40}),
            json!({"pattern": "[F7]{2}"}),
            json!({"pattern": "^(.{21}|aaaF.{0,20})$"}),
            json!({"pattern": "^[^x]*$", "maxLength": 21}),
        ] {
            keywords["type"] = "string".into();
            let tool = json!({"name": "f", "parameters": {"properties": {"v": keywords}}, "is_strict": true});
            let call = format!("<function=f>\n<parameter=v>\n{text}\n</parameter>\n</function>");
            for (demand, reply) in
                [(json!({"format": keywords}), format!("{text:?}")), (json!({"tools": [tool]}), call)]
            {
                let design = serde_json::from_value::<Demand>(demand).unwrap().design(false).unwrap();
                let mut matcher = vocabulary.compile(&design.lark).unwrap();
                for (at, byte) in reply.bytes().enumerate() {
                    let mask = matcher.compute_mask().unwrap();
                    for token in 0..count {
                        let passes = matcher.validate_tokens(&[token]).unwrap() == 1;
                        assert_eq!(mask.is_allowed(token), passes, "{keywords}, byte {at}, token {token}");
                    }
                    matcher.consume_token(byte.into()).unwrap();
                }
            }
        }
    }
}
