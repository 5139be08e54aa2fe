use super::address::Address;
use crate::serve::client::local_url;
use crate::setup::profile::Profile;
use crate::setup::{Request, profile};
use anyhow::{Context, Result};

/// A profile and what overrides it.
#[derive(clap::Args)]
pub struct Selection {
    /// A built-in profile (`profile` lists them), one stored by `tune` or `fetch-weights`, a TOML file or a KEY=value
    /// file [default: default]
    #[arg(long, value_name = "P")]
    pub profile: Option<String>,
    /// A GGUF model in place of the profile's
    #[arg(long, value_name = "FILE")]
    model: Option<String>,
    /// A drafter in place of the profile's
    #[arg(long, value_name = "FILE")]
    drafter: Option<String>,
    /// The address to listen on, with or without a port [default: the profile's, 127.0.0.1]
    #[arg(long, value_parser = Address::parse)]
    pub host: Option<Address>,
    /// The port to listen on [default: the profile's, 8080]
    #[arg(long, value_name = "N")]
    port: Option<String>,
    /// A file of API keys, one a line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<String>,
    /// A llama-server binary in place of the active build
    #[arg(long, value_name = "PATH")]
    server: Option<String>,
    /// Override any profile key, as in --set slots=2; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// llama-server's own arguments; they win over the profile
    #[arg(last = true, value_name = "ARG")]
    arguments: Vec<String>,
}

pub fn parse_assignment(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("it is not of the form KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

impl Selection {
    pub fn request(self) -> Request {
        let (host, port) = self.host.map_or((None, None), |address| (Some(address.host), address.port));
        let named = [
            ("host", host),
            ("model", self.model),
            ("drafter", self.drafter),
            ("port", self.port.or(port.map(|port| port.to_string()))),
            ("api_key_file", self.api_key_file),
            ("server", self.server),
        ];
        let named = named.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let overrides = self.set.into_iter().chain(named).collect();
        let profile = self.profile.unwrap_or_else(|| profile::DEFAULT.to_owned());
        Request { profile, overrides, arguments: self.arguments, ..Request::default() }
    }
}

/// A server that is running.
#[derive(clap::Args)]
pub struct Sought {
    /// The server at this address, as in http://127.0.0.1:8080 [default: what launch has running]
    #[arg(long, value_parser = parse_origin)]
    url: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

/// People paste the whole route, so only the part before it counts.
fn parse_origin(text: &str) -> Result<String> {
    let url = reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    Ok(url.context("write it as in http://127.0.0.1:8080")?.origin().ascii_serialization())
}

impl Sought {
    /// Whether the user has said which profile or files are meant.
    pub fn names_a_setup(&self) -> bool {
        let Selection { profile, model, drafter, server, set, arguments, .. } = &self.selection;
        [profile, model, drafter, server].iter().any(|it| it.is_some()) || !set.is_empty() || !arguments.is_empty()
    }

    /// With the server's address, if the user gave one or its port.
    pub fn settle(self) -> Result<(Request, Profile, Option<String>)> {
        let request = self.selection.request();
        let (profile, names_port) = (request.settle()?, request.overrides.iter().any(|(key, _)| key == "port"));
        let url = self.url.or(names_port.then(|| local_url(&profile.host, profile.port)));
        Ok((request, profile, url))
    }
}
