use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The server on this port [default: the only one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Every server
    #[arg(long, conflicts_with = "port")]
    all: bool,
}

pub fn run(args: Args) -> Result<()> {
    let home = Home::from_env()?;
    let entries = match args.all {
        true => register::entries(&home),
        false => Vec::from_iter(register::only(&home, args.port).hint("or pass --all")?),
    };
    if entries.is_empty() {
        say!("No server is running{}", args.port.map(|port| format!(" on port {port}")).unwrap_or_default());
    }
    for entry in entries {
        entry.stop()?;
        say!("Stopped the server on port {}", entry.port);
    }
    Ok(())
}
