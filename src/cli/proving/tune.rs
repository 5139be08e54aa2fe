use super::Measuring;
use crate::base::home::Home;
use crate::cli::selection::Selection;
use crate::prove::bench::{self, find_server};
use crate::prove::tune::{self, Axis, Options};
use crate::setup::profile::built_in;
use anyhow::{Result, ensure};

#[derive(clap::Args)]
pub struct Args {
    /// A build's id, the start of one, or the path of a llama-server [default: the active build]
    #[arg(conflicts_with = "server")]
    build: Option<String>,
    /// The local profile that gets the winner
    #[arg(long, default_value = "tuned", value_parser = parse_name)]
    name: String,
    /// Try these values of a profile key, or of cache_type, in place of the usual sweeps; may be repeated
    #[arg(long, value_name = "KEY=A,B")]
    sweep: Vec<Axis>,
    /// Timed runs of each setting
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    selection: Selection,
}

fn parse_name(name: &str) -> Result<String> {
    let is_word =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|it| it.is_alphanumeric() || "-_".contains(it));
    ensure!(is_word, "use only letters, digits, - and _");
    ensure!(built_in(name).is_none(), "a built-in profile has that name");
    Ok(name.to_owned())
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let mut request = self.selection.request();
        if let Some(name) = &self.build {
            request = request.with("server", find_server(home, name)?.display());
        }
        let destination = self.measuring.destination(home, "tune")?;
        let reserved = bench::reserve(home, &request, self.measuring.beside_server)?;
        let options = Options { size: self.measuring.size, runs: self.runs.into(), axes: self.sweep, name: self.name };
        let report = tune::run(home, &reserved.request, &options)?;
        self.measuring.publish(&destination, &report, &report.document())
    }
}
