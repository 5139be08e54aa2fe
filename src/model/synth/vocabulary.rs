//! A byte-level BPE vocabulary, of our own making or from a file, with the model's added tokens after it.

use super::FEWEST_WORDS;
use super::geometry::Size;
use super::random::Random;
use anyhow::{Result, ensure};
use std::collections::HashMap;

const COMMON_WORDS: &str = include_str!("words.txt");
const COMMON_HANZI: &str = include_str!("hanzi.txt");
const HANZI: std::ops::RangeInclusive<char> = '\u{4e00}'..='\u{9fa5}';
const LETTERS_BY_FREQUENCY: &str = "etaoinsrhldcumpgfywbvkxjqz";

/// Pieces of markup that the language needs as single tokens.
const MARKUP: [&str; 9] = [
    "\n\n",
    "\n\n\n",
    " \n",
    ">\n",
    "\n<function=",
    "<parameter=",
    "\n</parameter>\n",
    "</function>\n",
    "\n</think>\n\n",
];

const ADDED: &str = "<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> \
    <|box_start|> <|box_end|> <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> \
    <|image_pad|> <|video_pad|> <tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> \
    <|fim_pad|> <|repo_name|> <|file_sep|> <tool_response> </tool_response> <think> </think> \
    <|audio_start|> <|audio_end|> <tts_pad> <tts_text_bos> <tts_text_eod> <tts_text_bos_single> <|audio_pad|>";
/// The 33 added tokens and the unused fillers after them.
const ADDED_AND_FILLERS: usize = 276;

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

pub type Token = u32;

#[derive(Default)]
pub struct Vocabulary {
    pieces: Vec<Vec<u8>>,
    ids: HashMap<Vec<u8>, Token>,
    merges: Vec<(Token, Token)>,
    ranks: HashMap<(Token, Token), usize>,
    normal_count: usize,
    first_filler: usize,
    /// The tokens that are a whole word. The language takes the last of them.
    pub words: Vec<Token>,
}

impl Vocabulary {
    pub fn new(size: Size) -> Self {
        let total = size.geometry().vocabulary as usize;
        let mut vocabulary = Self { normal_count: total - ADDED_AND_FILLERS, ..Self::default() };
        let (plain, escaped): (Vec<u8>, Vec<u8>) = (0..=255).partition(|&byte| stands_for_itself(byte));
        for byte in plain.into_iter().chain(escaped) {
            vocabulary.add(vec![byte]);
        }
        vocabulary.learn_common_text();
        if size != Size::Tiny {
            vocabulary.learn_rare_text();
        }
        vocabulary.invent_words();
        vocabulary.finish()
    }

    /// From distinct pieces in the order of their ranks, each of which is also its id.
    pub fn of_ranks(pieces: Vec<Vec<u8>>) -> Result<Self> {
        let mut vocabulary = Self { normal_count: pieces.len(), ..Self::default() };
        for (rank, piece) in pieces.into_iter().enumerate() {
            ensure!(!ADDED.split(' ').any(|added| added.as_bytes() == piece), "rank {rank} is an added token");
            ensure!(vocabulary.add(piece) as usize == rank, "rank {rank} repeats an earlier token");
        }
        let lacking = (0..=255).find(|byte| !vocabulary.ids.contains_key(&[*byte][..]));
        ensure!(lacking.is_none(), "it has no token for the byte {}", lacking.unwrap_or_default());
        vocabulary.merges = (0..vocabulary.normal_count).filter_map(|rank| vocabulary.halves(rank)).collect();
        let words = (0..).zip(&vocabulary.pieces).filter(|(_, piece)| str::from_utf8(piece).is_ok_and(is_word));
        vocabulary.words = words.map(|(token, _)| token).collect();
        ensure!(vocabulary.words.len() >= FEWEST_WORDS as usize, "it has fewer than {FEWEST_WORDS} whole words");
        // Each language lies in a range of ids, and any end of the list should have them all.
        Random::new(0, "words").shuffle(&mut vocabulary.words);
        Ok(vocabulary.finish())
    }

    /// The pair whose merge makes the token of this rank, when only lower ranks have been merged.
    fn halves(&self, rank: usize) -> Option<(Token, Token)> {
        let piece = &self.pieces[rank];
        let id = |start: usize, end: usize| self.ids.get(&piece[start..end]).copied();
        let mut cuts: Vec<usize> = (0..=piece.len()).collect();
        while cuts.len() > 3 {
            let merges = (1..cuts.len() - 1).filter_map(|at| Some((id(cuts[at - 1], cuts[at + 1])?, at)));
            cuts.remove(merges.filter(|merge| (merge.0 as usize) < rank).min()?.1);
        }
        id(0, cuts[1]).zip(id(cuts[1], *cuts.get(2)?))
    }

    /// Markup that the vocabulary lacks takes the place of fillers. No merge makes it, so only the model writes it.
    fn finish(mut self) -> Self {
        for piece in ADDED.split(' ').chain(MARKUP) {
            self.add(piece.into());
        }
        self.first_filler = self.pieces.len();
        for id in self.first_filler..self.normal_count + ADDED_AND_FILLERS {
            self.add(format!("[PAD{id}]").into());
        }
        self
    }

    /// The id of a piece that the vocabulary is known to have.
    pub fn id(&self, piece: &str) -> Token {
        self.ids[piece.as_bytes()]
    }

    /// The tokens that open a string or an array beside other characters, as `":"` and `[]` do.
    pub fn compound_openers(&self) -> impl Iterator<Item = usize> {
        let is_one = |piece: &[u8]| piece.len() > 1 && piece.iter().any(|byte| b"\"[".contains(byte));
        (0..self.normal_count).filter(move |&token| is_one(&self.pieces[token]))
    }

    pub fn token_count(&self) -> usize {
        self.pieces.len()
    }

    pub fn token_texts(&self) -> Vec<String> {
        self.pieces.iter().map(|piece| spell(piece)).collect()
    }

    pub fn merge_texts(&self) -> Vec<String> {
        let text = |token: Token| spell(&self.pieces[token as usize]);
        self.merges.iter().map(|&(left, right)| text(left) + " " + &text(right)).collect()
    }

    pub fn token_types(&self) -> Vec<i32> {
        let mut types = vec![NORMAL; self.normal_count];
        let is_visible = |added: &str| added.contains("tool_") || added.contains("think");
        types.extend(ADDED.split(' ').map(|added| if is_visible(added) { USER_DEFINED } else { CONTROL }));
        types.resize(self.first_filler, NORMAL);
        types.resize(self.pieces.len(), UNUSED);
        types
    }

    fn learn_common_text(&mut self) {
        for markup in MARKUP {
            self.learn(markup);
        }
        for word in COMMON_WORDS.split_whitespace() {
            let token = self.learn(&format!(" {word}"));
            self.words.push(token);
        }
        for character in common_hanzi().chain("，。？！：、".chars()) {
            self.learn(&character.to_string());
        }
        let letters = self.letters(12);
        self.merge_all(&letters, &letters);
    }

    /// Brings other English near three characters a token, and Chinese to one token a character or better.
    fn learn_rare_text(&mut self) {
        for word in COMMON_WORDS.split_whitespace() {
            let capitalised = word[..1].to_uppercase() + &word[1..];
            for form in [word.to_owned(), format!(" {capitalised}"), capitalised] {
                self.learn(&form);
            }
        }
        let letters = self.letters(26);
        let mut starts = self.merge_all(&[self.id(" ")], &letters);
        let pairs = self.merge_all(&letters, &letters);
        let frequent = self.letters(15);
        let frequent_pairs = self.merge_all(&frequent, &frequent);
        starts.extend(&frequent_pairs);
        self.merge_all(&starts, &frequent_pairs);
        self.merge_all(&pairs, &letters);
        for character in HANZI {
            self.learn(&character.to_string());
        }
        let hanzi: Vec<Token> = common_hanzi().map(|character| self.id(&character.to_string())).collect();
        self.merge_all(&hanzi, &hanzi);
    }

    /// Fills the remaining ids by adding a syllable to an earlier word or to a space.
    fn invent_words(&mut self) {
        let ids = |letters: &str| letters.chars().map(|letter| self.id(&letter.to_string())).collect::<Vec<_>>();
        let (consonants, vowels) = (ids("bdfgklmnprstvz"), ids("aeiou"));
        let syllables = self.merge_all(&consonants, &vowels);
        let mut stems = self.merge_all(&[self.id(" ")], &syllables);
        let mut random = Random::new(0, "words");
        for stem in 0.. {
            for _ in 0..syllables.len() / 2 {
                let known = self.pieces.len();
                if known == self.normal_count {
                    return;
                }
                let word = self.merge(stems[stem], syllables[random.below(syllables.len())]);
                if word as usize == known {
                    stems.push(word);
                    self.words.push(word);
                }
            }
        }
    }

    fn letters(&self, most_frequent: usize) -> Vec<Token> {
        (0..most_frequent).map(|rank| self.id(&LETTERS_BY_FREQUENCY[rank..=rank])).collect()
    }

    /// Adds the merges that make `text` one token. They rank last, so what was learnt before stays.
    fn learn(&mut self, text: &str) -> Token {
        let mut tokens: Vec<Token> = text.bytes().map(|byte| self.ids[&[byte][..]]).collect();
        while tokens.len() > 1 {
            let rank = |at: &usize| self.ranks.get(&(tokens[*at], tokens[at + 1])).copied().unwrap_or(usize::MAX);
            let at = (0..tokens.len() - 1).min_by_key(rank).expect("two tokens are a pair");
            let right = tokens.remove(at + 1);
            tokens[at] = self.merge(tokens[at], right);
        }
        tokens[0]
    }

    fn merge_all(&mut self, lefts: &[Token], rights: &[Token]) -> Vec<Token> {
        let pairs = lefts.iter().flat_map(|&left| rights.iter().map(move |&right| (left, right)));
        pairs.map(|(left, right)| self.merge(left, right)).collect()
    }

    fn merge(&mut self, left: Token, right: Token) -> Token {
        self.ranks.entry((left, right)).or_insert_with(|| {
            self.merges.push((left, right));
            self.merges.len()
        });
        self.add([&self.pieces[left as usize][..], &self.pieces[right as usize]].concat())
    }

    fn add(&mut self, piece: Vec<u8>) -> Token {
        *self.ids.entry(piece).or_insert_with_key(|piece| {
            self.pieces.push(piece.clone());
            self.pieces.len() as Token - 1
        })
    }
}

/// A space and Latin letters, or Chinese characters.
fn is_word(text: &str) -> bool {
    match text.strip_prefix(' ') {
        Some(letters) => letters.len() > 1 && letters.bytes().all(|letter| letter.is_ascii_lowercase()),
        None => text.chars().all(|character| HANZI.contains(&character)),
    }
}

fn common_hanzi() -> impl Iterator<Item = char> {
    COMMON_HANZI.chars().filter(|character| !character.is_whitespace())
}

fn stands_for_itself(byte: u8) -> bool {
    matches!(byte, 33..=126 | 161..=172 | 174..=255)
}

/// GPT-2's spelling of bytes: the unprintable ones become U+0100 onward, in order.
fn spell(piece: &[u8]) -> String {
    let letter = |&byte: &u8| {
        let code = match u32::from(byte) {
            code if stands_for_itself(byte) => code,
            code @ 0..=32 => 256 + code,
            code @ 127..=160 => 256 + 33 + code - 127,
            _ => 256 + 67,
        };
        char::from_u32(code).expect("below the surrogates")
    };
    piece.iter().map(letter).collect()
}
