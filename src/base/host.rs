//! This machine's processor, memory and environment.

use anyhow::{Context, Result};
use procfs::process::{Process, Stat};
use procfs::{CpuInfo, Current, Meminfo};
use std::fs;
use std::path::Path;

/// Instruction sets that a `--portable` build uses on x86-64: those of any processor since 2015.
const PORTABLE_FEATURES: [&str; 6] = ["avx", "avx2", "bmi2", "f16c", "fma", "sse4_2"];

/// The processor's flags that decide which instructions a compiler may emit.
pub fn cpu_features() -> Result<Vec<String>> {
    let info = CpuInfo::current().context("reading /proc/cpuinfo")?;
    Ok(vector_features(info.get_field(0, "flags").or(info.get_field(0, "Features")).unwrap_or_default()))
}

/// The features that a build needs when it is not tuned to this processor.
pub fn portable_features() -> Vec<String> {
    let features = if cfg!(target_arch = "x86_64") { &PORTABLE_FEATURES[..] } else { &[] };
    features.iter().map(|name| name.to_string()).collect()
}

fn vector_features(flags: &str) -> Vec<String> {
    const FAMILIES: [&str; 9] = ["sse4", "avx", "amx", "fma", "f16c", "bmi", "asimd", "sve", "i8mm"];
    let flags = flags.split_whitespace();
    let mut features: Vec<_> =
        flags.filter(|flag| FAMILIES.iter().any(|family| flag.starts_with(family))).map(String::from).collect();
    features.sort();
    features
}

/// Bytes of memory that a new process can have: what the kernel reports, within this process's cgroup limits.
pub fn available_memory() -> Result<u64> {
    let memory = Meminfo::current().context("reading /proc/meminfo")?;
    let available = memory.mem_available.context("/proc/meminfo has no MemAvailable")?;
    let groups = Process::myself().and_then(|process| process.cgroups()).into_iter().flatten();
    let unified = groups.filter(|group| group.hierarchy == 0).map(|group| group.pathname).next();
    Ok(within_limits(available, Path::new("/sys/fs/cgroup"), &unified.unwrap_or_default()))
}

fn within_limits(available: u64, hierarchy: &Path, group: &str) -> u64 {
    let levels = Path::new(group.trim_start_matches('/')).ancestors();
    levels.filter_map(|level| cgroup_headroom(&hierarchy.join(level))).fold(available, u64::min)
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

/// Those that this user can see.
pub fn processes() -> impl Iterator<Item = Process> {
    procfs::process::all_processes().into_iter().flatten().flatten()
}

/// `None` once the process has ended, even if nobody has reaped it.
pub fn living(pid: u32) -> Option<Stat> {
    Process::new(pid.cast_signed()).and_then(|process| process.stat()).ok().filter(|stat| stat.state != 'Z')
}

/// An environment variable without surrounding white space; `None` if that leaves nothing.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::files::write_atomically;

    #[test]
    fn only_instruction_sets_count_as_features() {
        assert_eq!(vector_features("fpu avx512f avx2 hypervisor sse4_2"), ["avx2", "avx512f", "sse4_2"]);
        assert!(!cpu_features().unwrap().is_empty());
    }

    #[test]
    fn the_tightest_enclosing_cgroup_bounds_memory() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| write_atomically(&root.path().join(path), text.as_bytes()).unwrap();
        assert_eq!(within_limits(32000, root.path(), "/jobs/ours"), 32000);

        write("jobs/ours/memory.max", "max\n");
        write("jobs/memory.max", "5000\n");
        write("jobs/memory.stat", "anon 1000\nfile 3900\n");
        assert_eq!(within_limits(32000, root.path(), "/jobs/ours"), 4000);
    }
}
