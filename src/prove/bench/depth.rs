//! Prefill, cached turns and greedy decoding at one depth of context.

use super::statistics::prefill_rate;
use super::{Decoding, Spread};
use crate::prove::workload::{Endpoint, Reply, Scale, streamed};
use anyhow::Result;
use serde::Serialize;

const CACHED_TURNS: usize = 3;

/// A cold request, then cached ones.
pub struct Run {
    cold: Reply,
    cached: Vec<Reply>,
}

/// Each spread is over the runs.
#[derive(Debug, Serialize)]
pub struct Depth {
    pub depth: u64,
    pub prompt_tokens: Option<u64>,
    pub prefill_tokens_per_second: Option<Spread>,
    pub cached_first_token_ms: Option<Spread>,
    pub decode_tokens_per_second: Option<Spread>,
    pub round_ms: Option<Spread>,
    pub acceptance: Option<f64>,
}

pub fn run(endpoint: &Endpoint, scale: &Scale, session: u64, depth: u64) -> Result<Run> {
    let (mut room, max_tokens) = (scale.room_at(session, depth), (scale.size / 64).clamp(16, 96));
    let mut turn = || {
        room.speak();
        endpoint.require(&streamed(room.prose_request(max_tokens)))
    };
    Ok(Run { cold: turn()?, cached: (0..CACHED_TURNS).map(|_| turn()).collect::<Result<_>>()? })
}

impl Depth {
    pub fn of(depth: u64, runs: &[Run]) -> Self {
        let over_runs = |figure: fn(&Run) -> Option<f64>| Spread::of(runs.iter().filter_map(figure));
        Self {
            depth,
            prompt_tokens: runs.first().and_then(|run| run.cold.prompt_tokens),
            prefill_tokens_per_second: over_runs(|run| prefill_rate(&run.cold)),
            cached_first_token_ms: over_runs(|run| {
                Some(Spread::of(run.cached.iter().filter_map(|reply| reply.first_token_ms))?.median)
            }),
            decode_tokens_per_second: over_runs(|run| Some(Decoding::of(&run.cached)?.tokens_per_second)),
            round_ms: over_runs(|run| Decoding::of(&run.cached)?.round_ms),
            acceptance: Decoding::of(runs.iter().flat_map(|run| &run.cached)).and_then(|all| all.acceptance),
        }
    }
}
