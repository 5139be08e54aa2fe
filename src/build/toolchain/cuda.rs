//! A CUDA toolkit, and the cards, drivers and compilers that it can work with.

use super::{Compiler, CudaNeeds, Toolchain, ask, numbers};
use crate::base::gpu;
use crate::base::hint::hinted;
use crate::build::suitability::oldest_driver;
use anyhow::{Context, Result, anyhow};
use std::fs;
use std::path::{Path, PathBuf};

const OLDEST_RELEASE: [u32; 2] = [11, 8];
/// Each release with the driver it shipped with. Older drivers of the same series run native code but not PTX.
const PAIRED_DRIVERS: [([u32; 2], &str); 14] = [
    ([11, 8], "520.61.05"),
    ([12, 0], "525.60.13"),
    ([12, 1], "530.30.02"),
    ([12, 2], "535.54.03"),
    ([12, 3], "545.23.06"),
    ([12, 4], "550.54.14"),
    ([12, 5], "555.42.02"),
    ([12, 6], "560.28.03"),
    ([12, 8], "570.26"),
    ([12, 9], "575.51.03"),
    ([13, 0], "580.65.06"),
    ([13, 1], "590.44.01"),
    ([13, 2], "595.45.04"),
    ([13, 3], "610.43.02"),
];

#[derive(Clone, Debug, derive_more::Display)]
#[display("{} (CUDA {version})", nvcc.display())]
pub struct Toolkit {
    pub nvcc: PathBuf,
    /// As in `12.4.131`.
    pub version: String,
    pub root: PathBuf,
    /// `None` where the libraries lie on the system's own path.
    pub library_dir: Option<PathBuf>,
    pub architectures: Vec<u32>,
    newest_gcc: Option<u32>,
}

impl Toolkit {
    pub(super) fn probe(nvcc: &Path) -> Result<Self> {
        let banner = ask(nvcc, "--version")?;
        let version = banner.split_once(", V").and_then(|(_, rest)| rest.split_whitespace().next());
        let version = version.with_context(|| format!("{} does not say which CUDA it is", nvcc.display()))?;
        // Toolkits before 11.1 have no such option, and none of our architectures either.
        let listed = ask(nvcc, "--list-gpu-arch").unwrap_or_default();
        let number = |line: &str| line.trim().strip_prefix("compute_")?.parse().ok();
        let architectures = listed.lines().filter_map(number).collect();

        // nvcc looks for the rest of the toolkit beside the path it was started by, so a link to it will not do.
        let nvcc = if nvcc.is_symlink() { nvcc.canonicalize()? } else { nvcc.to_owned() };
        let root = nvcc.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned();
        let prefixes = [root.join("targets/x86_64-linux"), root.join("targets/sbsa-linux"), root.clone()];
        let mut library_dirs = prefixes.iter().flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")]);
        let library_dir = library_dirs.find(|dir| dir.join("libcudart.so").exists());
        let header =
            prefixes.iter().find_map(|prefix| fs::read_to_string(prefix.join("include/crt/host_config.h")).ok());
        let newest_gcc =
            header.and_then(|text| text.split_once("#if __GNUC__ > ")?.1.split_whitespace().next()?.parse().ok());
        Ok(Self { nvcc, version: version.to_owned(), root, library_dir, architectures, newest_gcc })
    }

    /// This toolkit with each compiler it accepts, or the reason why it cannot serve.
    pub(super) fn toolchains(&self, needs: &CudaNeeds, compilers: &[Compiler]) -> Result<Vec<Toolchain>> {
        let serves = check_architectures(&self.architectures, needs).and_then(|()| check_driver(&self.version, needs));
        serves.and_then(|()| self.check_age()).with_context(|| self.to_string())?;
        let limit = self.newest_gcc.unwrap_or(u32::MAX);
        let (accepted, too_new): (Vec<_>, Vec<_>) =
            compilers.iter().partition(|compiler| compiler.gcc_major.is_none_or(|major| major <= limit));
        if let ([], [first, ..]) = (&accepted[..], &too_new[..]) {
            let (path, major) = (first.cxx.display(), first.gcc_major.unwrap_or_default());
            let error = anyhow!("{self}: it accepts GCC up to {limit}, and {path} is GCC {major}");
            return Err(hinted(error, format!("install the package g++-{limit}")));
        }
        let with = |compiler: &Compiler| Toolchain { compiler: compiler.clone(), cuda: Some(self.clone()) };
        Ok(accepted.into_iter().map(with).collect())
    }

    fn check_age(&self) -> Result<()> {
        if numbers(&self.version)[..] >= OLDEST_RELEASE[..] {
            return Ok(());
        }
        let error = anyhow!("it lacks the instruction movmatrix, which the engine's kernels use");
        Err(hinted(error, "install CUDA 11.8 or newer, or pass --managed for a private toolkit"))
    }

    /// Whether the driver could run its kernels only unpacked.
    pub fn must_not_compress(&self, needs: &CudaNeeds) -> bool {
        needs.driver.as_ref().is_some_and(|driver| numbers(driver) < vec![oldest_driver(&self.version, true)])
    }

    /// Reasons for care that do not rule the toolkit out.
    pub fn warnings(&self, driver: Option<&str>) -> Vec<String> {
        let release = numbers(&self.version);
        let mut warnings = Vec::new();
        if self.miscompiles() {
            warnings.push("CUDA 13.2 is reported to miscompile some llama.cpp kernels; prefer 13.1 or 13.3".to_owned());
        }
        let paired = PAIRED_DRIVERS.iter().find(|(paired_release, _)| release.starts_with(paired_release));
        if let (Some(driver), Some((_, paired))) = (driver, paired)
            && numbers(driver) < numbers(paired)
        {
            let version = &self.version;
            warnings.push(format!("CUDA {version} came with driver {paired}; on {driver} only native code will run"));
        }
        warnings
    }

    pub(super) fn miscompiles(&self) -> bool {
        numbers(&self.version).starts_with(&[13, 2])
    }

    /// A stand-in for the driver's library, enough to link and start a program.
    pub fn driver_stub(&self) -> Option<PathBuf> {
        Some(self.library_dir.as_ref()?.join("stubs/libcuda.so")).filter(|stub| stub.exists())
    }
}

pub(super) fn check_architectures(known: &[u32], needs: &CudaNeeds) -> Result<()> {
    let Some(unknown) = needs.architectures.iter().find(|wanted| !known.contains(wanted)) else { return Ok(()) };
    let release = match unknown {
        ..=90 => "11.8",
        100 | 101 | 120 => "12.8",
        _ => "13.0",
    };
    let hint =
        format!("check --arch, or install CUDA {release} or newer; nvidia-smi shows the driver's version, not nvcc's");
    Err(hinted(anyhow!("it cannot compile for sm_{unknown}"), hint))
}

pub(super) fn check_driver(version: &str, needs: &CudaNeeds) -> Result<()> {
    let lowest = oldest_driver(version, false);
    match &needs.driver {
        Some(driver) if numbers(driver) < vec![lowest] => {
            let error = anyhow!("its programs need driver {lowest} or newer, and this machine has {driver}");
            Err(hinted(error, format!("use an older toolkit, or {}", gpu::driver_hint())))
        }
        _ => Ok(()),
    }
}
