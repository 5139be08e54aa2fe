//! `client-env`: finds the server that a client is to use, and prints that client's settings.

mod capacity;
mod clients;
mod settings;

use super::emit;
use super::selection::Selection;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register::{self, Serving};
use crate::cli::address::Address;
use crate::serve::client::{Client, local_url};
use crate::serve::find;
use crate::setup::profile::Profile;
use anyhow::Result;
use capacity::Capacity;
use clients::{ClientName, Endpoint};

const SEEN_AS: &str =
    "This machine as the client sees it: NAME, NAME:PORT or http://NAME:PORT [default: the server's address]";
/// An agent's instructions and tools take up to 12,000 tokens, and it keeps as many again free for compacting.
const AGENT_CONTEXT: u64 = 65_536;

#[derive(clap::Args)]
#[command(mut_arg("host", |host| host.help(SEEN_AS)))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Whose settings to print
    #[arg(long, ignore_case = true, default_value = "ambient")]
    client: ClientName,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Running {
    client: Client,
    pid: u32,
    port: u16,
    model: String,
}

pub fn run(mut args: Args) -> Result<()> {
    let seen = args.selection.host.take();
    let names_profile = args.selection.profile.is_some();
    let request = args.selection.request();
    let (layer, overridden) = request.layers()?;
    let mut profile = layer.settle()?;
    let (seen_host, seen_port) = seen.map_or((None, None), |seen| (Some(seen.host), seen.port));
    let mut key = profile.api_keys(&[])?.into_iter().next();

    let port = overridden.has("port").then_some(profile.port).or(seen_port);
    let running = if names_profile { None } else { running(&profile, port)? };
    if let Some(Running { client, port, model, .. }) = &running {
        profile.host = if overridden.has("host") { profile.host } else { Address::parse(&client.url)?.host };
        profile.alias = if overridden.has("alias") { profile.alias } else { Some(model.clone()) };
        (profile.port, key) = (*port, client.key.clone());
    }

    let url = local_url(seen_host.as_ref().unwrap_or(&profile.host), seen_port.unwrap_or(profile.port));
    let settings = args.client.settings(Endpoint { url, model: profile.model_id(), key }, || {
        let capacity = match &running {
            Some(running) => Capacity::of_server(running, &profile, &overridden)?,
            None => Capacity::of_profile(&profile, &request.arguments)?,
        };
        if capacity.context < AGENT_CONTEXT {
            say!(
                "warning: a context of {} tokens leaves an agent little room; the profile `agent` has more",
                capacity.context
            );
        }
        Ok(capacity)
    })?;
    emit(&if args.json { settings.json()? } else { settings.text()? })
}

/// The one server that `launch` has running, on `port` if that is given.
fn running(profile: &Profile, port: Option<u16>) -> Result<Option<Running>> {
    let home = Home::from_env()?;
    let Some(entry) = register::only(&home, port)? else { return Ok(None) };
    let Some(Serving { url, pid, .. }) = entry.serving() else { return Ok(None) };
    let client = find::at(&home, profile, &url)?.client;
    let model = client.model().inspect_err(|error| say!("warning: passing over the server at {url}: {error:#}"));
    Ok(model.ok().flatten().map(|model| Running { client, pid, port: entry.port, model }))
}
