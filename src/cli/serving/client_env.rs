use super::selection::Selection;
use super::{emit, emit_json};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register::{self, Serving};
use crate::cli::address::Address;
use crate::serve::client::{Client, local_url};
use crate::serve::find;
use crate::setup::profile::Profile;
use anyhow::Result;
use std::collections::BTreeMap;

/// The deadline of ambient's own reference setup. Its earlier versions ignore the variable.
const TIMEOUT_MS: &str = "15000";
/// The SDKs do not start without a key, and a server that has none ignores it.
const NO_KEY: &str = "none";
const SEEN_AS: &str =
    "This machine as the client sees it: NAME, NAME:PORT or http://NAME:PORT [default: the server's address]";

#[derive(clap::Args)]
#[command(mut_arg("host", |host| host.help(SEEN_AS)))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Whose variables to print; coding agents read the SDKs' too
    #[arg(long, ignore_case = true, default_value = "ambient")]
    client: ClientName,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ClientName {
    Ambient,
    Openai,
    Anthropic,
}

pub fn run(mut args: Args) -> Result<()> {
    let seen = args.selection.host.take();
    let names_profile = args.selection.profile.is_some();
    let (layer, overridden) = args.selection.request().layers()?;
    let mut profile = layer.settle()?;
    let (seen_host, seen_port) = seen.map_or((None, None), |seen| (Some(seen.host), seen.port));
    let mut key = profile.api_keys(&[])?.into_iter().next();

    let port = overridden.has("port").then_some(profile.port).or(seen_port);
    if !names_profile && let Some((client, port, model)) = running(&profile, port)? {
        profile.host = if overridden.has("host") { profile.host } else { Address::parse(&client.url)?.host };
        profile.alias = if overridden.has("alias") { profile.alias } else { Some(model) };
        (profile.port, key) = (port, client.key);
    }

    let url = local_url(seen_host.as_ref().unwrap_or(&profile.host), seen_port.unwrap_or(profile.port));
    let settings = args.client.settings(url, profile.model_id(), key);
    let export = if args.client == ClientName::Ambient { "" } else { "export " };
    let lines = settings.iter().map(|(name, value)| Ok(format!("{export}{name}={}\n", shlex::try_quote(value)?)));
    if args.json { emit_json(&BTreeMap::from_iter(settings)) } else { emit(&lines.collect::<Result<String>>()?) }
}

/// The one server that `launch` has running, on `port` if that is given, with its port and its model.
fn running(profile: &Profile, port: Option<u16>) -> Result<Option<(Client, u16, String)>> {
    let home = Home::from_env()?;
    let Some(entry) = register::only(&home, port)? else { return Ok(None) };
    let Some(Serving { url, .. }) = entry.serving() else { return Ok(None) };
    let client = find::at(&home, profile, &url)?.client;
    let model = client.model().inspect_err(|error| say!("warning: passing over the server at {url}: {error:#}"));
    Ok(model.ok().flatten().map(|model| (client, entry.port, model)))
}

impl ClientName {
    fn settings(self, url: String, model: String, key: Option<String>) -> Vec<(&'static str, String)> {
        let any_key = key.clone().unwrap_or_else(|| NO_KEY.to_owned());
        match self {
            Self::Ambient => {
                let settings = [
                    ("AMBIENT_UNDERSTAND_URL", format!("{url}/v1/chat/completions")),
                    ("AMBIENT_UNDERSTAND_MODEL", model),
                    ("AMBIENT_UNDERSTAND_TIMEOUT_MS", TIMEOUT_MS.to_owned()),
                ];
                settings.into_iter().chain(key.map(|key| ("AMBIENT_UNDERSTAND_API_KEY", key))).collect()
            }
            Self::Openai => {
                vec![("OPENAI_BASE_URL", format!("{url}/v1")), ("OPENAI_MODEL", model), ("OPENAI_API_KEY", any_key)]
            }
            Self::Anthropic => {
                vec![("ANTHROPIC_BASE_URL", url), ("ANTHROPIC_MODEL", model), ("ANTHROPIC_API_KEY", any_key)]
            }
        }
    }
}
