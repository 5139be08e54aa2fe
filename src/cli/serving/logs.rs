use crate::base::files;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::register;
use crate::cli::output::is_delivered;
use crate::serve::logbook::{self, Follower};
use anyhow::{Context, Result};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The server on this port [default: the one that is running, or else the last]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// How many of the last lines to print
    #[arg(long, short = 'n', visible_alias = "tail", value_name = "N", default_value_t = 200)]
    lines: usize,
    /// Go on printing lines as they are written
    #[arg(long, short)]
    follow: bool,
}

pub fn run(args: Args) -> Result<()> {
    let path = choose(&Home::from_env()?, args.port)?.filter(|path| path.is_file());
    let path = path.context("there is no such log").hint("`up` and `launch` keep one for each port")?;
    let mut log = Follower::open(&path)?;
    let so_far = log.news()?;
    let lines: Vec<_> = so_far.split_inclusive(|&byte| byte == b'\n').collect();
    let mut news = lines[lines.len().saturating_sub(args.lines)..].concat();
    while is_delivered(&news)? && args.follow {
        std::thread::sleep(register::LOOK_EVERY);
        news = log.news()?;
    }
    Ok(())
}

fn choose(home: &Home, port: Option<u16>) -> Result<Option<PathBuf>> {
    if let Some(port) = register::only(home, port)?.map(|entry| entry.port).or(port) {
        return Ok(Some(logbook::path(home, port)));
    }
    let logs = files::entries(&logbook::dir(home))?.into_iter().filter(|path| path.extension() == Some("log".as_ref()));
    Ok(logs.max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok()))
}
