use super::emit;
use super::selection::Selection;
use crate::files;
use crate::finding::Severity;
use crate::hint::Hint;
use crate::home::Home;
use crate::launch::{Request, Setup};
use crate::profile::settings;
use crate::service::Unit;
use anyhow::{Context, Result, anyhow};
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
        None => {
            let config = dirs::config_dir().context("this user has no home directory")?;
            (config.join("systemd/user"), "systemctl --user", " && loginctl enable-linger")
        }
    };
    let path = dir.join(UNIT);
    if let Some(old) = std::fs::read(&path).ok().filter(|old| old != text.as_bytes()) {
        let kept = files::with_suffix(&path, ".old");
        files::write_atomically(&kept, &old)?;
        eprintln!("The unit that was there is now {}", kept.display());
    }
    files::write_atomically(&path, text.as_bytes())?;
    emit(&path.to_string_lossy())?;
    eprintln!("To start it now and at boot:\n  {systemctl} daemon-reload && {systemctl} enable --now {UNIT}{at_boot}");
    Ok(ExitCode::SUCCESS)
}

fn launch_command(request: &Request) -> Result<Vec<String>> {
    let flags = request.arguments.iter().filter_map(|argument| settings::by_flag(argument).map(|known| known.key));
    if flags.chain(request.overrides.iter().map(|(key, _)| key.as_str())).any(|key| key == "api_key") {
        return Err(anyhow!("every user can read a unit file, so it cannot hold a key")).hint("use --api-key-file");
    }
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
