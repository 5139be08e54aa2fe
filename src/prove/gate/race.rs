//! The speed of the candidates that passed, in interleaved runs.

use super::Examined;
use super::check::{Check, Outcome};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::store::Verdict;
use crate::prove::bench::pace::Pacer;
use crate::prove::bench::{Contender, Lineup};
use crate::prove::report::figure;
use crate::setup::Request;
use anyhow::Result;

/// Memory that the driver pages out, or a throttled card, costs at least this much.
const SUSPECT_SLOWDOWN: f64 = 1.5;

pub fn run(home: &Home, mut entrants: Vec<(Request, &mut Examined)>, size: u64, runs: usize) -> Result<()> {
    let contenders = entrants.iter().map(|(request, _)| Contender::local(home, request));
    let mut lineup = Lineup::new(contenders.collect::<Result<_>>()?);
    let mut pacers: Vec<_> = entrants.iter().map(|_| Pacer::new(size)).collect();
    for (run, index) in lineup.interleaved(runs) {
        let examined = &mut entrants[index].1;
        if examined.passed {
            say!("Timing run {} of {runs}: {}", run + 1, examined.identity.name);
            let timed = lineup.turn_of(index).serve(|endpoint| pacers[index].run(endpoint));
            let pace = timed.and_then(|()| pacers[index].pace());
            examined.pace = pace.inspect_err(|error| examined.add([Check::crashed(error)])).ok();
        }
    }
    Ok(())
}

pub fn compare_with_last_gate(examined: &mut Examined, last: Option<Verdict>) {
    let Some((pace, before)) = examined.pace.as_ref().zip(last.and_then(|verdict| verdict.turn_ms)) else { return };
    let detail =
        format!("a turn takes {} ms, and took {} at the last gate", figure(pace.turn_ms.median), figure(before));
    examined.checks.push(match pace.turn_ms.median > SUSPECT_SLOWDOWN * before {
        true => Check::new("speed", Outcome::Warn, detail + "; is the card hot, busy or nearly full?"),
        false => Check::new("speed", Outcome::Pass, detail),
    });
}

/// The first that passed and that no other beats beyond the noise.
pub fn winner(candidates: &[Examined]) -> Option<usize> {
    let turn_ms = |examined: &Examined| Some(examined.pace.as_ref().filter(|_| examined.passed)?.turn_ms);
    let is_unbeaten = |own| !candidates.iter().filter_map(turn_ms).any(|other| other.beats(&own));
    candidates.iter().position(|examined| turn_ms(examined).is_some_and(is_unbeaten))
}
