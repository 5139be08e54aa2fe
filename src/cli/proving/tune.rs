use super::Measuring;
use crate::base::home::Home;
use crate::cli::selection::Selection;
use crate::prove::bench::{self, find_server};
use crate::prove::tune::{self, Options};
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// A build's id, the start of one, or the path of a llama-server [default: the active build]
    #[arg(conflicts_with = "server")]
    build: Option<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let mut request = self.selection.request();
        if let Some(name) = &self.build {
            request = request.with("server", find_server(home, name)?.display());
        }
        let destination = self.measuring.destination(home, "tune")?;
        let reserved = bench::reserve(home, &request, self.measuring.beside_server)?;
        let report = tune::run(home, &reserved.request, self.measuring.size, &self.options)?;
        self.measuring.publish(&destination, &report, &report.document())
    }
}
