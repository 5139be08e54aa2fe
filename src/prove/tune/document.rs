//! The table and charts of `tune`.

use super::{Trial, Tuning};
use crate::prove::bench::pace::REPLY_TOKENS;
use crate::prove::bench::{Decoding, NOISE, Spread};
use crate::prove::report::{Bar, Chart, Document, Section, figure, percent, whole};

impl Tuning {
    pub fn document(&self) -> Document {
        let columns = [
            "change",
            "turn, ms",
            "decode, tokens/s",
            "round, ms",
            "accepted",
            "prefill, tokens/s",
            "planned peak, MiB",
            "",
        ];
        let note = format!(
            "Each change is made to the best settings so far, and must gain {}, with every run ahead of every earlier one. A turn is the first token of a cached \
            call and {REPLY_TOKENS} more; the micro-batch is judged by prefill.",
            percent(NOISE)
        );
        let mut section = Section::new("Trials, with ambient's sampling and tool", &columns).noting(&note);
        section.rows = self.trials.iter().map(Trial::row).collect();
        let paces = || self.trials.iter().filter_map(|trial| Some((trial, trial.pace.as_ref()?)));
        let series = |trial: &Trial| if trial.chosen { "chosen" } else { "tried" };
        let turns = paces().map(|(trial, pace)| pace.turn_ms.bar(&trial.change, series(trial)));
        let prefill =
            paces().filter_map(|(it, pace)| Some(Bar::new(&it.change, series(it), pace.prefill_tokens_per_second?)));
        section.charts = vec![
            Chart { title: "turn, ms".to_owned(), bars: turns.collect() },
            Chart { title: "prefill, tokens/s".to_owned(), bars: prefill.collect() },
        ];

        let changes: Vec<_> = self.winner.iter().map(|(key, value)| format!("{key} = {value}")).collect();
        let summary = vec![
            format!("Tuned {}, with {}.", self.identity.name, self.identity.conditions()),
            if changes.is_empty() {
                "No change was a gain.".to_owned()
            } else {
                format!("The best: {}.", changes.join(", "))
            },
            format!(
                "Stored as {}; serve it with `ambient-engine launch --profile {}`.",
                self.path.display(),
                self.profile
            ),
        ];
        Document { title: "ambient-engine tune".to_owned(), summary, sections: vec![section, self.languages()] }
    }

    fn languages(&self) -> Section {
        let note = format!(
            "A drafter and its vocabulary are judged by a turn and {REPLY_TOKENS} tokens in each language together."
        );
        let mut section =
            Section::new("Greedy prose", &["change", "language", "decode, tokens/s", "accepted"]).noting(&note);
        for trial in &self.trials {
            section.rows.extend(trial.prose.iter().map(|prose| {
                let (rate, accepted) = (figure(prose.decoding.tokens_per_second), percent(prose.decoding.acceptance));
                vec![trial.change.clone(), prose.language.to_owned(), rate, accepted]
            }));
        }
        section
    }
}

impl Trial {
    fn row(&self) -> Vec<String> {
        let pace = self.pace.as_ref();
        let start = [self.change.clone(), Spread::cell(pace.map(|pace| pace.turn_ms))];
        let prefill = figure(pace.and_then(|pace| pace.prefill_tokens_per_second));
        let remark = self.obstacle.clone().unwrap_or(if self.chosen { "chosen" } else { "" }.to_owned());
        let end = [prefill, whole(self.planned_device_mib), remark];
        [&start[..], &Decoding::cells(pace.and_then(|pace| pace.decoding)), &end].concat()
    }
}
