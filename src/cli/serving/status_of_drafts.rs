//! The lines of `status` that show how drafts have fared.

use crate::base::table::printable;
use crate::prove::report::percent;
use crate::setup::features::drafts::{Costs, Drafts, Steps};

/// The positions that are shown, counted from 1.
const POSITIONS: [usize; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 24];

pub fn rows(drafts: &Drafts) -> Vec<(&'static str, String)> {
    if drafts.passes == 0 {
        return Vec::new();
    }
    let a_pass = |tokens: u64| tokens as f64 / drafts.passes as f64;
    let mut sources: Vec<_> = drafts.accepted_by_source.iter().filter(|(_, count)| **count > 0).collect();
    sources.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let own = sources.iter().fold(drafts.tokens, |rest, (_, count)| rest.saturating_sub(**count));
    let shares = sources.iter().map(|(name, count)| format!("; {} {:.2}", name.replace('_', " "), a_pass(**count)));
    let tokens = format!("{:.2} tokens (model {:.2}{})", a_pass(drafts.tokens), a_pass(own), String::from_iter(shares));
    let mut rows = vec![("  a pass", printable(&tokens))];

    let share = |part: u64, whole: u64| percent(part as f64 / whole.max(1) as f64);
    let positions = POSITIONS.iter().filter_map(|&number| {
        drafts.by_position.get(number - 1).map(|it| format!("{number}: {}", share(it.accepted, it.drafted)))
    });
    rows.extend((!drafts.by_position.is_empty()).then(|| ("  by position", Vec::from_iter(positions).join(", "))));
    if let Some(accuracy) = drafts.steps.accuracy_since(Steps::default()) {
        let list = drafts.shortlist;
        let lacking = format!("; its list of {} lacked {}", list.tokens, share(list.outside, list.tested));
        let lacking = if list.tokens > 0 { &lacking } else { "" };
        rows.push(("  drafter", format!("{} of its tokens were right{lacking}", percent(accuracy))));
    }
    let label = if drafts.costs_given { "  not in use" } else { "  costs" };
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    rows.extend(labels.zip(drafts.costs.iter().filter(|costs| !costs.passes.is_empty()).flat_map(cost_lines)));
    rows
}

fn cost_lines(costs: &Costs) -> Vec<String> {
    let listed =
        |points: Vec<(u64, f64)>| Vec::from_iter(points.iter().map(|(size, ms)| format!("{size}: {ms:.2}"))).join(", ");
    let mut lines = vec![
        format!("{} at once, with up to {} tokens of context", costs.sequences, costs.context),
        format!("  ms by columns  {}", listed(costs.passes.iter().map(|it| (it.columns, it.ms)).collect())),
    ];
    let chains = listed(costs.chains.iter().map(|it| (it.steps, it.ms)).collect());
    lines.extend((!chains.is_empty()).then(|| format!("  ms by steps    {chains}")));
    lines
}
