//! The one message in a failed build's log that matters.

use crate::base::files;
use crate::base::hint::hinted;
use anyhow::anyhow;
use std::fs;
use std::path::Path;

/// Template errors and Ninja's command lines run to kilobytes.
const LONGEST_QUOTE: usize = 600;

pub(super) const ERROR_MARKS: [&str; 9] = [
    ": error",
    ": fatal error",
    "#error",
    "CMake Error",
    "nvcc fatal",
    "ptxas error",
    "undefined reference",
    "multiple definition",
    "ld: cannot find",
];
const KILLED_MARKS: [&str; 7] = [
    "Killed",
    "signal 9",
    "code=137",
    "virtual memory exhausted",
    "out of memory",
    "Cannot allocate memory",
    "Memory allocation failure",
];

/// The error for the build that wrote `log_path`. `ways_on` is the remedy if the engine's code may be at fault.
pub(super) fn explain(log_path: &Path, jobs: usize, ways_on: Option<&str>) -> anyhow::Error {
    let log = fs::read_to_string(log_path).unwrap_or_default();
    let failed = |cause: &str| anyhow!("the build failed: {cause}\nThe whole log is {}", log_path.display());
    if lacked_disk(&log, log_path) {
        hinted(failed("the disk is full"), files::DISK_FULL_HINT)
    } else if lacked_memory(&log) {
        let hint = format!("run it again with --jobs {}; what was compiled is kept", (jobs / 2).max(1));
        hinted(failed("a compiler was killed (exit 137), most likely for lack of memory"), hint)
    } else if let Some(cause) = cargo_error(&log) {
        let hint = "Cargo fetches the grammar library's crates from crates.io once; let it reach that or a mirror";
        hinted(failed(cause), hint)
    } else if log.contains("is not a member of 'vk'") {
        hinted(failed(&first_error(&log)), "these Vulkan headers are too old; --managed uses private ones")
    } else if log.contains("shaders failed to compile") {
        let hint = "this glslc cannot compile the shaders; --managed uses a private one that can";
        hinted(failed(&first_error(&log)), hint)
    } else if log.contains("nvml.h: No such file") {
        hinted(failed(&first_error(&log)), "install the toolkit's NVML header (cuda-nvml-dev), or pass --managed")
    } else if let Some(ways_on) = ways_on {
        hinted(failed(&first_error(&log)), ways_on)
    } else {
        failed(&first_error(&log))
    }
}

pub(super) fn lacked_disk(log: &str, place: &Path) -> bool {
    log.contains("No space left on device") || log.contains("Disk quota exceeded") || files::is_nearly_full(place)
}

pub(super) fn lacked_memory(log: &str) -> bool {
    KILLED_MARKS.iter().any(|mark| log.contains(mark))
}

/// Cargo does not depend on the tree, so no other tree would cure this.
pub(super) fn cargo_error(log: &str) -> Option<&str> {
    let (before, _) = log.split_once("Cargo failed")?;
    Some(before.lines().find(|line| line.starts_with("error")).unwrap_or("Cargo failed"))
}

/// The first error in a compiler's or CMake's output, else what the failed step printed first, else the last line.
pub fn first_error(log: &str) -> String {
    let mut lines = log.lines().skip_while(|line| !ERROR_MARKS.iter().any(|mark| line.contains(mark)));
    let quote = match lines.next() {
        Some(first) if first.starts_with("CMake Error") => {
            let message = lines.take_while(|line| line.starts_with(' ') || line.is_empty());
            message.flat_map(str::split_whitespace).fold(first.to_owned(), |text, word| text + " " + word)
        }
        Some(first) => first.to_owned(),
        None => {
            let before_panic = log.split("\nthread '").next().unwrap_or_default();
            let last_line = || before_panic.trim_end().lines().last().unwrap_or("it printed nothing");
            failed_step(before_panic).unwrap_or_else(last_line).to_owned()
        }
    };
    quote.chars().take(LONGEST_QUOTE).collect()
}

/// Ninja names a failed step, repeats its command and then gives its output. A silent step is quoted by name.
fn failed_step(log: &str) -> Option<&str> {
    let mut lines = log.lines().skip_while(|line| !line.starts_with("FAILED: "));
    let name = lines.next()?.trim_end();
    let mut output = lines.skip(1).take_while(|line| !line.starts_with('[') && !line.starts_with("ninja: "));
    Some(output.find(|line| !line.trim().is_empty()).unwrap_or(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_error_is_picked_from_each_tools_output() {
        for (log, expected) in [
            (
                "FAILED: a.o\ng++ -Werror -c a.c\na.c:1:2: warning: w\na.c:3:4: error: e\nb.c:1: error: f\n",
                "a.c:3:4: error: e",
            ),
            (
                "[1/2] x\nk.cu(12): error: identifier \"y\" is undefined\n",
                "k.cu(12): error: identifier \"y\" is undefined",
            ),
            ("ld: a.o: undefined reference to `f'\ncollect2: error: ld\n", "ld: a.o: undefined reference to `f'"),
            (
                "-- x\nCMake Error at a.txt:3 (message):\n  no\n\n  glslc\n-- Bye\n",
                "CMake Error at a.txt:3 (message): no glslc",
            ),
            ("FAILED: a.spv\ngen a\n\ncannot compile a\nmore\n[2/3] b\nninja: build stopped\n", "cannot compile a"),
            ("FAILED: a.spv \ngen a\n[2/3] b\nwarning: w\nninja: build stopped\n", "FAILED: a.spv"),
            ("FAILED: a.spv\ngen a\nninja: build stopped\n", "FAILED: a.spv"),
            ("one\nninja: build stopped\n\nthread 'main' panicked\n", "ninja: build stopped"),
        ] {
            assert_eq!(first_error(log), expected);
        }
    }

    #[test]
    fn a_failed_shader_is_laid_on_glslc_and_not_on_the_engine() {
        let log = tempfile::NamedTempFile::new().unwrap();
        fs::write(&log, "FAILED: a\ngen a\ncannot compile a\ngen: one or more shaders failed to compile\n").unwrap();
        let message = crate::base::hint::render(&explain(log.path(), 2, Some("try --stock")));
        assert!(message.contains("cannot compile a") && message.contains("glslc"), "{message}");
        assert!(!message.contains("--stock"), "{message}");
    }
}
