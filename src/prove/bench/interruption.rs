//! A warm room's turns on a server whose only slot is busy with long work.

use super::Spread;
use super::company::TURN_TOKENS;
use crate::prove::workload::{Endpoint, Scale, merged, streamed};
use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use std::thread;
use std::time::Duration;

const LONG_REPLY: u64 = 4096;
const TURNS_ALONE: usize = 10;
/// Between turns, in turns' times. The long work so has well over the share that it could claim by force.
const PAUSE: f64 = 2.0;

#[derive(Debug, Serialize)]
pub struct Interruption {
    pub beside: String,
    pub turns: usize,
    pub turn_ms: Option<Spread>,
}

/// The first is of the turns alone.
pub(super) fn measure(endpoint: &Endpoint, scale: &Scale, session: u64) -> Result<Vec<Interruption>> {
    let whole = |request| streamed(merged(request, json!({"ignore_eos": true})));
    let mut room = scale.room_at(session, scale.shrink(Scale::TYPICAL_PROMPT));
    let mut turn = || {
        room.speak();
        endpoint.require(&whole(room.prose_request(scale.shrink(TURN_TOKENS).max(8)))).map(|reply| reply.total_ms)
    };
    turn()?;
    let alone = Interruption::of("nothing".to_owned(), (0..TURNS_ALONE).map(|_| turn()).collect::<Result<_>>()?);
    let pause = Duration::from_secs_f64(PAUSE * alone.turn_ms.map_or(0.0, |ms| ms.median) / 1000.0);
    let mut beside = |long: Value| {
        thread::scope(|scope| {
            let (running, mut times) = (scope.spawn(|| endpoint.require(&long)), Vec::new());
            thread::sleep(pause);
            while !running.is_finished() {
                times.push(turn()?);
                thread::sleep(pause);
            }
            running.join().expect("asking does not panic").map(|reply| (reply, times))
        })
    };
    let (reply, beside_reply) = beside(whole(scale.room_at(session + 1, 128).prose_request(scale.shrink(LONG_REPLY))))?;
    let cold = scale.room_at(session + 2, scale.shrink(Scale::CEILING)).prose_request(1);
    let (prompt, beside_prompt) = beside(whole(merged(cold, json!({"cache_prompt": false}))))?;
    Ok(vec![
        alone,
        Interruption::of(format!("a reply of {} tokens", reply.completion_tokens.unwrap_or(0)), beside_reply),
        Interruption::of(format!("a cold prompt of {} tokens", prompt.prompt_tokens.unwrap_or(0)), beside_prompt),
    ])
}

impl Interruption {
    fn of(beside: String, times: Vec<f64>) -> Self {
        Self { beside, turns: times.len(), turn_ms: Spread::of(times) }
    }
}
