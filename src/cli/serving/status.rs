use super::selection::Sought;
use super::{emit, emit_json};
use crate::base::home::Home;
use crate::build::store::{Active, Store};
use crate::prove::gate;
use crate::serve::find;
use crate::serve::status::{Live, State, WeightFile, weight_files};
use crate::setup::Setup;
use crate::setup::features::{self, Memory, Report};
use crate::setup::plan::empirical::MIB;
use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: Sought,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Status {
    active: Option<Active>,
    weights: Vec<WeightFile>,
    servers: Vec<Live>,
    /// Of the active build, if it has an older release's engine.
    outdated: Option<String>,
    /// What a launch of the profile would run that no gate covered.
    ungated: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let (request, profile, url) = args.server.settle()?;
    let home = Home::from_env()?;
    let servers = find::all(&home, &profile, url)?.into_iter().map(Live::ask).collect();
    let active = Store::new(&home).active()?;
    let outdated = active.as_ref().and_then(|it| it.build.outdated()).map(|(fact, remedy)| format!("{fact}; {remedy}"));
    // A profile that cannot launch is for `plan` and `doctor` to explain.
    let ungated = Setup::resolve(&home, &request).ok().and_then(|setup| gate::ungated(&setup));
    let status = Status { active, weights: weight_files(&home, &profile), servers, outdated, ungated };
    if args.json { emit_json(&status) } else { emit(&render(&status)) }
}

fn render(status: &Status) -> String {
    let build = match &status.active {
        Some(active) => format!("{} ({})", active.build.manifest.id, active.reason),
        None => "none; run `ambient-engine build`".to_owned(),
    };
    let mut rows = vec![("build", build)];
    rows.extend(status.outdated.iter().map(|outdated| ("  outdated", outdated.clone())));
    rows.extend(status.ungated.iter().map(|ungated| ("  ungated", ungated.clone())));
    rows.extend(status.weights.iter().map(|file| match &file.path {
        Some(path) => ("weights", format!("{}{}", path.display(), if file.verified { " (verified)" } else { "" })),
        None => ("weights", format!("{} is not here", file.name)),
    }));
    rows.extend(status.servers.iter().flat_map(server_rows));
    rows.iter().map(|(label, value)| format!("{label:<14}{value}\n")).collect()
}

fn server_rows(live: &Live) -> Vec<(&'static str, String)> {
    let state = match live.state {
        State::Serving => format!("serving {}", live.model.as_deref().unwrap_or("a model").escape_debug()),
        State::Loading => "loading".to_owned(),
        State::Stuck => "listening, but not answering".to_owned(),
        State::Down => "not running".to_owned(),
    };
    let mut rows = vec![("server", format!("{}: {state}", live.url))];
    if let Some(launched) = &live.launched {
        let (pid, binary, restarts) = (launched.pid, launched.server.display(), launched.restarts);
        rows.push(("  process", format!("{pid}, {binary}; restarts: {restarts}")));
    }
    if let Some(counters) = &live.counters {
        let show = |value: Option<f64>, factor: f64, unit: &str| {
            value.map_or("none yet".to_owned(), |value| format!("{:.0}{unit}", value * factor))
        };
        rows.extend([
            ("  prompt", show(counters.prompt_tokens_per_second, 1.0, " tokens/s")),
            ("  generation", show(counters.generated_tokens_per_second, 1.0, " tokens/s")),
            ("  cache hits", show(counters.cache_hit_rate, 100.0, "% of prompt tokens")),
            ("  acceptance", show(counters.draft_acceptance, 100.0, "% of drafted tokens")),
            (
                "  requests",
                show(counters.requests_in_hand, 1.0, " in hand, ") + &show(counters.requests_waiting, 1.0, " waiting"),
            ),
        ]);
    }
    rows.extend(live.problem.iter().map(|problem| ("  no counters", problem.clone())));
    rows.extend(live.engine.iter().flat_map(engine_rows));
    rows
}

fn engine_rows(report: &Report) -> Vec<(&'static str, String)> {
    let losses = features::losses(&report.features);
    let graph = match &report.device {
        Some(device) => format!("its own graph on {}", device.escape_debug()),
        None => "llama.cpp's graph".to_owned(),
    };
    let mut rows = vec![("  engine", graph + if losses.is_empty() { "; no fast path is off" } else { "" })];
    rows.extend(report.slowdowns().map(|slowdown| ("  slower", slowdown)));
    rows.extend(memory(&report.memory, |item| item.device_bytes).map(|sum| ("  on the card", sum)));
    rows.extend(memory(&report.memory, |item| item.host_bytes).map(|sum| ("  on the host", sum)));
    rows
}

/// The total and its parts in MiB, if there are any.
fn memory(items: &[Memory], bytes: fn(&Memory) -> u64) -> Option<String> {
    let mib = |bytes: u64| HumanCount(bytes.div_ceil(MIB));
    let parts = items.iter().filter(|item| bytes(item) > 0);
    let parts: Vec<_> = parts.map(|item| format!("{} {}", item.name.escape_debug(), mib(bytes(item)))).collect();
    let total = items.iter().map(bytes).fold(0, u64::saturating_add);
    (total > 0).then(|| format!("{} MiB ({})", mib(total), parts.join("; ")))
}
