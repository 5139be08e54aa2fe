//! ambient's demands, held against the calls of one replay.

use super::check::{Check, Outcome};
use crate::prove::bench::Spread;
use crate::prove::bench::events::EventSummary;
use crate::prove::workload::decision::{self, Decision};
use crate::prove::workload::replay::{Call, Event};
use crate::prove::workload::{Reply, Wire};
use crate::serve::reply::start_of;

/// Replies are sampled, so an odd one may go wrong on a sound server.
const NEARLY_ALL: f64 = 0.9;
/// Which fields go with an action is the model's judgement, and only a collapse is the server's fault.
const MOST: f64 = 0.5;
/// Upstream's checkpoint a micro-batch before the end, and the new lines, fit in this.
const MOST_PROCESSED: f64 = 1280.0;
/// Twice the budget leaves room for closing the thought, and for guessing tokens from bytes.
const MOST_THINKING: usize = 2 * Wire::THINKING_BUDGET;

pub fn check(wire: Wire, calls: &[Call], events: &[EventSummary], synthetic: bool) -> Vec<Check> {
    let read: Vec<_> = calls.iter().map(|call| decision::read(&call.reply)).collect();
    let decisions: Vec<_> = read.iter().flatten().collect();
    let valid = tally("tool calls", "are valid calls", read.iter().map(|it| it.as_ref().err()), NEARLY_ALL);
    let Some(ordinary) = events.iter().find(|it| it.event == Event::Ordinary && valid.outcome != Outcome::Fail) else {
        return vec![valid];
    };
    let replies: Vec<_> = calls.iter().map(|call| &call.reply).filter(|reply| reply.fault.is_none()).collect();
    let actions = match synthetic {
        true => listed_actions(&decisions),
        false => tally("actions", "keep their action", decisions.iter().map(|it| it.action_fault.as_ref()), MOST),
    };
    let counting = prompt_tokens(calls);
    let reuse = (counting.outcome == Outcome::Pass).then(|| reuse(ordinary));
    let mut checks = vec![valid, actions, chinese(&decisions, synthetic), counting, thinking(&replies)];
    checks.extend((wire == Wire::Streaming).then(|| pieces(&replies)));
    checks.extend(reuse.into_iter().chain([deadlines(wire, ordinary, events)]));
    checks
}

fn tally<'a>(name: &str, merit: &str, faults: impl Iterator<Item = Option<&'a String>>, needed: f64) -> Check {
    let faults: Vec<_> = faults.collect();
    let (good, all) = (faults.iter().filter(|fault| fault.is_none()).count(), faults.len());
    let count = format!("{good} of {all} replies {merit}");
    let Some(fault) = faults.into_iter().flatten().next() else { return Check::new(name, Outcome::Pass, count) };
    let outcome = if good as f64 >= needed * all as f64 { Outcome::Warn } else { Outcome::Fail };
    Check::new(name, outcome, format!("{count}; in one, {fault}"))
}

/// A synthetic model picks its fields at random, so only the grammar makes its action a listed one. A stock build has no
/// such grammar and may still serve real weights well, so this only warns.
fn listed_actions(decisions: &[&Decision]) -> Check {
    let unlisted = decisions.iter().map(|it| it.action_fault.as_ref().filter(|fault| fault.ends_with("not an action")));
    tally("actions", "name a listed action", unlisted, 0.0)
}

fn chinese(decisions: &[&Decision], synthetic: bool) -> Check {
    const NAME: &str = "Chinese text";
    if synthetic {
        return Check::skipped(NAME, "a synthetic model does not repeat what it hears");
    }
    let texts: Vec<_> = decisions.iter().flat_map(|decision| &decision.texts).collect();
    if let Some(broken) = texts.iter().find(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
        return Check::that(NAME, false, format!("a row has a broken character: {:?}", start_of(broken)));
    }
    let intact =
        texts.iter().filter(|text| text.contains(|letter| ('\u{4e00}'..='\u{9fff}').contains(&letter))).count();
    Check::that(NAME, 2 * intact > texts.len(), format!("{intact} of {} rows are in Chinese", texts.len()))
}

/// Ordinary turns only add to the history, so no count may fall far below the cold one.
fn prompt_tokens(calls: &[Call]) -> Check {
    const NAME: &str = "prompt_tokens";
    let growing =
        calls.iter().filter(|it| [Event::Cold, Event::Ordinary].contains(&it.event) && it.reply.fault.is_none());
    let Some(counts) = growing.map(|call| call.reply.prompt_tokens).collect::<Option<Vec<_>>>() else {
        return Check::that(NAME, false, "a reply has no usage.prompt_tokens, by which ambient trims its history");
    };
    let (cold, least) = (counts.first().copied().unwrap_or(0), counts.iter().copied().min().unwrap_or(0));
    let detail = format!("{cold} when cold, and never under {least} with the cache");
    Check::that(NAME, least > 0 && least as f64 >= NEARLY_ALL * cold as f64, detail)
}

fn thinking(replies: &[&Reply]) -> Check {
    let tokens = |reply: &&Reply| reply.thinking_pieces.max(reply.thinking.len() / 5);
    let longest = replies.iter().map(tokens).max().unwrap_or(0);
    let detail = format!("about {longest} tokens at most; ambient intends {}", Wire::THINKING_BUDGET);
    Check::that("thinking", longest <= MOST_THINKING, detail)
}

fn pieces(replies: &[&Reply]) -> Check {
    let pieces = Spread::of(replies.iter().flat_map(|reply| reply.calls.values()).map(|call| call.pieces as f64));
    let typical = pieces.map_or(0.0, |spread| spread.median);
    let detail = format!("a call's arguments typically come in {typical:.0} chunks");
    Check::that("piecewise arguments", typical > 1.0, detail)
}

fn reuse(ordinary: &EventSummary) -> Check {
    const NAME: &str = "prompt reuse";
    let Some((processed, prompt)) = ordinary.processed_tokens.zip(ordinary.prompt_tokens) else {
        return Check::new(NAME, Outcome::Warn, "the endpoint does not say how many tokens it had cached");
    };
    let holds = processed.p95 <= MOST_PROCESSED && processed.median < NEARLY_ALL * prompt.median;
    let verb = if holds { "processes" } else { "reprocesses" };
    let detail = format!(
        "an ordinary turn {verb} {:.0} of {:.0} prompt tokens (p95 {:.0})",
        processed.median, prompt.median, processed.p95
    );
    Check::that(NAME, holds, detail)
}

/// A card may be too slow to read a whole history in time and still serve well, so rare events only warn.
fn deadlines(wire: Wire, ordinary: &EventSummary, events: &[EventSummary]) -> Check {
    let late = events.iter().filter(|event| event.deadline_misses > 0);
    let late: Vec<_> = late.map(|it| format!("{} ({} of {})", it.event, it.deadline_misses, it.calls)).collect();
    let seconds = wire.deadline().as_secs();
    if late.is_empty() {
        return Check::new("deadline", Outcome::Pass, format!("every call ended within {seconds} s"));
    }
    let is_rare = 20 * ordinary.deadline_misses <= ordinary.calls;
    let outcome = if is_rare { Outcome::Warn } else { Outcome::Fail };
    Check::new("deadline", outcome, format!("over {seconds} s: {}", late.join(", ")))
}
