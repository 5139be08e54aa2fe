//! The tables and charts of `gate`.

use super::check::Outcome;
use super::{Examined, Gating, coverage, fast_paths};
use crate::prove::bench::pace::REPLY_TOKENS;
use crate::prove::bench::{Decoding, Spread};
use crate::prove::report::{ABSENT, Document, Section, figure, whole};
use crate::prove::workload::Scale;

impl Gating {
    pub fn document(&self) -> Document {
        let mut sections: Vec<_> = self.candidates.iter().flat_map(|it| [it.checklist(), it.by_event()]).collect();
        sections.push(self.speed());
        Document { title: "ambient-engine gate".to_owned(), summary: self.summary(), sections }
    }

    fn summary(&self) -> Vec<String> {
        let mut lines =
            Vec::from_iter(self.candidates.first().map(|it| format!("Gated with {}.", it.identity.conditions())));
        if self.size < Scale::FULL {
            let (size, full) = (self.size, Scale::FULL);
            lines.push(format!("Prompts were scaled to a context of {size} tokens; ambient's is {full}."));
        }
        for examined in &self.candidates {
            let count = |outcome| examined.checks.iter().filter(|check| check.outcome == outcome).count();
            let (name, warned, skipped) = (&examined.identity.name, count(Outcome::Warn), count(Outcome::Skip));
            lines.push(match examined.failure() {
                Some(failure) => format!("Refused {name}: {failure}."),
                None => format!("Passed {name}; warnings: {warned}, checks skipped: {skipped}."),
            });
            let limits =
                examined.checks.iter().filter(|check| [coverage::NAME, fast_paths::NAME].contains(&&*check.name));
            let limits = limits.filter(|check| check.outcome == Outcome::Warn);
            lines.extend(limits.map(|check| format!("Note that {}.", check.detail)));
            lines.extend(examined.blame.iter().map(|blame| format!("{blame}.")));
        }
        lines.extend(match (&self.winner, &self.promoted) {
            (Some(winner), Some(promoted)) if winner == promoted => Some(format!("The promoted build is {winner}.")),
            (Some(winner), _) => Some(format!("{winner} would be promoted.")),
            (None, Some(promoted)) => Some(format!("The promoted build is still {promoted}.")),
            (None, None) => None,
        });
        lines
    }

    fn speed(&self) -> Section {
        let columns =
            ["build", "turn, ms", "first token, ms", "decode, tokens/s", "round, ms", "accepted", "prefill, tokens/s"];
        let note = format!(
            "A turn is the first token of a cached call and {REPLY_TOKENS} more. ± is half the range of the runs."
        );
        let paces = || self.candidates.iter().filter_map(|it| Some((&it.identity.name, it.pace.as_ref()?)));
        let rows = paces().map(|(name, pace)| {
            let start = [name.clone(), Spread::cell(Some(pace.turn_ms)), Spread::cell(pace.first_token_ms)];
            [&start[..], &Decoding::cells(pace.decoding), &[figure(pace.prefill_tokens_per_second)]].concat()
        });
        let bars = paces().map(|(name, pace)| pace.turn_ms.bar("ordinary turn", name));
        Section::new("Speed", &columns, rows).noting(&note).charting("turn, ms", bars)
    }
}

impl Examined {
    fn checklist(&self) -> Section {
        let rows = self.checks.iter().map(|it| vec![it.outcome.to_string(), it.name.clone(), it.detail.clone()]);
        Section::new(&format!("Checks of {}", self.identity.name), &["result", "check", "detail"], rows)
    }

    fn by_event(&self) -> Section {
        let columns =
            ["client", "event", "calls", "p50, ms", "p95", "max", "late", "valid", "actions", "processed", "prompt"];
        let note =
            "Times are to the last byte. Processed is the most prompt tokens of one call that the cache did not hold.";
        let events = || self.replays.iter().flat_map(|replay| replay.events.iter().map(|it| (replay.wire, it)));
        let rows = events().map(|(wire, event)| {
            vec![
                wire.to_string(),
                event.event.to_string(),
                event.calls.to_string(),
                figure(event.total_ms.map(|spread| spread.median)),
                figure(event.total_ms.map(|spread| spread.p95)),
                figure(event.total_ms.map(|spread| spread.max)),
                event.deadline_misses.to_string(),
                event.valid_calls.to_string(),
                if self.identity.synthetic { ABSENT.to_owned() } else { event.valid_actions.to_string() },
                whole(event.processed_tokens.map(|spread| spread.max)),
                whole(event.prompt_tokens.map(|spread| spread.max)),
            ]
        });
        let bars = events().filter_map(|(wire, event)| Some(event.total_ms?.bar(event.event, wire)));
        let heading = format!("Replay on {}", self.identity.name);
        Section::new(&heading, &columns, rows).noting(note).charting("whole call, ms", bars)
    }
}
