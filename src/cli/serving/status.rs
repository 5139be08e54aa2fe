use super::selection::Sought;
use super::{emit, emit_json};
use crate::base::home::Home;
use crate::base::register::Serving;
use crate::base::table;
use crate::build::store::{Active, Store};
use crate::cli::output::is_delivered;
use crate::prove::gate;
use crate::serve::find;
use crate::serve::recent::{Percentiles, Recent, Slow, duration};
use crate::serve::status::{Live, State, WeightFile, loaded_files, weight_files};
use crate::setup::features::{self, Memory, Report};
use crate::setup::plan::empirical::MIB;
use crate::setup::profile::Profile;
use crate::setup::{Request, Setup};
use anyhow::Result;
use indicatif::{HumanCount, HumanDuration};
use serde::Serialize;
use std::io::IsTerminal;
use std::time::{Duration, SystemTime};

const WATCH_EVERY: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: Sought,
    /// Print JSON; with --watch, one line each time
    #[arg(long)]
    json: bool,
    /// Show it anew every second, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
}

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    stock: Stock,
    servers: Vec<Live>,
}

/// What the home holds for the profile that the user named, or else for the servers that run.
#[derive(Serialize)]
struct Stock {
    active: Option<Active>,
    weights: Vec<WeightFile>,
    /// Of the active build, if it has an older release's engine.
    outdated: Option<String>,
    /// What a launch of the profile would run that no gate covered.
    ungated: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let (home, names_a_setup) = (Home::from_env()?, args.server.names_a_setup());
    let (request, profile, url) = args.server.settle()?;
    let ask = || anyhow::Ok(find::all(&home, &profile, url.clone())?.into_iter().map(Live::ask).collect::<Vec<_>>());
    let take_stock = |servers: &[Live]| {
        let running = servers.iter().filter(|_| !names_a_setup).filter_map(|live| live.launched.as_ref());
        Stock::take(&home, &request, &profile, &running.collect::<Vec<_>>())
    };
    let servers = ask()?;
    let mut status = Status { stock: take_stock(&servers)?, servers };
    if !args.watch {
        return if args.json { emit_json(&status) } else { emit(&render(&status)) };
    }
    while is_delivered(frame(&status, args.json)?.as_bytes())? {
        std::thread::sleep(WATCH_EVERY);
        let pids = |servers: &[Live]| -> Vec<_> { servers.iter().map(|it| Some(it.launched.as_ref()?.pid)).collect() };
        let servers = ask()?;
        // Taking stock reads the models' headers, which is too much for every second.
        if pids(&servers) != pids(&status.servers) {
            status.stock = take_stock(&servers)?;
        }
        status.servers = servers;
    }
    Ok(())
}

impl Stock {
    fn take(home: &Home, request: &Request, profile: &Profile, running: &[&Serving]) -> Result<Self> {
        let store = Store::new(home);
        let active = store.active()?;
        let outdated = active.as_ref().and_then(|Active { build, .. }| {
            let (fact, remedy) = build.outdated()?;
            let waiting = store.successor_of(build).map(|new| format!("the next launch tries {}", new.manifest.id));
            Some(format!("{fact}; {}", waiting.unwrap_or(remedy)))
        });
        let mut weights = if running.is_empty() { weight_files(home, profile) } else { Vec::new() };
        for file in running.iter().flat_map(|serving| loaded_files(home, serving)) {
            if !weights.contains(&file) {
                weights.push(file);
            }
        }
        let request = running.iter().find_map(|it| it.profile.as_deref()).map_or_else(|| request.clone(), Request::new);
        // A profile that cannot launch is for `plan` and `doctor` to explain.
        let ungated = Setup::resolve(home, &request).ok().and_then(|setup| gate::ungated(&setup));
        Ok(Self { active, weights, outdated, ungated })
    }
}

fn frame(status: &Status, as_json: bool) -> Result<String> {
    Ok(match (as_json, std::io::stdout().is_terminal()) {
        (true, _) => serde_json::to_string(status)? + "\n",
        (false, true) => format!("{CLEAR_SCREEN}{}", render(status)),
        (false, false) => render(status) + "\n",
    })
}

fn render(Status { stock, servers }: &Status) -> String {
    let build = match &stock.active {
        Some(active) => format!("{} ({})", active.build.manifest.id, active.reason),
        None => "none; run `ambient-engine build`".to_owned(),
    };
    let mut rows = vec![("build", build)];
    rows.extend(stock.outdated.iter().map(|outdated| ("  outdated", outdated.clone())));
    rows.extend(stock.ungated.iter().map(|ungated| ("  ungated", ungated.clone())));
    rows.extend(stock.weights.iter().map(|file| match &file.path {
        Some(path) => ("weights", format!("{}{}", path.display(), if file.verified { " (verified)" } else { "" })),
        None => ("weights", format!("{} is not here", file.name)),
    }));
    rows.extend(servers.iter().flat_map(server_rows));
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
        rows.extend(launched.profile.iter().map(|profile| ("  profile", table::printable(profile))));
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
    rows.extend(live.recent.iter().filter(|recent| recent.count > 0).flat_map(recent_rows));
    rows
}

fn recent_rows(recent: &Recent) -> Vec<(&'static str, String)> {
    let outcomes: Vec<_> = recent.outcomes.iter().map(|(outcome, count)| format!("{outcome} {count}")).collect();
    let mut rows = vec![("  recent", table::printable(&format!("{} ended: {}", recent.count, outcomes.join(", "))))];
    let times =
        [("  waiting", recent.wait_ms), ("  first token", recent.first_token_ms), ("  whole time", recent.total_ms)];
    for (label, percentiles) in times {
        let Some(Percentiles { p50, p95, p99, max }) = percentiles else { continue };
        let [p50, p95, p99, max] = [p50, p95, p99, max].map(duration);
        rows.push((label, format!("p50 {p50:>8}   p95 {p95:>8}   p99 {p99:>8}   max {max:>8}")));
    }
    let labels = std::iter::once("  slowest").chain(std::iter::repeat(""));
    rows.extend(labels.zip(recent.slowest.iter().flat_map(slow_lines)));
    rows
}

fn slow_lines(Slow { record, cause }: &Slow) -> [String; 2] {
    let came = Duration::try_from_secs_f64(record.at).unwrap_or_default();
    let age = HumanDuration(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(came));
    let what = format!("{} {}, {age} ago, {}", record.id, record.route, record.outcome);
    [format!("{:>8}  {what}", duration(record.silence_ms())), format!("{:>8}  {cause}", "")]
        .map(|it| table::printable(&it))
}

fn engine_rows(report: &Report) -> Vec<(&'static str, String)> {
    let losses = features::losses(&report.features);
    let graph = match &report.device {
        Some(device) => format!("its own graph on {}", device.escape_debug()),
        None => "llama.cpp's graph".to_owned(),
    };
    let mut rows = vec![("  engine", graph + if losses.is_empty() { "; no fast path is off" } else { "" })];
    rows.extend(report.slowdowns().map(|slowdown| ("  slower", slowdown)));
    rows.extend(report.drafts.iter().flat_map(super::status_of_drafts::rows));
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
