use super::build;
use crate::cli::output::emit;
use crate::cli::selection::{Conduct, Selection};
use crate::hint::Hint;
use crate::home::Home;
use crate::launch::{self, Ready, port};
use crate::store::{Backend, Store};
use crate::{gpu, weights};
use anyhow::{Context, Result};
use serde_json::json;
use std::process::ExitCode;
use std::time::Duration;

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
        port::require_free(&profile.host, profile.port)?;

        let has_gpu_build =
            Store::new(&home).active()?.is_some_and(|active| active.build.manifest.backend != Backend::Cpu);
        if profile.server.is_none() && (build.names_a_build() || !has_gpu_build) {
            if build.backend() == Backend::Cuda && profile.gpu_layers > 0 {
                gpu::require().hint("`ambient-engine up --demo` and `ambient-engine build` need no GPU")?;
            }
            request = request.with("server", build.build(&home)?.build.server().display());
        }
        weights::fetch(&home, &profile.sources(), None)?;
        launch::run(&home, &request, conduct.options(), |ready| if demo { chat(ready) } else { Ok(()) })
    }
}

fn chat(ready: &Ready) -> Result<()> {
    let question = "Hello! What do you see?";
    let request = json!({"model": ready.model, "messages": [{"role": "user", "content": question}], "max_tokens": 32});
    let reply = ready.client.post("/v1/chat/completions", &request, Duration::from_secs(120))?.json()?;
    let answer = reply["choices"][0]["message"]["content"].as_str().context("the reply has no text")?;
    emit(&format!("user: {question}\nassistant: {}", answer.trim()))?;
    eprintln!("The weights are random, so the words are too. Serving at {}/v1 until Ctrl-C", ready.client.url);
    Ok(())
}
