//! Designs and compiles a grammar in a child process first.
//!
//! A schema of a few lines can take any time, memory or stack. Only a process can be stopped at a limit without harm.

use crate::design::{Demand, Design};
use crate::vocabulary::Vocabulary;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

const MOST_SECONDS: u64 = 5;
const MOST_MIB: u64 = 512;
const STACK_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// With the flag, only an outline of the tools is held.
    Design(Demand, bool),
    /// A finished grammar, which may name so many tokens by their numbers.
    Compile(String, usize),
}

#[derive(Serialize, Deserialize)]
pub struct Proven {
    pub design: Design,
    /// About what the compiled grammar takes.
    pub bytes: usize,
}

#[derive(Debug)]
pub struct OverLimit;

impl std::fmt::Display for OverLimit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "compiling the schema or grammar takes more than {MOST_SECONDS} seconds or {MOST_MIB} MiB; simplify it"
        )
    }
}

/// The server has limited the depth already.
pub fn from_json<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_slice(text);
    reader.disable_recursion_limit();
    Ok(T::deserialize(&mut reader)?)
}

pub fn with_stack<T: Send>(bytes: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let ended =
        thread::scope(|scope| thread::Builder::new().stack_size(bytes).spawn_scoped(scope, work).map(|it| it.join()));
    ended?.map_err(|_| anyhow!("the schema or grammar cannot be compiled"))?
}

/// Compiles in this process what has passed its trial, with stack to spare.
pub fn repeat<T: Send>(compile: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    with_stack(2 * STACK_BYTES, compile)
}

pub fn run(program: &Path, task: &Task, is_abandoned: &dyn Fn() -> bool) -> Result<Proven> {
    let mut command = Command::new(program);
    // What it prints as it dies may quote the request.
    let child = command.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = child.with_context(|| format!("starting {}", program.display()))?;
    let (mut input, mut output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    let (question, caller) = (serde_json::to_vec(task)?, thread::current());
    let exchange = thread::spawn(move || {
        let answer = input.write_all(&question).map(|()| drop(input)).and_then(|()| io::read_to_string(&mut output));
        caller.unpark();
        answer
    });
    while !exchange.is_finished() && !is_abandoned() {
        thread::park_timeout(Duration::from_millis(1));
    }
    let has_answered = exchange.is_finished();
    child.kill()?;
    child.wait()?;
    ensure!(has_answered, "the client has hung up");
    match exchange.join().ok().and_then(Result::ok).and_then(|it| from_json::<Result<_, String>>(it.as_bytes()).ok()) {
        Some(answer) => answer.map_err(anyhow::Error::msg),
        None => bail!(OverLimit),
    }
}

pub fn run_as_child() -> Result<()> {
    for (resource, most) in
        [(libc::RLIMIT_CPU, MOST_SECONDS), (libc::RLIMIT_DATA, MOST_MIB << 20), (libc::RLIMIT_CORE, 0)]
    {
        // SAFETY: The call only reads the struct. It fails only where a lower limit holds already.
        unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) };
    }
    // SAFETY: It has no effect on memory. The server's own threads go first.
    unsafe { libc::nice(10) };
    let question = io::read_to_string(io::stdin())?;
    let answer = with_stack(STACK_BYTES, || {
        let (design, tokens) = match from_json(question.as_bytes())? {
            Task::Design(demand, is_outline) => (demand.design(is_outline)?, 0),
            Task::Compile(lark, tokens) => (Design { lark, ..Design::default() }, tokens),
        };
        Vocabulary::of_bytes(tokens).compile(&design.lark).context("the grammar cannot be compiled")?;
        Ok(Proven { design, bytes: peak_bytes()? })
    });
    Ok(io::stdout().write_all(&serde_json::to_vec(&answer.map_err(|error| format!("{error:#}")))?)?)
}

fn peak_bytes() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field =
        |name| status.lines().find_map(|line| line.strip_prefix(name)?.trim_end_matches("kB").trim().parse().ok());
    let kib: Option<usize> = field("VmHWM:").or_else(|| field("VmRSS:"));
    Ok(kib.unwrap_or(0).max(1024) << 10)
}
