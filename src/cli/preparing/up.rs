use super::build;
use crate::base::hint::{self, Hint};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register::{self, Entry};
use crate::base::{gpu, vulkan};
use crate::build::backend::Backend;
use crate::build::compile::fallback::Order;
use crate::build::compile::{Job, add_page};
use crate::build::store::{Age, Build, Store};
use crate::build::suitability::{Wish, gpu_in_place_of_nvidia};
use crate::cli::changeover::{replace, say_that_old_stays};
use crate::cli::output::emit;
use crate::cli::selection::Selection;
use crate::model::weights;
use crate::prove::gate::self_test::{self, Fallback};
use crate::prove::gate::ungated;
use crate::serve::launch::{self, Conduct};
use crate::serve::port;
use crate::serve::ready::Ready;
use crate::setup;
use crate::setup::Request;
use crate::setup::profile::Profile;
use anyhow::{Context, Result, anyhow};
use serde_json::json;
use std::cell::Cell;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const OTHER_CARDS: &str = "for an AMD or Intel GPU, `ambient-engine doctor --backend vulkan` says what is missing";

#[derive(clap::Args)]
pub struct Args {
    /// Serve a tiny synthetic model on the CPU. Needs no GPU, no git host and no model hub.
    #[arg(long, conflicts_with_all = ["profile", "model"])]
    demo: bool,
    #[command(flatten)]
    conduct: Conduct,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten, next_help_heading = "Build options")]
    build: build::Options,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let Self { demo, conduct, selection, mut build } = self;
        let (home, mut request) = (Home::from_env()?, selection.request());
        if demo {
            request.profile = "demo".to_owned();
            build.patches.tree.upstream.get_or_insert("mainline".to_owned());
            build.backend.get_or_insert(Backend::Cpu);
        }
        // What can be known in a moment is checked before the steps that take an hour.
        let profile = request.settle()?;
        let store = Store::new(&home);
        let active = if profile.server.is_none() { store.active()?.map(|active| active.build) } else { None };
        let incumbent = incumbent(&home, &request, &profile, active.as_ref())?;

        let misfit = active.as_ref().filter(|_| profile.gpu_layers > 0).and_then(|build| misfit(build, &profile));
        misfit.iter().for_each(|error| say!("note: {error:#}, so `up` builds for this machine"));
        let active = active.filter(|_| misfit.is_none());
        let has_gpu_build = active.as_ref().is_some_and(|build| build.manifest.backend != Backend::Cpu);
        let asked = build.clone();
        let options = if profile.server.is_none() && (build.names_a_build() || !has_gpu_build) {
            if profile.gpu_layers > 0 {
                find_gpu(&mut build, &profile)
                    .hint("`ambient-engine up --demo` and `ambient-engine build` need no GPU")?;
            }
            Some(build)
        } else {
            if let Some(active) = &active {
                add_page(&home, active, || build.clone().repeating(active).request(&home));
            }
            active.as_ref().filter(|active| active.age() == Age::Replaceable).map(|old| build.repeating(old))
        };
        let order = options.map(|options| options.order(&home, active.clone())).transpose()?;
        let order = order.filter(|order| order.old.as_ref().is_none_or(|old| old.age() != Age::Held));
        if incumbent.is_some() && order.as_ref().is_none_or(|order| order.old.is_none()) {
            port::require_free(&profile.host, profile.port)?;
        }

        let fetch = || weights::fetch(&home, &profile.sources(), None);
        let fit = |request: Request| if conduct.force { Ok(request) } else { setup::fitted(&home, &request) };
        let has_answered = Cell::new(false);
        // `on_ready` runs only if the build that was asked for serves, and has passed.
        let serve = |build: Option<&Build>, old: Option<&Build>, on_ready: &dyn Fn()| {
            let wanted =
                fit(build.into_iter().fold(request.clone(), |it, build| it.with("server", build.server().display())))?;
            let on_pin = build.or(active.as_ref()).filter(|build| build.manifest.upstream == "prism");
            let second_tree = on_pin.map(|first| {
                || asked.clone().repeating(first).on_second_tree().build(&home).map(|outcome| outcome.build)
            });
            let fallback = match old {
                Some(old) => Fallback::LastGood(old),
                None if asked.names_a_tree() || profile.server.is_some() => Fallback::SameBuild,
                None => Fallback::AnyBuild(second_tree.as_ref().map(|make| make as &dyn Fn() -> Result<Build>)),
            };
            let choice = self_test::choose(&home, &wanted, conduct, fallback)?;
            let request = fit(choice.request)?;
            let is_as_asked = request.settle()?.server == build.map(Build::server);
            launch::run(&home, &request, conduct, ungated, |ready| {
                has_answered.set(true);
                if choice.has_passed && is_as_asked {
                    on_ready();
                }
                if demo { chat(ready) } else { Ok(()) }
            })
        };
        let Some(order) = order else {
            if let Some((fact, remedy)) = active.as_ref().and_then(Build::outdated) {
                say!("note: {fact}\nhint: {remedy}");
            }
            fetch()?;
            return serve(None, None, &|| ());
        };
        let built = build_and_fetch(&home, &order, fetch)?;
        let Some(old) = &order.old else {
            let built = built?;
            // A promoted build would otherwise stay the one that `launch` runs.
            let unfit = store.active()?.map(|active| active.build).filter(|it| misfit.is_some() && it.dir != built.dir);
            return serve(Some(&built), None, &|| unfit.iter().for_each(|old| replace(&store, old, &built)));
        };

        let built = match incumbent.filter(Entry::stands) {
            Some(incumbent) => {
                let new = built.hint("the server that was running goes on")?;
                say!("Stopping the server on port {}, to start {} in its place", incumbent.port, new.manifest.id);
                incumbent.stop()?;
                Ok(new)
            }
            None => built,
        };
        let served = built.and_then(|new| serve(Some(&new), Some(old), &|| replace(&store, old, &new)));
        match served {
            Err(error) if !has_answered.get() => {
                say_that_old_stays("up", old, &error);
                serve(Some(old), None, &|| ())
            }
            ending => ending,
        }
    }
}

/// Fails unless the build that `options` describe would have a GPU. It chooses their backend if they leave that open.
fn find_gpu(options: &mut build::Options, profile: &Profile) -> Result<()> {
    let visible = profile.variable(vulkan::VISIBLE);
    if let Some(device) = options.suits_any_backend().then(|| gpu_in_place_of_nvidia(visible.as_deref())).flatten() {
        say!("note: no NVIDIA card answers, so `up` builds for Vulkan and the {}", device.name);
        options.backend = Some(Backend::Vulkan);
        return Ok(());
    }
    match options.backend() {
        Backend::Cuda if options.suits_any_backend() => gpu::require().map(drop).hint(OTHER_CARDS),
        Backend::Cuda => gpu::require().map(drop),
        Backend::Vulkan => vulkan::choose(vulkan::devices(), visible.as_deref()).map(drop),
        Backend::Cpu => Ok(()),
    }
}

/// The server that goes on while its upgrade compiles. Anything else on the port is an error.
fn incumbent(home: &Home, request: &Request, profile: &Profile, active: Option<&Build>) -> Result<Option<Entry>> {
    let Err(in_use) = port::require_free(&profile.host, profile.port) else { return Ok(None) };
    let is_to_be_replaced = |entry: &Entry| {
        entry.serving().zip(active).is_some_and(|(serving, build)| {
            let has_our_profile = serving.profile.is_none_or(|name| name == request.profile_anywhere());
            has_our_profile && serving.server == build.server() && build.age() == Age::Replaceable
        })
    };
    match register::only(home, Some(profile.port))?.filter(is_to_be_replaced) {
        Some(entry) if entry.is_service() => {
            Err(anyhow!("a service is running an older release's engine on port {}", profile.port))
                .hint("run `ambient-engine build --upgrade` beside it, and then restart the service")
        }
        Some(entry) => Ok(Some(entry)),
        None => Err(in_use),
    }
}

/// Why a GPU build cannot run here, if this machine has a card that a new one could use.
fn misfit(build: &Build, profile: &Profile) -> Option<anyhow::Error> {
    let visible = profile.variable("CUDA_VISIBLE_DEVICES");
    let judge = |build| {
        let wish = Wish { build, visible: visible.as_deref(), ..Wish::default() };
        gpu::inventory().ok().flatten().map(|inventory| inventory.judge(&wish))
    };
    judge(None)?.ok()?;
    build.check_cpu().err().or(judge(Some(&build.manifest))?.err())
}

/// Compiles while `fetch` runs, and lets each end even if the other fails.
/// The inner error is the build's, which an older build can make up for.
fn build_and_fetch(home: &Home, order: &Order, fetch: impl FnOnce() -> Result<()> + Send) -> Result<Result<Build>> {
    if let Some(old) = &order.old {
        say!("Build {} has an older release's engine; building this release's", old.manifest.id);
    }
    let job = match Job::prepare(home, &order.first) {
        Ok(job) => job,
        Err(error) if order.old.is_some() => return fetch().map(|()| Err(error)),
        Err(error) => return Err(error),
    };
    let one_has_ended = AtomicBool::new(false);
    let end = |error: Option<&anyhow::Error>, other: &str| {
        if let (false, Some(error)) = (one_has_ended.swap(true, Ordering::Relaxed), error) {
            say!("{}\nThe {other} goes on, and is kept for the next run", hint::render(error));
        }
    };
    // The compilers end with the thread that started them, so they get the main one.
    let (built, fetched) = std::thread::scope(|scope| {
        let fetching = scope.spawn(|| {
            let fetched = fetch();
            end(fetched.as_ref().err(), "build");
            fetched
        });
        let built = order.fill(&job);
        end(built.as_ref().err(), "download");
        (built, fetching.join().expect("fetching does not panic"))
    });
    if let (Err(error), Err(_)) = (&built, &fetched) {
        say!("{}", hint::render(error));
    }
    fetched.map(|()| built)
}

fn chat(ready: &Ready) -> Result<()> {
    let question = "Hello! What do you see?";
    let request = json!({"model": ready.model, "messages": [{"role": "user", "content": question}], "max_tokens": 32});
    let reply = ready.client.post("/v1/chat/completions", &request, Duration::from_secs(120))?;
    let answer = reply["choices"][0]["message"]["content"].as_str().context("the reply has no text")?;
    // An output that is full is no reason to stop serving.
    emit(&format!("user: {question}\nassistant: {}", answer.trim())).ok();
    say!("The weights are random, so the words are too. Serving at {}/v1 until Ctrl-C", ready.client.url);
    Ok(())
}
