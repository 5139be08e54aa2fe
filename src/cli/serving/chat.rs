use super::selection::Selection;
use crate::base::home::Home;
use crate::serve::chat::{Chat, Server};
use crate::serve::client::local_url;
use anyhow::{Context, Result};
use reqwest::Url;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Talk to the server at this address, as in http://127.0.0.1:8080 [default: the one that launch has running]
    #[arg(long, value_parser = parse_address)]
    url: Option<String>,
    /// Instructions that open the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Ask the model to think before it answers
    #[arg(long)]
    think: bool,
    #[command(flatten)]
    selection: Selection,
}

fn parse_address(text: &str) -> Result<String> {
    let url = Url::parse(text).ok().filter(|url| url.scheme().starts_with("http") && url.origin().is_tuple());
    Ok(url.context("write it as in http://127.0.0.1:8080")?.origin().ascii_serialization())
}

pub fn run(Args { url, system, think, selection }: Args) -> Result<ExitCode> {
    let request = selection.request();
    let profile = request.settle()?;
    let at_port =
        request.overrides.iter().find(|(key, _)| key == "port").map(|_| local_url(&profile.host, profile.port));
    let server = Server::find(&Home::from_env()?, &profile, url.or(at_port))?;
    Chat { server, system, think }.run()?;
    Ok(ExitCode::SUCCESS)
}
