use super::emit;
use super::selection::Selection;
use crate::base::finding::Severity;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::serve::service::{self, Unit};
use crate::setup::{Request, Setup};
use anyhow::{Context, Result};
use std::path::PathBuf;

const NAME: &str = "ambient-engine";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Write a system unit that runs as this user, rather than a user unit
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Write a unit for each card that the build can use, on ports that count up from the profile's
    #[arg(long)]
    each_card: bool,
    /// Save the unit where systemd finds it, rather than printing it
    #[arg(long)]
    install: bool,
    /// Have the unit pass --force to `launch`
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (home, request) = (Home::from_env()?, args.selection.request());
    service::refuse_key(&request)?;
    let setup = Setup::resolve(&home, &request)?;
    let mut findings = setup.findings(Severity::Warning);
    if args.user.is_some() {
        service::check_labels(&std::env::current_exe()?, &mut findings);
    }
    findings.settle()?;

    let (directory, user) = (std::env::current_dir()?, args.user.as_deref());
    let render = |request: &Request, card: Option<&str>| {
        Unit { command: &launch_command(request, args.force)?, home: &home, directory: &directory, user }.render(card)
    };
    let of_card = |(port, card): (u16, String)| {
        Ok((format!("{NAME}-{port}.service"), render(&request.clone().forcing("port", port), Some(&card))?))
    };
    let units = match args.each_card {
        true => service::cards::ports(&setup)?.into_iter().map(of_card).collect::<Result<_>>()?,
        false => vec![(format!("{NAME}.service"), render(&request, None)?)],
    };
    if !args.install {
        let heading = |name: &str| if args.each_card { format!("# {name}\n") } else { String::new() };
        return emit(&units.iter().map(|(name, text)| heading(name) + text).collect::<Vec<_>>().join("\n"));
    }
    let (dir, systemctl, at_boot) = match user {
        Some(_) => (PathBuf::from("/etc/systemd/system"), "systemctl", ""),
        None => (service::user_dir()?, "systemctl --user", " && loginctl enable-linger"),
    };
    for (name, text) in &units {
        emit(&service::install(&dir.join(name), text)?.to_string_lossy())?;
    }
    let names = units.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ");
    say!("To start now and at boot:\n  {systemctl} daemon-reload && {systemctl} enable --now {names}{at_boot}");
    Ok(())
}

fn launch_command(request: &Request, force: bool) -> Result<Vec<String>> {
    let program = std::env::current_exe()?.to_str().context("this program's path is not UTF-8")?.to_owned();
    let mut words =
        vec![program, "launch".to_owned(), "--supervise".to_owned(), format!("--profile={}", request.profile)];
    words.extend(force.then(|| "--force".to_owned()));
    words.extend(request.overrides.iter().map(|(key, value)| format!("--set={key}={value}")));
    if !request.arguments.is_empty() {
        words.push("--".to_owned());
        words.extend_from_slice(&request.arguments);
    }
    Ok(words)
}
