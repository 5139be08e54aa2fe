use super::emit;
use super::selection::Selection;
use crate::finding::Severity;
use crate::home::Home;
use crate::launch::{Request, Setup};
use crate::service::{self, Unit};
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::ExitCode;

const UNIT: &str = "ambient-engine.service";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Write a system unit that runs as this user, rather than a user unit
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Save the unit where systemd finds it, rather than printing it
    #[arg(long)]
    install: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (home, request) = (Home::from_env()?, args.selection.request());
    let command = launch_command(&request)?;
    Setup::resolve(&home, &request)?.findings(Severity::Warning).settle()?;
    let directory = std::env::current_dir()?;
    let text = Unit { command: &command, home: &home, directory: &directory, user: args.user.as_deref() }.render()?;
    if !args.install {
        emit(&text)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (dir, systemctl, at_boot) = match args.user {
        Some(_) => (PathBuf::from("/etc/systemd/system"), "systemctl", ""),
        None => (service::user_dir()?, "systemctl --user", " && loginctl enable-linger"),
    };
    emit(&service::install(&dir.join(UNIT), &text)?.to_string_lossy())?;
    eprintln!("To start it now and at boot:\n  {systemctl} daemon-reload && {systemctl} enable --now {UNIT}{at_boot}");
    Ok(ExitCode::SUCCESS)
}

fn launch_command(request: &Request) -> Result<Vec<String>> {
    service::refuse_key(request)?;
    let program = std::env::current_exe()?.to_str().context("this program's path is not UTF-8")?.to_owned();
    let mut words =
        vec![program, "launch".to_owned(), "--supervise".to_owned(), format!("--profile={}", request.profile)];
    words.extend(request.overrides.iter().map(|(key, value)| format!("--set={key}={value}")));
    if !request.arguments.is_empty() {
        words.push("--".to_owned());
        words.extend_from_slice(&request.arguments);
    }
    Ok(words)
}
