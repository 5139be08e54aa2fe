//! A drop-in for llama-server that runs the active build.

use ambient_engine::{hint, home::Home, launch::drop_in};
use anyhow::{Result, anyhow};
use std::io::{self, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    let text = |argument: std::ffi::OsString| argument.into_string().map_err(|raw| anyhow!("{raw:?} is not UTF-8"));
    let arguments: Result<Vec<_>> = std::env::args_os().skip(1).map(text).collect();
    let Err(error) = arguments.and_then(|arguments| drop_in::exec(&Home::from_env()?, arguments));
    writeln!(io::stderr(), "{}", hint::render(&error)).ok();
    ExitCode::FAILURE
}
