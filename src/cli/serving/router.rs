use super::emit;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::cli::address::Address;
use crate::serve::find;
use crate::serve::router;
use anyhow::{Context, Result, anyhow};

#[derive(clap::Args)]
pub struct Args {
    /// The servers, each as HOST:PORT [default: those that launch has running]
    #[arg(value_name = "SERVER", value_parser = parse_with_port)]
    servers: Vec<(String, u16)>,
    /// Where clients reach the router
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8000", value_parser = parse_with_port)]
    listen: (String, u16),
    /// Also accept this Host, or web pages from this origin, which the servers' `allow` must list too; repeatable
    #[arg(long, value_name = "HOST_OR_ORIGIN")]
    allow: Vec<String>,
}

fn parse_with_port(text: &str) -> Result<(String, u16)> {
    let Address { host, port } = Address::parse(text)?;
    Ok((host, port.context("it names no port")?))
}

pub fn run(Args { mut servers, listen, allow }: Args) -> Result<()> {
    if servers.is_empty() {
        servers =
            find::launched(&Home::from_env()?).map(|server| parse_with_port(&server.url)).collect::<Result<_>>()?;
    }
    if servers.is_empty() {
        return Err(anyhow!("no server is running")).hint("name them, as in `router 127.0.0.1:8080 127.0.0.1:8081`");
    }
    if servers.contains(&listen) {
        return Err(anyhow!("the router would listen where a server does")).hint("choose another --listen");
    }
    emit(&router::configuration((&listen.0, listen.1), &servers, &allow)?)
}
