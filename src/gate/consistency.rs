//! Whether drafting and checkpoints leave the answer alone.

use super::check::Check;
use crate::bench::{Contender, Decoding};
use crate::home::Home;
use crate::judge::{Endpoint, Reply, Room, Scale, Token, merged};
use crate::launch::Request;
use crate::report::percent;
use anyhow::Result;
use serde_json::json;

/// A sound drafter has about half its tokens accepted, and one that misses the rotation about 2%.
const ACCEPTANCE_FLOOR: f64 = 0.10;
/// In nats: two tokens this close may change places through rounding alone.
const NEAR_TIE: f64 = 0.5;

/// Replies to the same three turns: a new line, a trimmed history and a dropped one.
struct Turns {
    cold: Vec<Reply>,
    restored: Vec<Reply>,
}

/// `divergence` is the build's from the reference. `server` is left running.
pub fn check(home: &Home, request: &Request, server: &mut Contender, size: u64, divergence: f64) -> Result<Vec<Check>> {
    // A divergence of d between two even rivals is a shift of sqrt(8 d); this allows about four such.
    let margin = NEAR_TIE.max(12.0 * divergence.max(0.0).sqrt());
    let drafts = server.identity().speculation.is_some();
    let without_drafts = || {
        Contender::local(home, &request.clone().forcing("speculation", "none"))?
            .serve(|endpoint| Ok(converse(endpoint, size, false)?.cold))
    };
    let plain = drafts.then(without_drafts).transpose()?;
    let Turns { cold, restored } = server.serve(|endpoint| converse(endpoint, size, true))?;

    // Not every tree gives probabilities for drafted tokens, so both are held against the run without drafts.
    let expected = plain.as_ref().unwrap_or(&cold);
    let mut restoring = compare("restored against cold", expected, &restored, margin);
    if restored.iter().all(|reply| reply.cached_tokens == Some(0)) {
        restoring = Check::skipped(&restoring.name, "no prompt was restored from the cache");
    }
    if !drafts {
        let skipped =
            ["speculation on against off", "acceptance"].map(|name| Check::skipped(name, "nothing is drafted"));
        return Ok([&skipped[..], &[restoring]].concat());
    }
    let [when_cold, when_restored] =
        [&cold, &restored].map(|it| Decoding::of(it).and_then(|it| it.acceptance).unwrap_or(0.0));
    let [shown_cold, shown_restored, floor] = [when_cold, when_restored, ACCEPTANCE_FLOOR].map(percent);
    let detail =
        format!("{shown_cold} of drafted tokens accepted, and {shown_restored} after a restore; the floor is {floor}");
    let acceptance = Check::that("acceptance", when_cold.min(when_restored) >= ACCEPTANCE_FLOOR, detail);
    Ok(vec![compare("speculation on against off", expected, &cold, margin), acceptance, restoring])
}

fn converse(endpoint: &Endpoint, size: u64, restores: bool) -> Result<Turns> {
    let mut rooms = vec![Scale::measure(endpoint, size).room_at(0, size / 16)];
    for step in 0..3 {
        let mut room = rooms[step].clone();
        match step {
            0 => room.speak(),
            1 => room.trim(1),
            _ => room.fall_silent(),
        }
        rooms.push(room);
    }
    let ask = |rooms: &[_], cache_prompt: bool| -> Result<Vec<Reply>> {
        let fields = json!({"logprobs": true, "top_logprobs": 5, "cache_prompt": cache_prompt});
        let request = |room| merged(Room::prose_request(room, (size / 64).min(64)), fields.clone());
        rooms.iter().map(|room| endpoint.require(&request(room))).collect()
    };
    let restored = if restores { ask(&rooms, true)?.split_off(1) } else { Vec::new() };
    Ok(Turns { cold: ask(&rooms[1..], false)?, restored })
}

fn compare(name: &str, expected: &[Reply], found: &[Reply], margin: f64) -> Check {
    let agreements =
        expected.iter().zip(found).map(|(expected, found)| agreement(&expected.tokens, &found.tokens, margin));
    let total: usize = expected.iter().map(|reply| reply.tokens.len()).sum();
    match agreements.sum::<Result<usize, String>>() {
        _ if total == 0 => Check::that(name, false, "the server gave no tokens with their probabilities"),
        Ok(agreed) if agreed == total => Check::that(name, true, format!("all {total} greedy tokens agree")),
        Ok(agreed) => {
            Check::that(name, true, format!("{agreed} of {total} greedy tokens agree; the rest follow a near tie"))
        }
        Err(difference) => Check::that(name, false, difference),
    }
}

/// How many tokens agree before the texts end, or part at a near tie.
fn agreement(expected: &[Token], found: &[Token], margin: f64) -> Result<usize, String> {
    let score = |token: &Token, id: u64| token.rivals.iter().find(|rival| rival.0 == id).map(|rival| rival.1);
    for (place, (expected, found)) in expected.iter().zip(found).enumerate() {
        let best = score(expected, expected.id).unwrap_or(0.0);
        if expected.id != found.id {
            let is_near_tie = score(expected, found.id).is_some_and(|rival| best - rival <= margin);
            return if is_near_tie {
                Ok(place)
            } else {
                Err(format!("the greedy texts part at token {}, and not at a near tie", place + 1))
            };
        }
        if let Some(shift) = score(found, found.id).map(|it| (it - best).abs()).filter(|&shift| shift > margin) {
            return Err(format!("the log-probability of token {} moved by {shift:.2}", place + 1));
        }
    }
    // The last tokens may be withheld as half a character, but a reply may not simply vanish.
    if found.is_empty() && !expected.is_empty() {
        Err("one reply is empty".to_owned())
    } else {
        Ok(expected.len().min(found.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            assert!(agreement(&expected, &found, 0.5).unwrap_err().contains("moved by 0.60"));
        }
    }
}
