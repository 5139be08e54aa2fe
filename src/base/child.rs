//! How the programs that we start relate to us and to a server.

use rustix::process::{self, Pid, Signal};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

const LOWEST_PRIORITY: i32 = 19;
const FIRST_TO_BE_KILLED: i16 = 1000;

/// Has the kernel send `signal` to the child when the thread that spawns it ends.
pub fn tie(command: &mut Command, signal: Signal) -> &mut Command {
    let parent = process::getpid();
    let tie = move || {
        process::set_parent_process_death_signal(Some(signal))?;
        if process::getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) }
}

/// Leaves the processor and, if it runs out, the memory to other programs. It lasts, and children inherit it.
pub fn give_way() {
    process::setpriority_process(None, LOWEST_PRIORITY).ok();
    procfs::process::Process::myself().and_then(|process| process.set_oom_score_adj(FIRST_TO_BE_KILLED)).ok();
}

pub fn signal(pid: u32, signal: Signal) -> io::Result<()> {
    Ok(process::kill_process(id(pid)?, signal)?)
}

pub fn signal_group(leader: u32, signal: Signal) -> io::Result<()> {
    Ok(process::kill_process_group(id(leader)?, signal)?)
}

fn id(pid: u32) -> io::Result<Pid> {
    i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidInput.into())
}
