//! Measuring a build, a pair of builds or an endpoint.

mod company;
mod contender;
mod day;
mod depth;
mod document;
pub mod events;
mod lineup;
mod memory;
pub mod pace;
mod reservation;
mod statistics;

pub use contender::CPU_SIZE;
pub use contender::{Contender, Identity, find_server};
pub use lineup::Lineup;
pub use reservation::{reserve, rival};
pub use statistics::{Decoding, NOISE, Spread};

use super::workload::replay::{Event, Replay};
use super::workload::{Scale, Wire, streamed};
use crate::base::hint::Hint;
use crate::base::progress::say;
use anyhow::{Context, Result, anyhow};
use company::Company;
use depth::Depth;
use events::EventSummary;
use memory::Reading;
use serde::Serialize;

const SHALLOW: u64 = 512;
/// What a depth must leave of the context, for the cached turns and their replies.
const HEADROOM: u64 = 512;
/// Whoever asks for fewer turns wants a quick look, and the day takes three restarts.
const DAY_FROM_TURNS: usize = 5;

pub struct Options {
    pub size: Option<u64>,
    /// Empty for a short prompt, ambient's typical one and its longest.
    pub depths: Vec<u64>,
    pub runs: usize,
    pub turns: usize,
    /// `None` for one a slot.
    pub rooms: Option<usize>,
    pub soak: usize,
    pub peak: bool,
}

#[derive(Serialize)]
pub struct Measurements {
    pub size: u64,
    pub runs: usize,
    pub rooms: usize,
    /// The subject, then its baseline if there is one.
    pub results: Vec<Measured>,
}

#[derive(Serialize)]
pub struct Measured {
    #[serde(flatten)]
    pub identity: Identity,
    pub depths: Vec<Depth>,
    pub events: Vec<EventSummary>,
    /// Over the replay's ordinary turns, with ambient's sampling and tool.
    pub calls: Option<Decoding>,
    pub memory: Vec<Reading>,
    /// Only with several slots.
    pub company: Option<Company>,
    /// Only with the replay.
    pub day: Vec<day::Case>,
}

/// A number that sets prompts apart from whatever a running endpoint has cached.
pub fn new_session() -> u64 {
    fastrand::u64(100_000..900_000)
}

pub fn run(contenders: Vec<Contender>, options: &Options) -> Result<Measurements> {
    let sizes = contenders.iter().map(|contender| contender.size(options.size)).collect::<Result<Vec<_>>>()?;
    let size = sizes.into_iter().min().context("there is nothing to measure")?;
    let depths = depths(options, size, contenders.iter().map(Contender::context).min().unwrap_or(size))?;
    let identities: Vec<_> = contenders.iter().map(Contender::identity).collect();
    let rooms = options.rooms.unwrap_or(identities[0].slots.unwrap_or(1) as usize).max(1);
    // Our own servers start empty, so they can be given the same text on every day.
    let session = if contenders.iter().all(|contender| contender.prepared().is_some()) { 0 } else { new_session() };

    let (mut lineup, mut results, mut scales) = (Lineup::new(contenders), Vec::new(), Vec::new());
    for (index, mut identity) in identities.into_iter().enumerate() {
        say!("Measuring {}: {}", identity.name, identity.conditions());
        let (contender, name) = (lineup.turn_of(index), identity.name.clone());
        let scale = contender.serve(|endpoint| {
            identity.note_occupancy(endpoint);
            Ok(Scale::measure(endpoint, size))
        });
        let scale = scale.context(name.clone())?;
        results.push(converse(contender, identity, scale, session, rooms, options).context(name)?);
        scales.push(scale);
    }

    let mut runs: Vec<Vec<_>> = results.iter().map(|_| depths.iter().map(|_| Vec::new()).collect()).collect();
    for (run, index) in lineup.interleaved(options.runs) {
        let name = &results[index].identity.name;
        say!("Run {} of {}: {name}", run + 1, options.runs);
        for (place, &depth) in depths.iter().enumerate() {
            let session = session + 1000 + (run * depths.len() + place) as u64;
            let measured = lineup.turn_of(index).serve(|endpoint| depth::run(endpoint, &scales[index], session, depth));
            runs[index][place].push(measured.with_context(|| format!("{name}, at a depth of {depth}"))?);
        }
    }
    for (result, runs) in results.iter_mut().zip(runs).filter(|_| options.runs > 0) {
        result.depths = depths.iter().zip(runs).map(|(&depth, runs)| Depth::of(depth, &runs)).collect();
    }
    for (index, result) in results.iter_mut().enumerate().filter(|_| options.runs > 0) {
        if let Some(slots @ 2..) = result.identity.slots {
            say!("Requests at once: {}", result.identity.name);
            let measure = |endpoint: &_| Company::measure(endpoint, &scales[index], session + 500, slots, options.runs);
            result.company = Some(lineup.turn_of(index).serve(measure).context(result.identity.name.clone())?);
        }
    }
    for (index, result) in results.iter_mut().enumerate().filter(|_| options.turns >= DAY_FROM_TURNS) {
        let Identity { name, slots, .. } = &result.identity;
        say!("The cache through a day: {name}");
        let day = day::measure(lineup.turn_of(index), &scales[index], session + 700, slots.unwrap_or(1));
        result.day = day.context(name.clone())?;
    }
    Ok(Measurements { size, runs: options.runs, rooms, results })
}

fn depths(options: &Options, size: u64, context: u64) -> Result<Vec<u64>> {
    if let Some(depth) = options.depths.iter().find(|&&depth| depth > context - HEADROOM) {
        return Err(anyhow!("a depth of {depth} leaves no room in a slot of {context} tokens"))
            .hint(format!("measure at {} or less, or raise `context`", context - HEADROOM));
    }
    let [typical, ceiling] = [Scale::TYPICAL_PROMPT, Scale::CEILING].map(|tokens| tokens * size / Scale::FULL);
    let usual = vec![SHALLOW.min(typical / 2), typical, ceiling];
    Ok(if options.depths.is_empty() { usual } else { options.depths.clone() })
}

/// Everything that follows one server's life from its start, and so cannot be interleaved.
fn converse(
    contender: &mut Contender,
    identity: Identity,
    scale: Scale,
    session: u64,
    rooms: usize,
    options: &Options,
) -> Result<Measured> {
    let mut memory = Vec::from_iter(memory::read(contender, "loading"));
    let mut calls = Vec::new();
    if options.turns > 0 {
        // Streamed only so that the first token can be timed.
        let (fields, turns) = (streamed(Wire::Plain.fields()), options.turns);
        calls = contender.serve(|endpoint| Replay { endpoint, scale, fields, session, turns, rooms }.run())?;
        if let Some(fault) = calls.iter().find_map(|call| call.reply.fault.as_ref()) {
            return Err(anyhow!("a call of the replay failed: {fault}")).hint("--turns 0 leaves the replay out");
        }
        memory.extend(memory::read(contender, "the replay"));
    }
    let soaked = (0..rooms).map(|number| scale.room(session + 1, number as u64)).collect();
    memory.extend(memory::soak(contender, soaked, options.soak)?);
    if options.peak {
        memory.extend(memory::fill(contender, &scale, session + 2, identity.slots.unwrap_or(1))?);
    }
    let ordinary = calls.iter().filter(|call| call.event == Event::Ordinary).map(|call| &call.reply);
    let events = events::summarise(&calls, Wire::Plain.deadline());
    let calls = Decoding::of(ordinary);
    Ok(Measured { identity, depths: Vec::new(), events, calls, memory, company: None, day: Vec::new() })
}
