//! Requests in company: several at once, and a warm room's turn beside a long prompt.

use super::{Decoding, Spread};
use crate::prove::workload::{Endpoint, Reply, Scale, merged, streamed};
use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use std::time::Instant;

const MOST_AT_ONCE: u64 = 8;
const SHORT_PROMPT: u64 = 128;
pub(super) const TURN_TOKENS: u64 = 60;

/// Each spread is over the runs.
#[derive(Debug, Serialize)]
pub struct Company {
    pub at_once: Vec<AtOnce>,
    pub beside: Beside,
}

#[derive(Debug, Serialize)]
pub struct AtOnce {
    pub requests: u64,
    pub round_ms: Option<Spread>,
    pub total_tokens_per_second: Option<Spread>,
    pub acceptance: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Beside {
    pub prompt_tokens: Option<u64>,
    pub turn_alone_ms: Option<Spread>,
    pub turn_beside_ms: Option<Spread>,
    pub prompt_alone_ms: Option<Spread>,
    pub prompt_beside_ms: Option<Spread>,
}

impl Company {
    pub(super) fn measure(endpoint: &Endpoint, scale: &Scale, session: u64, slots: u64, runs: u16) -> Result<Self> {
        let counts = (0..=slots.min(MOST_AT_ONCE).ilog2()).map(|power| 1 << power);
        let at_once = counts.map(|requests| AtOnce::measure(endpoint, scale, session, requests, slots, runs));
        Ok(Self { at_once: at_once.collect::<Result<_>>()?, beside: Beside::measure(endpoint, scale, session, runs)? })
    }
}

/// Replies of a fixed length keep each other company to the end.
fn on_slot(slot: u64, request: Value) -> Value {
    streamed(merged(request, json!({"id_slot": slot, "ignore_eos": true})))
}

impl AtOnce {
    fn measure(endpoint: &Endpoint, scale: &Scale, session: u64, count: u64, slots: u64, runs: u16) -> Result<Self> {
        let max_tokens = (scale.size / 128).clamp(8, 256);
        let request = |number| scale.room_at(session + number, SHORT_PROMPT).prose_request(max_tokens);
        let requests: Vec<_> = (0..count).map(|number| on_slot(number * slots / count, request(number))).collect();
        // The first time reads the prompts.
        endpoint.require_at_once(&requests)?;
        let timed = || {
            let started = Instant::now();
            let replies = endpoint.require_at_once(&requests)?;
            let tokens: u64 = replies.iter().filter_map(|reply| reply.completion_tokens).sum();
            Ok((tokens as f64 / started.elapsed().as_secs_f64(), replies))
        };
        let (rates, replies): (Vec<f64>, Vec<Vec<Reply>>) = (0..runs).map(|_| timed()).collect::<Result<_>>()?;
        Ok(Self {
            requests: count,
            round_ms: Spread::of(replies.iter().filter_map(|replies| Decoding::of(replies)?.round_ms)),
            total_tokens_per_second: Spread::of(rates),
            acceptance: Decoding::of(replies.iter().flatten()).and_then(|all| all.acceptance),
        })
    }
}

impl Beside {
    fn measure(endpoint: &Endpoint, scale: &Scale, session: u64, runs: u16) -> Result<Self> {
        let mut room = scale.room_at(session + MOST_AT_ONCE, scale.shrink(Scale::TYPICAL_PROMPT));
        let mut turn = || {
            room.speak();
            on_slot(0, room.prose_request(scale.shrink(TURN_TOKENS).max(8)))
        };
        let long = scale.room_at(session + MOST_AT_ONCE + 1, scale.shrink(Scale::AFTER_TRIM)).prose_request(1);
        let long = on_slot(1, merged(long, json!({"cache_prompt": false})));
        endpoint.require(&turn())?;
        let mut all = Vec::new();
        for _ in 0..runs {
            let (turn_alone, prompt_alone) = (endpoint.require(&turn())?, endpoint.require(&long)?);
            let (prompt_beside, turn_beside) = endpoint.require_beside(&long, &prompt_alone, &turn())?;
            all.push([turn_alone, turn_beside, prompt_alone, prompt_beside]);
        }
        let [turn_alone_ms, turn_beside_ms, prompt_alone_ms, prompt_beside_ms] =
            [0, 1, 2, 3].map(|kind| Spread::of(all.iter().map(|run| run[kind].total_ms)));
        let prompt_tokens = all.first().and_then(|run| run[2].prompt_tokens);
        Ok(Self { prompt_tokens, turn_alone_ms, turn_beside_ms, prompt_alone_ms, prompt_beside_ms })
    }
}
