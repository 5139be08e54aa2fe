//! A command's data and exit code.

use anyhow::{Result, bail};
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

/// Prints a command's data. A reader that has gone, such as `head`, is no error.
pub fn emit(text: &str) -> Result<()> {
    is_delivered(format!("{}\n", text.trim_end()).as_bytes()).map(drop)
}

/// Prints data, and says whether its reader is still there.
pub fn is_delivered(bytes: &[u8]) -> Result<bool> {
    let mut output = std::io::stdout();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        // Only its words are kept: the advice for a full disk is about the home.
        Err(error) => bail!("writing to standard output: {error}"),
        Ok(()) => Ok(true),
    }
}

pub fn emit_json(value: &impl serde::Serialize) -> Result<()> {
    emit(&serde_json::to_string_pretty(value)?)
}

pub fn exit_code(is_good: bool) -> ExitCode {
    if is_good { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
