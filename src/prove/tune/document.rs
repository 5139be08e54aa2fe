//! The table and charts of `tune`.

use super::{Prose, Trial, Tuning};
use crate::prove::bench::pace::REPLY_TOKENS;
use crate::prove::bench::{Decoding, NOISE, Spread};
use crate::prove::report::{Bar, Document, Section, figure, percent, whole};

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
        let paces = || self.trials.iter().filter_map(|trial| Some((trial, trial.pace.as_ref()?)));
        let series = |trial: &Trial| if trial.chosen { "chosen" } else { "tried" };
        let turns = paces().map(|(trial, pace)| pace.turn_ms.bar(&trial.change, series(trial)));
        let prefill =
            paces().filter_map(|(it, pace)| Some(Bar::new(&it.change, series(it), pace.prefill_tokens_per_second?)));
        let rows = self.trials.iter().map(Trial::row);
        let section = Section::new("Trials, with ambient's sampling and tool", &columns, rows);
        let section = section.noting(&note).charting("turn, ms", turns).charting("prefill, tokens/s", prefill);

        let changes: Vec<_> = self.winner.iter().map(|(key, value)| format!("{key} = {value}")).collect();
        let (best, path, name) = (format!("The best: {}.", changes.join(", ")), self.path.display(), &self.profile);
        let summary = vec![
            format!("Tuned {}, with {}.", self.identity.name, self.identity.conditions()),
            if changes.is_empty() { "No change was a gain.".to_owned() } else { best },
            format!("Stored as {path}; serve it with `ambient-engine launch --profile {name}`."),
        ];
        Document { title: "ambient-engine tune".to_owned(), summary, sections: vec![section, self.languages()] }
    }

    fn languages(&self) -> Section {
        let note = format!(
            "A drafter and its vocabulary are judged by a turn and {REPLY_TOKENS} tokens in each language together."
        );
        let stories = self.trials.iter().flat_map(|trial| trial.prose.iter().map(|prose| (&trial.change, prose)));
        let rows = stories.map(|(change, Prose { language, decoding })| {
            vec![change.clone(), language.to_string(), figure(decoding.tokens_per_second), percent(decoding.acceptance)]
        });
        Section::new("Greedy prose", &["change", "language", "decode, tokens/s", "accepted"], rows).noting(&note)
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
