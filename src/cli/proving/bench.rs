use super::Measuring;
use crate::base::home::Home;
use crate::cli::selection::{Selection, parse_assignment};
use crate::prove::bench::{self, Contender, Options, find_server};
use crate::prove::workload::{Address, Endpoint};
use crate::setup::Request;
use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A build's id, the start of one, or the path of a llama-server [default: the active build]
    #[arg(conflicts_with_all = ["url", "server"])]
    build: Option<String>,
    /// Measure an endpoint that is already running, as in http://127.0.0.1:8080
    #[arg(long, conflicts_with_all = ["server", "disable"])]
    url: Option<Address>,
    /// Engine features to switch off: all, or a comma list
    #[arg(long, value_name = "LIST")]
    disable: Option<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten, next_help_heading = "A baseline, which is like the subject in all that is not said")]
    baseline: Baseline,
}

#[derive(clap::Args, Default, PartialEq)]
struct Baseline {
    /// The baseline's build, as an id or a path
    #[arg(long, value_name = "BUILD")]
    against: Option<String>,
    /// Its model, for a build that cannot read the subject's
    #[arg(long, value_name = "FILE")]
    against_model: Option<String>,
    /// Its drafter
    #[arg(long, value_name = "FILE")]
    against_drafter: Option<String>,
    /// Engine features that it runs without: all, or a comma list
    #[arg(long, value_name = "LIST")]
    against_disable: Option<String>,
    /// Any of its profile keys; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    against_set: Vec<(String, String)>,
}

impl Baseline {
    fn request(self, home: &Home, subject: &Request) -> Result<Request> {
        let server = self.against.map(|name| find_server(home, &name)).transpose()?.map(|it| it.display().to_string());
        let named = [("server", server), ("model", self.against_model), ("drafter", self.against_drafter)];
        let named = named.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let changes = self.against_set.into_iter().chain(named);
        let request = changes.fold(subject.clone(), |request, (key, value)| request.forcing(&key, value));
        Ok(self.against_disable.iter().fold(request, |request, list| request.disabling(list)))
    }
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let mut request = self.selection.request();
        if let Some(name) = &self.build {
            request = request.with("server", find_server(home, name)?.display());
        }
        let request = self.disable.iter().fold(request, |request, list| request.disabling(list));
        let destination = self.measuring.destination(home, "bench")?;
        let reserve = || bench::reserve(home, &request, self.measuring.beside_server);
        let reserved = self.url.is_none().then(reserve).transpose()?;
        let request = reserved.as_ref().map_or(request, |reserved| reserved.request.clone());
        let mut contenders = vec![match &self.url {
            Some(address) => Contender::Remote(Endpoint::connect(home, address, &request.settle()?)?),
            None => Contender::local(home, &request)?,
        }];
        contenders[0].prepared().inspect(|prepared| prepared.print_warnings());
        if self.baseline != Baseline::default() {
            contenders.push(Contender::local(home, &self.baseline.request(home, &request)?).context("the baseline")?);
        }
        let report = bench::run(contenders, self.measuring.size, &self.options)?;
        self.measuring.publish(&destination, &report, &report.document())
    }
}
