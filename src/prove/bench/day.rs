//! What a day asks of the cache beyond ordinary turns: new conversations, many rooms, pauses and restarts.

use super::{Contender, Spread};
use crate::prove::workload::{Endpoint, Reply, Room, Scale, Wire, merged, streamed};
use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use std::thread;
use std::time::{Duration, Instant};

const ROOMS: u64 = 4;
const TURNS: usize = 3;
/// Longer than llama.cpp keeps a captured graph.
const PAUSE: Duration = Duration::from_secs(13);
const COPIED_WITHIN: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize)]
pub struct Case {
    pub case: &'static str,
    /// To the first token, or for a stall the longest wait between two tokens of the running reply.
    pub ms: Option<Spread>,
    pub processed_tokens: Option<Spread>,
}

impl Case {
    fn of(case: &'static str, replies: &[Reply]) -> Self {
        Self {
            case,
            ms: Spread::of(replies.iter().filter_map(|reply| reply.first_token_ms)),
            processed_tokens: Spread::of(replies.iter().filter_map(|reply| Some(reply.processed_tokens()? as f64))),
        }
    }
}

/// Leaves a server of our own stopped.
pub(super) fn measure(contender: &mut Contender, scale: &Scale, session: u64, slots: u64) -> Result<Vec<Case>> {
    let mut rooms: Vec<_> = (0..ROOMS).map(|number| scale.room(session, number)).collect();
    let pause = match contender.prepared() {
        Some(prepared) if prepared.is_on_cpu() => Duration::ZERO,
        _ => PAUSE.mul_f64((scale.size as f64 / Scale::FULL as f64).min(1.0)),
    };
    let mut cases = contender.serve(|endpoint| {
        let mut turn_of = |number: usize| turn(endpoint, &mut rooms[number % ROOMS as usize]);
        let early = (0..=TURNS).map(|_| turn_of(0)).collect::<Result<Vec<_>>>()?;
        let all = (1..(1 + TURNS) * ROOMS as usize + 1).map(&mut turn_of).collect::<Result<Vec<_>>>()?;
        thread::sleep(pause);
        let mut cases = vec![
            Case::of("turns 2 to 4 of a new conversation", &early[1..]),
            Case::of("four rooms taking turns", &all[ROOMS as usize..]),
            Case::of("first turn after a pause", &[turn_of(0)?]),
        ];
        if slots > 1 {
            cases.extend(stalls(endpoint, scale, session, &mut rooms)?);
        }
        Ok(cases)
    })?;
    if contender.prepared().is_some() {
        cases.extend(restarts(contender, &mut rooms[0])?);
    }
    Ok(cases)
}

fn request(room: &mut Room, max_tokens: u64) -> serde_json::Value {
    room.speak();
    room.request(&merged(streamed(Wire::Plain.fields()), json!({"max_tokens": max_tokens})))
}

/// The reply is long enough for a tool call to show its first token.
fn turn(endpoint: &Endpoint, room: &mut Room) -> Result<Reply> {
    endpoint.require(&request(room, 40))
}

fn stalls(endpoint: &Endpoint, scale: &Scale, session: u64, rooms: &mut [Room]) -> Result<[Case; 2]> {
    let story = scale.room_at(session + 1, 128).prose_request((scale.size / 128).clamp(16, 256));
    let story = streamed(merged(story, json!({"id_slot": 0, "ignore_eos": true})));
    let alone = endpoint.require(&story)?;
    let mut beside = |number: usize| {
        let call = merged(request(&mut rooms[number], 1), json!({"id_slot": 1}));
        let (running, call) = endpoint.require_beside(&story, &alone, &call)?;
        Ok(Reply { first_token_ms: running.longest_pause_ms, ..call })
    };
    let mut replies = |numbers: [usize; TURNS]| numbers.into_iter().map(&mut beside).collect::<Result<Vec<_>>>();
    Ok([
        Case::of("stall while a room takes a used slot", &replies([1, 2, 3])?),
        Case::of("stall during a turn in its own slot", &replies([3; TURNS])?),
    ])
}

fn restarts(contender: &mut Contender, room: &mut Room) -> Result<Vec<Case>> {
    let has_disk = contender.prepared().is_some_and(|prepared| prepared.setup.server.has_engine);
    let mut after_restart = |keeps: &str, turns: usize| {
        contender.stop_and_keep_on_disk(keeps)?;
        contender.serve(|endpoint| {
            let replies = (0..turns).map(|_| turn(endpoint, room)).collect::<Result<Vec<_>>>()?;
            let started = Instant::now();
            while endpoint.is_copying_its_cache() && started.elapsed() < COPIED_WITHIN {
                thread::sleep(Duration::from_millis(20));
            }
            Ok(replies)
        })
    };
    let mut cases = Vec::new();
    if has_disk {
        // Instructions reach the disk only once two requests have gone on from them differently.
        after_restart("conversations", 2)?;
        cases.push(Case::of("first turn after a restart, conversations on disk", &after_restart("conversations", 1)?));
    }
    cases.push(Case::of("first turn after a restart", &after_restart("instructions", 1)?));
    contender.stop_and_keep_on_disk("off")?;
    Ok(cases)
}
