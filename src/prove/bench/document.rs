//! The tables and charts of `bench`.

use super::company::{AtOnce, Company};
use super::day::Case;
use super::depth::Depth;
use super::events::EventSummary;
use super::interruption::Interruption;
use super::memory::Reading;
use super::{Decoding, Measured, Measurements, Spread};
use crate::prove::report::{Bar, Document, Section, figure, percent, whole};
use crate::prove::workload::replay::Event;

type Figure = fn(&Depth) -> Option<Spread>;

const FIGURES: [(&str, Figure); 4] = [
    ("decode, tokens/s", |depth| depth.decode_tokens_per_second),
    ("round, ms", |depth| depth.round_ms),
    ("prefill, tokens/s", |depth| depth.prefill_tokens_per_second),
    ("cached first token, ms", |depth| depth.cached_first_token_ms),
];

impl Measurements {
    pub fn document(&self) -> Document {
        let describe = |(role, result): (&str, &Measured)| {
            format!("{role}: {}, with {}", result.identity.name, result.identity.conditions())
        };
        Document {
            title: "ambient-engine bench".to_owned(),
            summary: self.headline().into_iter().chain(self.roles().map(describe)).chain(self.card()).collect(),
            sections: vec![
                self.by_depth(),
                self.ratios(),
                self.by_event(),
                self.day(),
                self.tool_calls(),
                self.at_once(),
                self.beside(),
                self.interruptions(),
                self.memory(),
            ],
        }
    }

    /// The subject's figures at the middle depth, and for an ordinary turn.
    fn headline(&self) -> Option<String> {
        let subject = self.results.first()?;
        let (place, mut parts) = (subject.depths.len() / 2, Vec::new());
        let speed = |result: &Measured| Some(result.depths.get(place)?.decode_tokens_per_second?.median);
        if let Some(ours) = speed(subject) {
            let ratio = self.results.get(1).and_then(speed).map(|theirs| figure(ours / theirs));
            let ratio = ratio.map(|ratio| format!(", {ratio} times as fast as the baseline")).unwrap_or_default();
            parts.push(format!("Decodes {} tokens/s after {}{ratio}.", figure(ours), self.depth_label(place)));
        }
        let ordinary = subject.events.iter().find(|event| event.event == Event::Ordinary);
        let first_token = ordinary.and_then(|event| event.first_token_ms);
        parts.extend(first_token.map(|ms| format!("An ordinary turn's first token takes {} ms.", figure(ms.median))));
        (!parts.is_empty()).then(|| parts.join(" "))
    }

    fn card(&self) -> impl Iterator<Item = String> {
        let remedies =
            self.findings.0.iter().flat_map(|it| [format!("warning: {}", it.message), format!("hint: {}", it.fix)]);
        self.clocks.map(|clocks| format!("card: {clocks}")).into_iter().chain(remedies)
    }

    /// A depth has one name on the page: the length that the subject's prompt really had.
    fn depth_label(&self, place: usize) -> String {
        let depth = &self.results[0].depths[place];
        format!("{} tokens", depth.prompt_tokens.unwrap_or(depth.depth))
    }

    fn roles(&self) -> impl Iterator<Item = (&'static str, &Measured)> {
        ["subject", "baseline"].into_iter().zip(&self.results)
    }

    /// A table of each result's rows, with its role before them.
    fn table(&self, heading: &str, columns: &[&str], rows: impl Fn(&Measured) -> Vec<Vec<String>>) -> Section {
        let with_role = |role: &str, row| [vec![role.to_owned()], row].concat();
        let rows = self.roles().flat_map(|(role, it)| rows(it).into_iter().map(move |row| with_role(role, row)));
        Section::new(heading, &[&[""], columns].concat(), rows)
    }

    fn bars(&self, bars: impl Fn(&str, &Measured) -> Vec<Bar>) -> Vec<Bar> {
        self.roles().flat_map(|(role, result)| bars(role, result)).collect()
    }

    fn by_depth(&self) -> Section {
        let columns = [&["depth"][..], &FIGURES.map(|(name, _)| name), &["accepted"]].concat();
        let note = format!("Medians of {} runs. ± is half their range, which the charts mark.", self.runs);
        let row = |(place, depth): (usize, &Depth)| {
            let figures = FIGURES.map(|(_, figure)| Spread::cell(figure(depth)));
            [&[self.depth_label(place)][..], &figures, &[percent(depth.acceptance)]].concat()
        };
        let rows = |result: &Measured| result.depths.iter().enumerate().map(row).collect();
        let section = self.table("Greedy prose, by depth of context", &columns, rows).noting(&note);
        FIGURES.into_iter().fold(section, |section, (title, figure)| {
            let bars = self.bars(|role, result| {
                let bar = |(place, depth)| Some(figure(depth)?.bar(self.depth_label(place), role));
                result.depths.iter().enumerate().filter_map(bar).collect()
            });
            section.charting(title, bars)
        })
    }

    fn ratios(&self) -> Section {
        let pairs = self.results.windows(2).flat_map(|pair| pair[0].depths.iter().zip(&pair[1].depths));
        let rows = pairs.enumerate().map(|(place, (ours, theirs))| {
            let ratios = FIGURES.map(|(name, of)| {
                let ratio = of(ours).zip(of(theirs)).map(|(ours, theirs)| ours.median / theirs.median);
                figure(ratio.map(|ratio| if name.ends_with("ms") { ratio.recip() } else { ratio }))
            });
            [&[self.depth_label(place)][..], &ratios].concat()
        });
        let columns = ["", "decode", "round", "prefill", "cached first token"];
        Section::new("How many times as fast as the baseline", &columns, rows)
    }

    fn by_event(&self) -> Section {
        let columns = ["event", "calls", "first token, ms", "slowest", "whole call, ms", "processed", "prompt tokens"];
        let note = "Times are medians. Processed is the most prompt tokens of one call that the cache did not hold.";
        let heading = format!("ambient's calls, from {} room{}", self.rooms, if self.rooms == 1 { "" } else { "s" });
        let row = |it: &EventSummary| {
            let times = [median(it.first_token_ms), max(it.first_token_ms), median(it.total_ms)].map(figure);
            let tokens = [it.processed_tokens, it.prompt_tokens].map(max).map(whole);
            [&[it.event.to_string(), it.calls.to_string()][..], &times, &tokens].concat()
        };
        let bars = |is_long| {
            self.bars(|role, result| {
                let long = [Event::Cold, Event::Reload, Event::Trim];
                let events = result.events.iter().filter(|event| long.contains(&event.event) == is_long);
                events.filter_map(|event| Some(event.first_token_ms?.bar(event.event, role))).collect()
            })
        };
        let section = self.table(&heading, &columns, |result| result.events.iter().map(row).collect()).noting(note);
        section
            .charting("first token after a small change, ms", bars(false))
            .charting("after a large one, ms", bars(true))
    }

    fn day(&self) -> Section {
        let note =
            "Times are medians to the first token. A stall is the longest wait between two tokens of another reply.";
        let row = |it: &Case| {
            vec![it.case.to_owned(), figure(median(it.ms)), figure(max(it.ms)), whole(max(it.processed_tokens))]
        };
        let rows = |result: &Measured| result.day.iter().map(row).collect();
        self.table("The cache through a day", &["case", "ms", "slowest", "processed"], rows).noting(note)
    }

    fn tool_calls(&self) -> Section {
        let columns = ["decode, tokens/s", "round, ms", "accepted"];
        let rows = |result: &Measured| Vec::from_iter(result.calls.map(|calls| Decoding::cells(Some(calls)).into()));
        self.table("Ordinary turns, with ambient's sampling and tool", &columns, rows)
    }

    fn at_once(&self) -> Section {
        let columns = ["requests", "round, ms", "times one alone", "total tokens/s", "accepted"];
        let row = |it: &AtOnce, alone: &AtOnce| {
            let ratio = it.round_ms.zip(alone.round_ms).map(|(ours, alone)| ours.median / alone.median);
            let (round, total) = (Spread::cell(it.round_ms), Spread::cell(it.total_tokens_per_second));
            vec![it.requests.to_string(), round, figure(ratio), total, percent(it.acceptance)]
        };
        let rows = |result: &Measured| {
            result.company.iter().flat_map(|all| all.at_once.iter().map(|it| row(it, &all.at_once[0]))).collect()
        };
        let note = "Greedy prose after short prompts, on slots that lie as far apart as they can.";
        self.table("Requests at once", &columns, rows).noting(note)
    }

    fn beside(&self) -> Section {
        let columns = ["prompt tokens", "turn alone, ms", "beside the prompt", "prompt alone, ms", "beside the turn"];
        let row = |Company { beside: it, .. }: &Company| {
            let times = [it.turn_alone_ms, it.turn_beside_ms, it.prompt_alone_ms, it.prompt_beside_ms];
            [&[whole(it.prompt_tokens)][..], &times.map(Spread::cell)].concat()
        };
        self.table("A warm room's turn beside a long prompt", &columns, |it| it.company.iter().map(row).collect())
    }

    fn interruptions(&self) -> Section {
        let columns = ["beside", "turns", "median, ms", "p95, ms", "p95 over alone, ms"];
        let row = |it: &Interruption, alone: &Interruption| {
            let [p95, p95_alone] = [it, alone].map(|each| each.turn_ms.map(|ms| ms.p95));
            let over = p95.zip(p95_alone).map(|(beside, alone)| beside - alone);
            vec![it.beside.clone(), it.turns.to_string(), figure(median(it.turn_ms)), figure(p95), figure(over)]
        };
        let rows =
            |result: &Measured| result.interruptions.iter().map(|it| row(it, &result.interruptions[0])).collect();
        self.table("A warm room's turns while long work has the only slot", &columns, rows)
    }

    fn memory(&self) -> Section {
        let note =
            "Device memory is how much fuller the card is than before the start. Host memory leaves out mapped files.";
        let row = |it: &Reading| vec![it.after.clone(), whole(it.device_mib), whole(it.host_mib)];
        let rows = |result: &Measured| result.memory.iter().map(row).collect();
        let bars = |mib: fn(&Reading) -> Option<u64>| {
            self.bars(|role, result| {
                result.memory.iter().filter_map(|it| Some(Bar::new(&it.after, role, mib(it)? as f64))).collect()
            })
        };
        let section = self.table("Memory", &["after", "device, MiB", "host, MiB"], rows).noting(note);
        section.charting("device, MiB", bars(|it| it.device_mib)).charting("host, MiB", bars(|it| it.host_mib))
    }
}

fn median(spread: Option<Spread>) -> Option<f64> {
    Some(spread?.median)
}

fn max(spread: Option<Spread>) -> Option<f64> {
    Some(spread?.max)
}
