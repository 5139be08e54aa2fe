//! Whether drafting, checkpoints and other requests leave the answer alone.

use super::check::Check;
use super::shapes::NARROW;
use crate::base::home::Home;
use crate::prove::bench::{Contender, Decoding};
use crate::prove::report::percent;
use crate::prove::workload::{Endpoint, Reply, Room, Scale, Token, merged};
use crate::setup::features::drafts::{COSTS_VARIABLE, Steps};
use crate::setup::features::{Report, State};
use crate::setup::{Request, Setup};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::mem::take;

/// A sound drafter has about half its tokens accepted, and one that misses the rotation about 2%.
const ACCEPTANCE_FLOOR: f64 = 0.10;
/// In nats: two tokens this close may change places through rounding alone.
const NEAR_TIE: f64 = 0.5;
/// Rounding tips a few tokens in a hundred, so texts that part sooner than this on average have shown nothing.
const AGREEING_TOKENS_A_REPLY: usize = 4;
/// The tokens of an unfinished character are withheld.
const WITHHELD: usize = 3;
/// With these on, a token has the same bits in any narrow step, and a prompt is cut only by the batch sizes.
const INVARIANT_WITH: [&str; 8] =
    ["matvec", "share", "fuse-norm", "fuse-swiglu", "fuse-gate", "state", "attention", "checkpoints"];
const EVERY_TOKEN: &str = "speculation, every token";
const AT_ONCE: &str = "at once against alone";
const EVERY_TOKEN_AT_ONCE: &str = "at once, every token";
/// The checks that allow for no near tie.
pub const EXACT: [&str; 2] = [EVERY_TOKEN, EVERY_TOKEN_AT_ONCE];
/// The most tokens that slots generate in one step.
const BUNDLE: u64 = 64;

/// What happens in the room before each turn.
const EVENTS: [fn(&mut Room); 6] =
    [Room::speak, |room| room.trim(1), Room::fall_silent, Room::speak, Room::edit_notes, Room::speak];

/// The server to check drafts freely, so that the check meets wide rounds even where they would not pay.
pub fn drafting_freely(request: &Request) -> Request {
    request.clone().with_variable(COSTS_VARIABLE, "1=4,32=6,step=0.15")
}

/// `divergence` is the build's from the reference. `server` is left running.
pub fn check(home: &Home, request: &Request, server: &mut Contender, size: u64, divergence: f64) -> Result<Vec<Check>> {
    // A divergence of d between two even rivals is a shift of sqrt(8 d); this allows about four such.
    let margin = NEAR_TIE.max(12.0 * divergence.max(0.0).sqrt());
    let drafts = server.identity().speculation.is_some();
    let without_drafts = || {
        Contender::local(home, &request.clone().forcing("speculation", "none"))?
            .serve(|endpoint| ask(endpoint, &conversation(endpoint, size, false)[1..]))
    };
    let plain = drafts.then(without_drafts).transpose()?;
    let has_slots = server.identity().slots > Some(1);
    let (restored, cold, [after_restoring, report], together) = server.serve(|endpoint| {
        let (cached, turns) = (conversation(endpoint, size, true), &conversation(endpoint, size, false)[1..]);
        let (restored, after_restoring) = (ask(endpoint, &cached)?.split_off(1), endpoint.report().ok().flatten());
        let (cold, report) = (ask(endpoint, turns)?, endpoint.report().ok().flatten());
        Ok((restored, cold, [after_restoring, report], has_slots.then(|| endpoint.require_at_once(turns)).transpose()?))
    })?;
    let setup = &server.prepared().context("the server is not ours")?.setup;

    // Not every tree gives probabilities for drafted tokens, so both are held against the run without drafts.
    let expected = plain.as_ref().unwrap_or(&cold);
    let mut restoring = compare("restored against cold", expected, &restored, margin);
    if restored.iter().all(|reply| reply.cached_tokens == Some(0)) {
        restoring = Check::skipped(&restoring.name, "no prompt was restored from the cache");
    }
    let exactly = |name, why_not: Option<String>, expected, found: &[Reply], keeps_tail| match why_not {
        Some(why) => Check::skipped(name, why),
        None => compare_exactly(name, expected, found, keeps_tail),
    };
    let at_once = together.map_or(vec![Check::skipped(AT_ONCE, "the profile has one slot")], |found| {
        let why_not = why_inexact_at_once(report.as_ref(), setup);
        vec![compare(AT_ONCE, expected, &found, margin), exactly(EVERY_TOKEN_AT_ONCE, why_not, &cold, &found, None)]
    });
    if !drafts {
        let skipped = ["speculation on against off", EVERY_TOKEN, "acceptance"]
            .map(|name| Check::skipped(name, "nothing is drafted"));
        return Ok([&skipped[..], &[restoring], &at_once].concat());
    }
    // Where the engine counts the drafter's tokens apart, copies can neither hide a bad drafter nor shame a good one.
    let [between, after] = [&after_restoring, &report].map(|it| Some(it.as_ref()?.drafts.as_ref()?.steps));
    let [when_cold, when_restored] =
        [(&cold, between, after), (&restored, Some(Steps::default()), between)].map(|(replies, before, after)| {
            let counted = after.zip(before).and_then(|(after, before)| after.accuracy_since(before));
            counted.or_else(|| Decoding::of(replies)?.acceptance).unwrap_or(0.0)
        });
    let [shown_cold, shown_restored, floor] = [when_cold, when_restored, ACCEPTANCE_FLOOR].map(percent);
    let detail =
        format!("{shown_cold} of drafted tokens accepted, and {shown_restored} after a restore; the floor is {floor}");
    let acceptance = Check::that("acceptance", when_cold.min(when_restored) >= ACCEPTANCE_FLOOR, detail);
    let has_bundles = report.as_ref().is_some_and(|report| is_on(report, "bundles"));
    let keeps_tail = (!has_bundles).then_some((setup.profile.batch, setup.profile.ubatch));
    let every_token = exactly(EVERY_TOKEN, why_inexact(report.as_ref(), setup), expected, &cold, keeps_tail);
    let drafting = compare("speculation on against off", expected, &cold, margin);
    Ok([vec![drafting, every_token, acceptance, restoring], at_once].concat())
}

fn is_on(report: &Report, name: &str) -> bool {
    report.features.iter().any(|it| it.name == name && it.state == State::On)
}

/// Why other requests may change the rounding here.
fn why_inexact_at_once(report: Option<&Report>, setup: &Setup) -> Option<String> {
    why_inexact(report, setup).or_else(|| {
        let lacking = ["bundles", "schedule"].into_iter().find(|name| !report.is_some_and(|it| is_on(it, name)));
        let is_tight = setup.profile.batch < 2 * setup.profile.ubatch + BUNDLE;
        (lacking.map(|name| format!("without the feature {name}, other requests change the rounding")))
            .or(is_tight.then(|| "the batch is so small that other requests move a prompt's cuts".to_owned()))
    })
}

/// Why drafting may change the rounding here.
fn why_inexact(report: Option<&Report>, setup: &Setup) -> Option<String> {
    let Some(report) = report else { return Some("the build does not report its features".to_owned()) };
    if let Some(name) = INVARIANT_WITH.iter().find(|name| !is_on(report, name)) {
        return Some(format!("without the feature {name}, a step's width changes the rounding"));
    }
    // The n-gram drafters have lengths of their own.
    let has_own_length = setup.models.speculation.as_ref().is_some_and(|types| types.contains("ngram"));
    (has_own_length || setup.profile.draft_max >= NARROW).then(|| format!("a step may have over {NARROW} tokens"))
}

/// Without bundles, a server that drafts keeps a prompt's last tokens in one step, and so cuts it elsewhere if few are
/// left over. `keeps_tail` is then its batch and its micro-batch.
fn compare_exactly(name: &str, expected: &[Reply], found: &[Reply], keeps_tail: Option<(u64, u64)>) -> Check {
    let is_cut_alike = |reply: &Reply| {
        (reply.prompt_tokens.zip(keeps_tail)).is_none_or(|(tokens, (batch, ubatch))| {
            tokens % batch < ubatch || !(1..NARROW).contains(&(tokens % batch % ubatch))
        })
    };
    let ids = |reply: &Reply| reply.tokens.iter().map(|token| token.id).collect::<Vec<_>>();
    let mut total = 0;
    for (expected, found) in expected.iter().zip(found).filter(|(expected, _)| is_cut_alike(expected)) {
        let (expected, found) = (ids(expected), ids(found));
        if expected != found {
            let place = expected.iter().zip(&found).take_while(|(expected, found)| expected == found).count() + 1;
            let detail = format!("the greedy texts part at token {place}, though the engine's features rule that out");
            return Check::that(name, false, detail);
        }
        total += expected.len();
    }
    match total {
        0 => Check::skipped(name, "drafting changes where each of the prompts is cut into steps"),
        _ => Check::that(name, true, format!("all {total} greedy tokens agree, as they must")),
    }
}

/// An opening request, and one after each event.
fn conversation(endpoint: &Endpoint, size: u64, cache_prompt: bool) -> Vec<Value> {
    let mut room = Scale::measure(endpoint, size).room_at(0, size / 16);
    let fields = json!({"logprobs": true, "top_logprobs": 5, "cache_prompt": cache_prompt});
    let request = |room: &Room| merged(room.prose_request((size / 64).min(64)), fields.clone());
    let mut requests = vec![request(&room)];
    for event in EVENTS {
        event(&mut room);
        requests.push(request(&room));
    }
    requests
}

fn ask(endpoint: &Endpoint, requests: &[Value]) -> Result<Vec<Reply>> {
    requests.iter().map(|request| endpoint.require(request)).collect()
}

fn compare(name: &str, expected: &[Reply], found: &[Reply], margin: f64) -> Check {
    // Real weights have the odd token that rounding moves far. A wrong state would show from a reply's start.
    let mut may_excuse = true;
    let agreements = expected.iter().zip(found).map(|(expected, found)| {
        agreement(&expected.tokens, &found.tokens, margin).or_else(|parting| {
            parting.tipped_at.filter(|&at| at >= AGREEING_TOKENS_A_REPLY && take(&mut may_excuse)).ok_or(parting)
        })
    });
    let total: usize = expected.iter().map(|reply| reply.tokens.len()).sum();
    let needed = AGREEING_TOKENS_A_REPLY * expected.len();
    let (holds, detail) = match agreements.sum::<Result<usize, Parting>>() {
        _ if total == 0 => (false, "the server gave no tokens with their probabilities".to_owned()),
        Ok(agreed) if agreed < needed => {
            (false, format!("only {agreed} of {total} greedy tokens agree, and {needed} must"))
        }
        Ok(agreed) if agreed == total => (true, format!("all {total} greedy tokens agree")),
        Ok(agreed) => (true, format!("{agreed} of {total} greedy tokens agree; the rest follow a near tie")),
        Err(parting) => (false, parting.how),
    };
    Check::that(name, holds, detail)
}

#[derive(Debug, PartialEq)]
struct Parting {
    how: String,
    /// The place, where one token that moved far would explain it.
    tipped_at: Option<usize>,
}

/// How many tokens agree before the texts end, or part at a near tie.
fn agreement(expected: &[Token], found: &[Token], margin: f64) -> Result<usize, Parting> {
    let score = |token: &Token, id: u64| token.rivals.iter().find(|rival| rival.0 == id).map(|rival| rival.1);
    for (place, (expected, found)) in expected.iter().zip(found).enumerate() {
        let tipped = |how| Err(Parting { how, tipped_at: Some(place) });
        let best = score(expected, expected.id).unwrap_or(0.0);
        if expected.id != found.id {
            let is_near_tie = score(expected, found.id).is_some_and(|rival| best - rival <= margin);
            let how = format!("the greedy texts part at token {}, and not at a near tie", place + 1);
            return if is_near_tie { Ok(place) } else { tipped(how) };
        }
        if let Some(shift) = score(found, found.id).map(|it| (it - best).abs()).filter(|&shift| shift > margin) {
            return tipped(format!("the log-probability of token {} moved by {shift:.2}", place + 1));
        }
    }
    let agreed = expected.len().min(found.len());
    if expected.len().abs_diff(found.len()) > WITHHELD {
        let how = format!("one reply ends after {agreed} tokens, and the other goes on");
        return Err(Parting { how, tipped_at: None });
    }
    Ok(agreed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prove::gate::check::Outcome;

    /// Six replies of 20 tokens that are all near ties, and that take the second choice from `parting` on.
    fn replies(parting: usize, prompt_tokens: u64) -> Vec<Reply> {
        let token = |place| Token { id: if place < parting { 1 } else { 2 }, rivals: vec![(1, -0.6), (2, -0.7)] };
        vec![Reply { tokens: (0..20).map(token).collect(), prompt_tokens: Some(prompt_tokens), ..Reply::default() }; 6]
    }

    #[test]
    fn near_ties_excuse_no_texts_that_hardly_agree_or_that_break_off() {
        let outcome = |found: &[Reply]| compare("", &replies(20, 100), found, 0.5).outcome;
        let partings = [0, 3, 4, 20].map(|parting| outcome(&replies(parting, 100)));
        assert_eq!(partings, [Outcome::Fail, Outcome::Fail, Outcome::Pass, Outcome::Pass]);
        for (length, expected) in [(0, Outcome::Fail), (16, Outcome::Fail), (17, Outcome::Pass)] {
            let mut found = replies(20, 100);
            found[2].tokens.truncate(length);
            assert_eq!(outcome(&found), expected, "{length} tokens");
        }
    }

    #[test]
    fn one_far_token_is_borne_but_not_at_a_replys_start_nor_two() {
        let outcome = |places: &[usize]| {
            let mut found = replies(20, 100);
            found.iter_mut().zip(places).for_each(|(reply, &place)| reply.tokens[place].rivals[0].1 = -3.0);
            compare("", &replies(20, 100), &found, 0.5).outcome
        };
        assert_eq!([&[9][..], &[3], &[9, 9]].map(outcome), [Outcome::Pass, Outcome::Fail, Outcome::Fail]);
    }

    #[test]
    fn no_tie_excuses_a_token_where_the_bits_are_the_same() {
        let outcome = |parting, prompt| {
            compare_exactly("", &replies(20, prompt), &replies(parting, prompt), Some((2048, 512))).outcome
        };
        assert_eq!(
            [outcome(20, 100), outcome(20, 515), outcome(19, 527)],
            [Outcome::Pass, Outcome::Skip, Outcome::Skip]
        );
        assert_eq!([5, 512, 544, 2050].map(|prompt| outcome(19, prompt)), [Outcome::Fail; 4]);
        assert_eq!(compare_exactly("", &replies(20, 527), &replies(19, 527), None).outcome, Outcome::Fail);
    }

    #[test]
    fn texts_may_part_only_at_a_near_tie() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let gaps: Vec<_> = (0..random.usize(1..30)).map(|_| random.f64()).collect();
            let token = |gap: &f64| Token { id: 1, rivals: vec![(1, -0.5), (2, -0.5 - gap)] };
            let expected: Vec<_> = gaps.iter().map(token).collect();
            assert_eq!(agreement(&expected, &expected, 0.5), Ok(gaps.len()));

            let (place, mut found) = (random.usize(..gaps.len()), expected.clone());
            found[place].id = 2;
            assert_eq!(agreement(&expected, &found, 0.5).ok(), (gaps[place] <= 0.5).then_some(place), "seed {seed}");
            found[place].id = 3;
            assert!(agreement(&expected, &found, 0.5).is_err());
            found[place] = Token { id: 1, rivals: vec![(1, -1.1)] };
            assert!(agreement(&expected, &found, 0.5).unwrap_err().how.contains("moved by 0.60"));
        }
    }
}
