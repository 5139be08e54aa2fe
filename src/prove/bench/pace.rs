//! One number to rank builds and settings by: how long ambient waits on an ordinary turn.

use super::statistics::prefill_rate;
use super::{Decoding, Spread};
use crate::prove::workload::{Endpoint, Reply, Room, Scale, Wire, merged, streamed};
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

/// Replies differ in length, so every turn is reckoned at this many tokens.
pub const REPLY_TOKENS: f64 = 100.0;
const TURNS_A_RUN: usize = 2;

#[derive(Clone, Debug, Serialize)]
pub struct Pace {
    pub turn_ms: Spread,
    pub first_token_ms: Option<Spread>,
    pub decoding: Option<Decoding>,
    pub prefill_tokens_per_second: Option<f64>,
}

/// A conversation that is the same for every server, however often that is restarted.
pub struct Pacer {
    size: u64,
    room: Option<Room>,
    prefill: Option<f64>,
    replies: Vec<Reply>,
}

impl Pacer {
    pub fn new(size: u64) -> Self {
        Self { size, room: None, prefill: None, replies: Vec::new() }
    }

    pub fn run(&mut self, endpoint: &Endpoint) -> Result<()> {
        let room = self.room.get_or_insert_with(|| Scale::measure(endpoint, self.size).room(0, 0));
        let fields = |seed: usize, max_tokens: u64| -> Value {
            merged(streamed(Wire::Plain.fields()), json!({"seed": seed, "max_tokens": max_tokens}))
        };
        let warm_up = endpoint.require(&room.request(&fields(0, 8)))?;
        self.prefill = self.prefill.or(prefill_rate(&warm_up));
        for _ in 0..TURNS_A_RUN {
            room.speak();
            self.replies.push(endpoint.require(&room.request(&fields(self.replies.len(), (self.size / 64).max(16))))?);
        }
        Ok(())
    }

    /// Milliseconds a token, for the conversation so far read from its start.
    pub fn time_prefill(&self, endpoint: &Endpoint) -> Result<f64> {
        let room = self.room.as_ref().context("there has been no run")?;
        let fields = merged(streamed(Wire::Plain.fields()), json!({"cache_prompt": false, "max_tokens": 1}));
        Ok(1000.0 / prefill_rate(&endpoint.require(&room.request(&fields))?).context("it read no prompt")?)
    }

    /// The time of a turn in each run.
    pub fn turn_times(&self) -> Vec<f64> {
        let turn_ms = |run: &[Reply]| {
            let first_token = Spread::of(run.iter().filter_map(|reply| reply.first_token_ms))?.median;
            Some(first_token + 1000.0 * REPLY_TOKENS / Decoding::of(run)?.tokens_per_second)
        };
        self.replies.chunks(TURNS_A_RUN).filter_map(turn_ms).collect()
    }

    pub fn pace(&self) -> Result<Pace> {
        Ok(Pace {
            turn_ms: Spread::of(self.turn_times()).context("its replies are empty")?,
            first_token_ms: Spread::of(self.replies.iter().filter_map(|reply| reply.first_token_ms)),
            decoding: Decoding::of(&self.replies),
            prefill_tokens_per_second: self.prefill,
        })
    }
}
