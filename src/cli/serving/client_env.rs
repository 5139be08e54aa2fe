use super::selection::Selection;
use super::{emit, emit_json};
use crate::launch::client::local_url;
use anyhow::Result;
use std::collections::BTreeMap;
use std::process::ExitCode;

/// The deadline of ambient's own reference setup. Its earlier versions ignore the variable.
const TIMEOUT_MS: &str = "15000";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// This machine's name or address as ambient sees it [default: the address that the profile binds]
    #[arg(long)]
    host: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let profile = args.selection.request().settle()?;
    let url = local_url(args.host.as_ref().unwrap_or(&profile.host), profile.port);
    let mut settings = vec![
        ("AMBIENT_UNDERSTAND_URL", format!("{url}/v1/chat/completions")),
        ("AMBIENT_UNDERSTAND_MODEL", profile.model_id()),
        ("AMBIENT_UNDERSTAND_TIMEOUT_MS", TIMEOUT_MS.to_owned()),
    ];
    settings.extend(profile.api_keys()?.into_iter().next().map(|key| ("AMBIENT_UNDERSTAND_API_KEY", key)));
    if args.json {
        emit_json(&BTreeMap::from_iter(settings))?;
    } else {
        let lines = settings.iter().map(|(name, value)| Ok(format!("{name}={}\n", shlex::try_quote(value)?)));
        emit(&lines.collect::<Result<String>>()?)?;
    }
    Ok(ExitCode::SUCCESS)
}
