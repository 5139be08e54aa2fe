//! The tables and charts of `bench`.

use super::company::Company;
use super::depth::Depth;
use super::memory::Reading;
use super::{Decoding, Measured, Measurements, Spread};
use crate::prove::report::{Bar, Chart, Document, Section, figure, percent, whole};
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
        let [at_once, beside] =
            Company::sections(self.roles().filter_map(|(role, it)| Some((role, it.company.as_ref()?))));
        Document {
            title: "ambient-engine bench".to_owned(),
            summary: self.headline().into_iter().chain(self.roles().map(describe)).collect(),
            sections: vec![
                self.by_depth(),
                self.ratios(),
                self.by_event(),
                super::day::section(self.roles().map(|(role, it)| (role, &it.day[..]))),
                self.tool_calls(),
                at_once,
                beside,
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

    /// A depth has one name on the page: the length that the subject's prompt really had.
    fn depth_label(&self, place: usize) -> String {
        let depth = &self.results[0].depths[place];
        format!("{} tokens", depth.prompt_tokens.unwrap_or(depth.depth))
    }

    fn roles(&self) -> impl Iterator<Item = (&'static str, &Measured)> {
        ["subject", "baseline"].into_iter().zip(&self.results)
    }

    fn chart(&self, title: &str, bars: impl Fn(&str, &Measured) -> Vec<Bar>) -> Chart {
        Chart { title: title.to_owned(), bars: self.roles().flat_map(|(role, result)| bars(role, result)).collect() }
    }

    fn by_depth(&self) -> Section {
        let columns = [&["", "depth"][..], &FIGURES.map(|(name, _)| name), &["accepted"]].concat();
        let note = format!("Medians of {} runs. ± is half their range, which the charts mark.", self.runs);
        let mut section = Section::new("Greedy prose, by depth of context", &columns).noting(&note);
        for (role, result) in self.roles() {
            for (place, depth) in result.depths.iter().enumerate() {
                let figures = FIGURES.map(|(_, figure)| Spread::cell(figure(depth)));
                let start = [role.to_owned(), self.depth_label(place)];
                section.rows.push([&start[..], &figures, &[percent(depth.acceptance)]].concat());
            }
        }
        section.charts.extend(FIGURES.map(|(title, figure)| {
            self.chart(title, |role, result| {
                let bar = |(place, depth)| Some(figure(depth)?.bar(self.depth_label(place), role));
                result.depths.iter().enumerate().filter_map(bar).collect()
            })
        }));
        section
    }

    fn ratios(&self) -> Section {
        let columns = ["", "decode", "round", "prefill", "cached first token"];
        let mut section = Section::new("How many times as fast as the baseline", &columns);
        let [subject, baseline] = &self.results[..] else { return section };
        for (place, (ours, theirs)) in subject.depths.iter().zip(&baseline.depths).enumerate() {
            let ratios = FIGURES.map(|(name, of)| {
                let ratio = of(ours).zip(of(theirs)).map(|(ours, theirs)| ours.median / theirs.median);
                figure(ratio.map(|ratio| if name.ends_with("ms") { ratio.recip() } else { ratio }))
            });
            section.rows.push([&[self.depth_label(place)][..], &ratios].concat());
        }
        section
    }

    fn by_event(&self) -> Section {
        let columns =
            ["", "event", "calls", "first token, ms", "slowest", "whole call, ms", "processed", "prompt tokens"];
        let note = "Times are medians. Processed is the most prompt tokens of one call that the cache did not hold.";
        let heading = format!("ambient's calls, from {} room{}", self.rooms, if self.rooms == 1 { "" } else { "s" });
        let mut section = Section::new(&heading, &columns).noting(note);
        for (role, result) in self.roles() {
            section.rows.extend(result.events.iter().map(|event| {
                vec![
                    role.to_owned(),
                    event.event.to_string(),
                    event.calls.to_string(),
                    figure(event.first_token_ms.map(|spread| spread.median)),
                    figure(event.first_token_ms.map(|spread| spread.max)),
                    figure(event.total_ms.map(|spread| spread.median)),
                    whole(event.processed_tokens.map(|spread| spread.max)),
                    whole(event.prompt_tokens.map(|spread| spread.max)),
                ]
            }));
        }
        for (title, is_long) in [("first token after a small change, ms", false), ("after a large one, ms", true)] {
            section.charts.push(self.chart(title, |role, result| {
                let long = [Event::Cold, Event::Reload, Event::Trim];
                let events = result.events.iter().filter(|event| long.contains(&event.event) == is_long);
                events.filter_map(|event| Some(event.first_token_ms?.bar(event.event, role))).collect()
            }));
        }
        section
    }

    fn tool_calls(&self) -> Section {
        let columns = ["", "decode, tokens/s", "round, ms", "accepted"];
        let mut section = Section::new("Ordinary turns, with ambient's sampling and tool", &columns);
        for (role, result) in self.roles().filter(|(_, result)| result.calls.is_some()) {
            section.rows.push([&[role.to_owned()][..], &Decoding::cells(result.calls)].concat());
        }
        section
    }

    fn memory(&self) -> Section {
        let note =
            "Device memory is how much fuller the card is than before the start. Host memory leaves out mapped files.";
        let mut section = Section::new("Memory", &["", "after", "device, MiB", "host, MiB"]).noting(note);
        for (role, result) in self.roles() {
            let row = |it: &Reading| vec![role.to_owned(), it.after.clone(), whole(it.device_mib), whole(it.host_mib)];
            section.rows.extend(result.memory.iter().map(row));
        }
        let chart = |title, mib: fn(&Reading) -> Option<u64>| {
            self.chart(title, |role, result| {
                result.memory.iter().filter_map(|it| Some(Bar::new(&it.after, role, mib(it)? as f64))).collect()
            })
        };
        section.charts = vec![chart("device, MiB", |it| it.device_mib), chart("host, MiB", |it| it.host_mib)];
        section
    }
}
