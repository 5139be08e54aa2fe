//! Follows one reply, and says which tokens may come next.
//!
//! A thought, and the prose before a call, are free. The grammar sees only what comes after them.

use crate::design::CALL_START;
use crate::library::Plan;
use crate::vocabulary::{Kind, Token, Vocabulary};
use anyhow::{Result, ensure};
use llguidance::Matcher;
use llguidance::toktrie::SimpleVob;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Thought,
    Prose,
    Held,
}

#[derive(Clone)]
struct Progress {
    stage: Stage,
    /// The end of the free text, where a tag may have begun.
    tail: Vec<u8>,
}

#[derive(Clone)]
pub struct Follower<'a> {
    vocabulary: &'a Vocabulary,
    pub plan: Arc<Plan>,
    matcher: Matcher,
    progress: Progress,
    /// The last bytes of the tags that end free text, and the length of the longest tag.
    closers: [bool; 256],
    longest_tag: usize,
    mask: Option<SimpleVob>,
}

impl<'a> Follower<'a> {
    /// `start` is the text with which the prompt has begun the reply.
    pub fn new(vocabulary: &'a Vocabulary, plan: Arc<Plan>, start: &str) -> Result<Self> {
        let (mut closers, mut longest_tag) = ([false; 256], 0);
        for tag in
            plan.design.triggers.iter().chain(plan.thought.iter().flatten()).map(String::as_str).chain([CALL_START])
        {
            tag.bytes().last().into_iter().for_each(|byte| closers[usize::from(byte)] = true);
            longest_tag = longest_tag.max(tag.len());
        }
        let is_thinking = plan.thought.as_ref().is_some_and(|[open, _]| start.trim_start().starts_with(open));
        let progress =
            Progress { stage: if is_thinking { Stage::Thought } else { after_thought(&plan) }, tail: Vec::new() };
        // A copy that shared the lexer would also share its errors.
        let matcher = plan.matcher.deep_clone();
        let mut follower = Self { vocabulary, plan, matcher, progress, closers, longest_tag, mask: None };
        ensure!(
            follower.take_text(start.as_bytes())?,
            "the last message, which the reply continues, breaks the schema"
        );
        Ok(follower)
    }

    pub fn allows(&mut self, token: Token) -> Result<bool> {
        let (kind, text) = (self.vocabulary.kind(token), self.vocabulary.text(token));
        match (self.progress.stage, kind) {
            (Stage::Held, Kind::Ending) => self.matcher.is_accepting(),
            (Stage::Held, Kind::Text) if text.is_empty() => Ok(false),
            (Stage::Held, _) => Ok(self.matcher.validate_tokens(&[token])? == 1),
            (_, Kind::Ending) => Ok(self.plan.may_end_untriggered),
            _ if !text.iter().any(|&byte| self.closers[usize::from(byte)]) => Ok(true),
            _ => {
                let held = self.advanced(text).1;
                Ok(held.is_empty() || self.vocabulary.allows(&mut self.matcher, &held)?)
            }
        }
    }

    /// A bit for each token.
    pub fn mask(&mut self) -> Result<&SimpleVob> {
        let mask = match self.mask.take() {
            Some(mask) => mask,
            None if self.progress.stage == Stage::Held => self.matcher.compute_mask_or_eos()?,
            None => {
                let mut mask = self.vocabulary.trie().alloc_token_set();
                for token in 0..self.vocabulary.trie().vocab_size() as Token {
                    mask.set(token as usize, self.allows(token)?);
                }
                mask
            }
        };
        Ok(self.mask.insert(mask))
    }

    pub fn accept(&mut self, token: Token) -> Result<()> {
        ensure!(
            self.allows(token)?,
            "every token that it allows has been ruled out, as by `ignore_eos` or `logit_bias`"
        );
        self.mask = None;
        match self.progress.stage {
            _ if self.vocabulary.kind(token) == Kind::Ending => Ok(()),
            Stage::Held => self.matcher.consume_token(token),
            _ => self.take_text(self.vocabulary.text(token)).map(drop),
        }
    }

    fn take_text(&mut self, text: &[u8]) -> Result<bool> {
        let held;
        (self.progress, held) = self.advanced(text);
        let fits = held.is_empty() || self.vocabulary.allows(&mut self.matcher, &held)?;
        if fits && !held.is_empty() {
            self.matcher.consume_tokens(&self.vocabulary.trie().greedy_tokenize(&held))?;
        }
        Ok(fits)
    }

    /// Where the reply stands after this text, and the part that is the grammar's.
    fn advanced(&self, text: &[u8]) -> (Progress, Vec<u8>) {
        let (Progress { mut stage, mut tail }, mut held) = (self.progress.clone(), Vec::new());
        for &byte in text {
            if stage == Stage::Held {
                held.push(byte);
                continue;
            }
            tail.push(byte);
            let has = |tag: &str| self.closers[usize::from(byte)] && tail.ends_with(tag.as_bytes());
            let trigger = match stage {
                Stage::Thought => Some(CALL_START).filter(|tag| has(tag) && !self.plan.design.tools.is_empty()),
                _ if self.closers[usize::from(byte)] => {
                    self.plan.design.triggers.iter().map(String::as_str).find(|it| has(it))
                }
                _ => None,
            };
            if let Some(trigger) = trigger {
                (stage, held) = (Stage::Held, trigger.into());
            } else if stage == Stage::Thought && self.plan.thought.as_ref().is_some_and(|[_, close]| has(close)) {
                stage = after_thought(&self.plan);
                tail.clear();
            }
        }
        tail.drain(..tail.len().saturating_sub(self.longest_tag));
        (Progress { stage, tail }, held)
    }
}

fn after_thought(plan: &Plan) -> Stage {
    if plan.design.triggers.is_empty() { Stage::Held } else { Stage::Prose }
}
