//! Whether an endpoint suits ambient: the replay in both wire profiles, and what its replies show.

use super::check::{Check, first_failure};
use super::conformance;
use crate::base::progress::say;
use crate::prove::bench::events::{self, EventSummary};
use crate::prove::workload::replay::Replay;
use crate::prove::workload::{Endpoint, Scale, Wire, merged};
use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use std::time::{Duration, Instant};

const FREED_WITHIN: Duration = Duration::from_secs(5);
/// A stock server looks for a closed connection after a second in which it answers no one, us included.
const QUIET_SPELL: Duration = Duration::from_millis(1200);

#[derive(Clone, Copy)]
pub struct Workload {
    pub size: u64,
    /// Ordinary turns in each wire profile.
    pub turns: usize,
    pub session: u64,
    pub synthetic: bool,
}

#[derive(Serialize)]
pub struct Replayed {
    pub wire: Wire,
    pub events: Vec<EventSummary>,
}

pub fn check(endpoint: &Endpoint, workload: Workload, replays: &mut Vec<Replayed>) -> Result<Vec<Check>> {
    let (scale, mut all_checks) = (Scale::measure(endpoint, workload.size), Vec::new());
    for (offset, wire) in (1..).zip(Wire::BOTH) {
        say!("  Replaying ambient's {wire} client");
        let (session, turns) = (workload.session + offset, workload.turns);
        let calls = Replay { endpoint, scale, fields: wire.fields(), session, turns, rooms: 1 }.run()?;
        let events = events::summarise(&calls, wire.deadline());
        let mut checks = conformance::check(wire, &calls, &events, workload.synthetic);
        if first_failure(&checks).is_none() {
            checks.push(disconnect(endpoint, wire)?);
        }
        let named = |check: Check| Check { name: format!("{}, {wire}", check.name), ..check };
        all_checks.extend(checks.into_iter().map(named));
        replays.push(Replayed { wire, events });
    }
    Ok(all_checks)
}

/// Hangs up on a reply that would run long, and sees whether the server lets go of it.
fn disconnect(endpoint: &Endpoint, wire: Wire) -> Result<Check> {
    const NAME: &str = "disconnect";
    let short = json!({"messages": [{"role": "user", "content": "Count upwards, and never stop."}], "max_tokens": 1});
    let endless = json!({"max_tokens": 4096, "ignore_eos": true, "stream": wire == Wire::Streaming});
    endpoint.abandon(&merged(short.clone(), endless))?;
    let hung_up = Instant::now();
    std::thread::sleep(Duration::from_millis(100));
    let is_busy = |slot: &serde_json::Value| slot["is_processing"] == true;
    while endpoint.look_up("/slots").as_array().is_some_and(|slots| slots.iter().any(is_busy)) {
        if hung_up.elapsed() > FREED_WITHIN {
            let detail = format!("a slot was still busy {} s after the client hung up", FREED_WITHIN.as_secs());
            return Ok(Check::that(NAME, false, detail));
        }
        std::thread::sleep(QUIET_SPELL);
    }
    let (reply, waited) = (endpoint.ask(&short)?, hung_up.elapsed());
    let answered = format!("the next call was answered {} ms after a hang-up", waited.as_millis());
    Ok(match reply.fault {
        Some(fault) => Check::that(NAME, false, format!("the call after a hang-up failed: {fault}")),
        None => Check::that(NAME, waited < wire.deadline(), answered),
    })
}
