use super::Measuring;
use super::gate::{Rigour, refuse_own_server};
use crate::base::finding::Severity;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::store::Store;
use crate::cli::output::{emit, exit_code};
use crate::cli::preparing::build;
use crate::cli::selection::Selection;
use crate::prove::update::{self, Request};
use crate::serve::service::{self, Unit, timer};
use crate::setup::Setup;
use anyhow::{Result, anyhow};
use std::process::ExitCode;

#[derive(clap::Args)]
#[allow(clippy::duplicated_attributes, reason = "two arguments are hidden in the same way")]
#[command(mut_arg("stock", |it| it.hide(true)), mut_arg("src", |it| it.hide(true)))]
pub struct Args {
    /// A branch, a tag or a full commit id [default: the repository's default branch]
    #[arg(long, value_name = "REF")]
    to: Option<String>,
    /// Only see whether the hooks apply to that commit
    #[arg(long)]
    check: bool,
    /// Print systemd user units that run this command on a schedule, and run nothing now
    #[arg(long, value_name = "WHEN", value_parser = ["daily", "weekly", "monthly"])]
    timer: Option<String>,
    /// Save the timer's units where systemd finds them
    #[arg(long, requires = "timer")]
    install: bool,
    #[command(flatten)]
    rigour: Rigour,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    selection: Selection,
    #[command(
        flatten,
        next_help_heading = "Build options; the tree, backend, architectures and -D default to the active build's"
    )]
    build: build::Options,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<ExitCode> {
        let (profile, mut build) = (self.selection.request(), self.build);
        if let Some(active) = Store::new(home).active()? {
            build = build.like(&active.build.manifest);
        }
        let build = build.request(home)?;
        anyhow::ensure!(build.engine.is_some() && build.source.is_none(), "update takes neither --stock nor --src");
        if !self.check {
            // What would stop the gate should not wait for the compiler.
            refuse_own_server(&profile)?;
            let findings = Setup::resolve(home, &profile)?.findings(Severity::Error);
            findings.has_errors().then(|| findings.settle()).transpose()?;
        }
        if let Some(calendar) = &self.timer {
            service::refuse_key(&profile)?;
            write_timer(home, calendar, self.install)?;
            return Ok(ExitCode::SUCCESS);
        }
        let destination = self.measuring.destination(home, "update")?;
        let beside_server = self.measuring.beside_server;
        let gate = Some((profile, self.rigour.options(home, &self.measuring)?)).filter(|_| !self.check);
        let report = update::run(home, Request { build, to: self.to, gate, beside_server })?;
        self.measuring.publish(&destination, &report, &report.document())?;
        Ok(exit_code(report.is_good()))
    }
}

fn write_timer(home: &Home, calendar: &str, install: bool) -> Result<()> {
    let (command, directory) = (this_command_without_timer()?, std::env::current_dir()?);
    for (name, text) in (Unit { command: &command, home, directory: &directory, user: None }).render_timer(calendar)? {
        match install {
            true => emit(&service::install(&service::user_dir()?.join(name), &text)?.to_string_lossy())?,
            false => emit(&format!("# {name}\n{text}"))?,
        }
    }
    if install {
        let enable = format!("systemctl --user enable --now {}.timer", timer::NAME);
        say!("To start it:\n  systemctl --user daemon-reload && {enable} && loginctl enable-linger");
    }
    Ok(())
}

fn this_command_without_timer() -> Result<Vec<String>> {
    let words = [std::env::current_exe()?.into_os_string()].into_iter().chain(std::env::args_os().skip(1));
    let words = words.map(|word| word.into_string().map_err(|word| anyhow!("{} is not UTF-8", word.display())));
    let (mut words, mut kept) = (words.collect::<Result<Vec<_>>>()?.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        match word.as_str() {
            "--" => kept.extend([word].into_iter().chain(&mut words)),
            "--timer" => drop(words.next()),
            _ if word == "--install" || word.starts_with("--timer=") => {}
            _ => kept.push(word),
        }
    }
    Ok(kept)
}
