//! A model's tokens as llguidance sees them, and grammars compiled for them.

use crate::masks::Masks;
use anyhow::{Result, anyhow};
use llguidance::api::{ParserLimits, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use std::sync::{Arc, LazyLock};

pub type Token = u32;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    /// It adds nothing to a reply's text.
    Control,
    Ending,
}

/// A token for each byte, which is enough to try a grammar on text.
pub static BYTES: LazyLock<Vocabulary> = LazyLock::new(|| Vocabulary::of_bytes(0));

pub struct Vocabulary {
    factory: ParserFactory,
    masks: Arc<Masks>,
    kinds: Vec<Kind>,
}

pub fn limits() -> ParserLimits {
    ParserLimits {
        // A row has an item for each tool that may be called.
        max_items_in_row: 20_000,
        initial_lexer_fuel: 20_000_000,
        step_lexer_fuel: 2_000_000,
        // A raw grammar takes a step of the parser for each character of each token.
        step_max_items: 2_000_000,
        verbose_errors: false,
        ..ParserLimits::default()
    }
}

impl Vocabulary {
    /// It has at least so many tokens, for a grammar that names tokens by their numbers.
    pub fn of_bytes(least: usize) -> Self {
        let mut tokens: Vec<_> = (0..=u8::MAX).map(|byte| (Kind::Text, vec![byte])).collect();
        tokens.push((Kind::Ending, b"<end>".to_vec()));
        tokens.resize(least.max(tokens.len()), (Kind::Text, Vec::new()));
        Self::new(tokens)
    }

    pub fn new(tokens: Vec<(Kind, Vec<u8>)>) -> Self {
        const MARKER: u8 = TokTrie::SPECIAL_TOKEN_MARKER;
        let kinds: Vec<_> = tokens.iter().map(|(kind, _)| *kind).collect();
        let endings: Vec<_> =
            (0..kinds.len() as Token).filter(|&token| kinds[token as usize] == Kind::Ending).collect();
        let spelling = |(kind, text): (Kind, Vec<u8>)| match kind {
            Kind::Text if text.first() == Some(&MARKER) => Vec::new(),
            Kind::Text => text,
            _ => [vec![MARKER], text].concat(),
        };
        let words: Vec<_> = tokens.into_iter().map(spelling).collect();
        let mut trie =
            TokTrie::from(&TokRxInfo::new(words.len() as u32, endings.first().copied().unwrap_or(0)), &words);
        if endings.len() > 1 {
            trie = trie.with_eos_tokens(&endings);
        }
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let factory = ParserFactory::new(&environment, InferenceCapabilities::default(), &[]);
        let mut factory = factory.expect("only a slice can be faulty");
        *factory.quiet().limits_mut() = limits();
        Self { factory, masks: Arc::new(Masks::new(environment)), kinds }
    }

    pub fn trie(&self) -> &TokTrie {
        self.factory.tok_env().tok_trie()
    }

    pub fn kind(&self, token: Token) -> Kind {
        self.kinds[token as usize]
    }

    /// What the token adds to a reply.
    pub fn text(&self, token: Token) -> &[u8] {
        if self.kind(token) == Kind::Text { self.trie().token(token) } else { &[] }
    }

    pub fn compile(&self, lark: &str) -> Result<Matcher> {
        // The lines after the first quote the grammar, which the client has never seen.
        let brief = |error: anyhow::Error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default());
        let mut parser = self.factory.create_parser(TopLevelGrammar::from_lark(lark.to_owned())).map_err(brief)?;
        parser.bias_computer = self.masks.clone();
        Ok(Matcher::new(Ok(parser)))
    }

    /// Whether the matcher could go on with this text.
    pub fn allows(&self, matcher: &mut Matcher, text: &[u8]) -> Result<bool> {
        let tokens = self.trie().greedy_tokenize(text);
        Ok(self.trie().decode(&tokens) == text && matcher.validate_tokens(&tokens)? == tokens.len())
    }
}
