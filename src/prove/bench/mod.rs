//! Measuring a build, a pair of builds or an endpoint.

mod company;
mod contender;
mod day;
mod depth;
mod document;
pub mod events;
mod interruption;
mod lineup;
mod memory;
pub mod pace;
mod reservation;
mod statistics;

pub use contender::{CPU_SIZE, Contender, Identity, find_server};
pub use lineup::Lineup;
pub use reservation::{reserve, rival};
pub use statistics::{Decoding, NOISE, Spread};

use super::workload::replay::{Event, Replay};
use super::workload::{Scale, Wire, streamed};
use crate::base::clocks::{Clocks, Watch};
use crate::base::finding::Findings;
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
const DAY_FROM_TURNS: u16 = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Prompt lengths to measure at [default: 512,10000,28000, scaled by --size]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = crate::base::size::tokens)]
    depths: Vec<u64>,
    /// Runs at each depth; 0 leaves the depths out
    #[arg(long, value_name = "N", default_value_t = 3)]
    runs: u16,
    /// Ordinary turns in the replay of ambient's calls; 0 leaves the replay out, and under 5 the cache's day
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = clap::value_parser!(u16).range(..=500))]
    turns: u16,
    /// Rooms that take the turns in rotation [default: one a slot]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    rooms: Option<u8>,
    /// Then watch memory over this many short turns, every seventh of them abandoned
    #[arg(long, value_name = "TURNS", default_value_t = 0, conflicts_with = "url")]
    soak: usize,
    /// Then fill every slot and the checkpoint pool, and read the memory
    #[arg(long, conflicts_with = "url")]
    peak: bool,
}

#[derive(Serialize)]
pub struct Measurements {
    pub size: u64,
    pub runs: u16,
    pub rooms: usize,
    /// The subject, then its baseline if there is one.
    pub results: Vec<Measured>,
    /// Of the subject's card, where that is one card of this machine.
    pub clocks: Option<Clocks>,
    /// What held that card back.
    pub findings: Findings,
}

#[derive(Default, Serialize)]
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
    /// Only with one slot, and with the day.
    pub interruptions: Vec<interruption::Interruption>,
    /// Only with the replay.
    pub day: Vec<day::Case>,
}

/// A number that sets prompts apart from whatever a running endpoint has cached.
pub fn new_session() -> u64 {
    fastrand::u64(100_000..900_000)
}

pub fn run(contenders: Vec<Contender>, size: Option<u64>, options: &Options) -> Result<Measurements> {
    let sizes = contenders.iter().map(|contender| contender.size(size)).collect::<Result<Vec<_>>>()?;
    let size = sizes.into_iter().min().context("there is nothing to measure")?;
    let depths = depths(options, size, contenders.iter().map(Contender::context).min().unwrap_or(size))?;
    let unmeasured = |contender: &Contender| Measured { identity: contender.identity(), ..Measured::default() };
    let mut results: Vec<_> = contenders.iter().map(unmeasured).collect();
    let rooms = options.rooms.map_or(results[0].identity.slots.unwrap_or(1) as usize, usize::from).max(1);
    // Our own servers start empty, so they can be given the same text on every day.
    let session = if contenders.iter().all(|contender| contender.prepared().is_some()) { 0 } else { new_session() };

    let watch = contenders[0].prepared().and_then(|prepared| prepared.placement.pinned_card()).map(Watch::start);
    let (mut lineup, mut scales) = (Lineup::new(contenders), Vec::new());
    for (index, result) in results.iter_mut().enumerate() {
        let (contender, name) = (lineup.turn_of(index), result.identity.name.clone());
        say!("Measuring {name}: {}", result.identity.conditions());
        scales.push(result.converse(contender, size, session, rooms, options).context(name)?);
    }

    let mut runs: Vec<Vec<_>> = results.iter().map(|_| depths.iter().map(|_| Vec::new()).collect()).collect();
    for (run, index) in lineup.interleaved(options.runs.into()) {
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
        if *slots == Some(1) {
            say!("Turns beside long work: {name}");
            let measure = |endpoint: &_| interruption::measure(endpoint, &scales[index], session + 600);
            result.interruptions = lineup.turn_of(index).serve(measure).context(name.clone())?;
        }
        say!("The cache through a day: {name}");
        let day = day::measure(lineup.turn_of(index), &scales[index], session + 700, slots.unwrap_or(1));
        result.day = day.context(name.clone())?;
    }
    let clocks = watch.and_then(Watch::finish);
    let findings = clocks.as_ref().map(Clocks::findings).unwrap_or_default();
    Ok(Measurements { size, runs: options.runs, rooms, results, clocks, findings })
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

impl Measured {
    /// Everything that follows one server's life from its start, and so cannot be interleaved.
    fn converse(
        &mut self,
        server: &mut Contender,
        size: u64,
        session: u64,
        rooms: usize,
        options: &Options,
    ) -> Result<Scale> {
        let scale = server.serve(|endpoint| {
            self.identity.note_occupancy(endpoint);
            Ok(Scale::measure(endpoint, size))
        })?;
        self.memory.extend(memory::read(server, "loading"));
        if options.turns > 0 {
            // Streamed only so that the first token can be timed.
            let (fields, turns) = (streamed(Wire::Plain.fields()), options.turns.into());
            let calls = server.serve(|endpoint| Replay { endpoint, scale, fields, session, turns, rooms }.run())?;
            if let Some(fault) = calls.iter().find_map(|call| call.reply.fault.as_ref()) {
                return Err(anyhow!("a call of the replay failed: {fault}")).hint("--turns 0 leaves the replay out");
            }
            self.events = events::summarise(&calls, Wire::Plain.deadline());
            self.calls = Decoding::of(calls.iter().filter(|it| it.event == Event::Ordinary).map(|it| &it.reply));
            self.memory.extend(memory::read(server, "the replay"));
        }
        let soaked = (0..rooms).map(|number| scale.room(session + 1, number as u64)).collect();
        self.memory.extend(memory::soak(server, soaked, options.soak)?);
        if options.peak {
            self.memory.extend(memory::fill(server, &scale, session + 2, self.identity.slots.unwrap_or(1))?);
        }
        Ok(scale)
    }
}
