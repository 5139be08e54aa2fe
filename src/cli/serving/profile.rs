use super::{emit, emit_json};
use crate::profile::{self, Layer};
use anyhow::Result;
use std::collections::BTreeMap;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// A built-in profile, a TOML file, or a KEY=value file to convert
    #[arg(value_name = "P")]
    profile: Option<String>,
    /// Include the keys that P leaves at their defaults
    #[arg(long, requires = "profile")]
    full: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Some(name) = args.profile else {
        let summary = |text: &'static str| text.lines().next().unwrap_or_default().trim_start_matches("# ");
        let summaries = || profile::built_in().map(|(name, text)| (name, summary(text)));
        let lines: String = summaries().map(|(name, summary)| format!("{name:<12}{summary}\n")).collect();
        if args.json { emit_json(&BTreeMap::from_iter(summaries())) } else { emit(&lines) }?;
        return Ok(ExitCode::SUCCESS);
    };
    let own = profile::read(&name)?;
    let layer = if args.full { Layer::defaults()?.under_profile(own) } else { own };
    if args.json { emit_json(&layer) } else { emit(&layer.to_toml()?) }?;
    Ok(ExitCode::SUCCESS)
}
