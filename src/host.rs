//! This machine's processor, memory and environment.

use anyhow::{Context, Result};
use std::fs;
use std::path::Path;

/// Instruction sets that a `--portable` build uses on x86-64: those of any processor since 2015.
const PORTABLE_FEATURES: [&str; 6] = ["avx", "avx2", "bmi2", "f16c", "fma", "sse4_2"];

/// The processor's flags that decide which instructions a compiler may emit.
pub fn cpu_features() -> Result<Vec<String>> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").context("reading /proc/cpuinfo")?;
    Ok(vector_features(&cpuinfo))
}

/// The features that a build needs when it is not tuned to this processor.
pub fn portable_features() -> Vec<String> {
    let features = if cfg!(target_arch = "x86_64") { &PORTABLE_FEATURES[..] } else { &[] };
    features.iter().map(|name| name.to_string()).collect()
}

fn vector_features(cpuinfo: &str) -> Vec<String> {
    const FAMILIES: [&str; 9] = ["sse4", "avx", "amx", "fma", "f16c", "bmi", "asimd", "sve", "i8mm"];
    let line = cpuinfo.lines().find(|line| line.starts_with("flags") || line.starts_with("Features"));
    let flags = line.unwrap_or_default().split_whitespace();
    let mut features: Vec<_> =
        flags.filter(|flag| FAMILIES.iter().any(|family| flag.starts_with(family))).map(String::from).collect();
    features.sort();
    features
}

/// Bytes of memory that a new process can have: what the kernel reports, within this process's cgroup limits.
pub fn available_memory() -> Result<u64> {
    available_memory_under(Path::new("/"))
}

fn available_memory_under(root: &Path) -> Result<u64> {
    let meminfo = fs::read_to_string(root.join("proc/meminfo")).context("reading /proc/meminfo")?;
    let available = field(&meminfo, "MemAvailable:").context("/proc/meminfo has no MemAvailable")? * 1024;
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let hierarchy = root.join("sys/fs/cgroup");
    let headroom = Path::new(group).ancestors().filter_map(|level| cgroup_headroom(&hierarchy.join(level)));
    Ok(headroom.fold(available, u64::min))
}

/// The limit less anonymous memory; the page cache gives way.
fn cgroup_headroom(group: &Path) -> Option<u64> {
    let limit: u64 = fs::read_to_string(group.join("memory.max")).ok()?.trim().parse().ok()?;
    let used = field(&fs::read_to_string(group.join("memory.stat")).ok()?, "anon ")?;
    Some(limit.saturating_sub(used))
}

/// The number after `label` on a line of a `/proc` file.
pub fn field(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

/// Whether this is Linux under Windows, where the GPU driver belongs to Windows.
pub fn is_wsl() -> bool {
    fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|release| release.to_lowercase().contains("microsoft"))
}

/// An environment variable without surrounding white space; `None` if that leaves nothing.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::write_atomically;

    #[test]
    fn only_instruction_sets_count_as_features() {
        let cpuinfo = "model name\t: x\nflags\t\t: fpu avx2 hypervisor avx512f sse4_2\nflags\t\t: amx_tile\n";
        assert_eq!(vector_features(cpuinfo), ["avx2", "avx512f", "sse4_2"]);
    }

    #[test]
    fn the_tightest_enclosing_cgroup_bounds_memory() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| write_atomically(&root.path().join(path), text.as_bytes()).unwrap();
        write("proc/meminfo", "MemTotal: 64000 kB\nMemAvailable: 32000 kB\n");
        assert_eq!(available_memory_under(root.path()).unwrap(), 32000 * 1024);

        write("proc/self/cgroup", "0::/jobs/ours\n");
        write("sys/fs/cgroup/jobs/ours/memory.max", "max\n");
        write("sys/fs/cgroup/jobs/memory.max", "5000\n");
        write("sys/fs/cgroup/jobs/memory.stat", "anon 1000\nfile 3900\n");
        assert_eq!(available_memory_under(root.path()).unwrap(), 4000);
    }
}
