//! A private toolchain from conda-forge, installed without root and without conda.

use super::{CudaNeeds, conda, cuda};
use crate::base::belongings::{self, TOOLCHAIN_PACKAGES};
use crate::base::digest::Key;
use crate::base::download::{self, Download, Expected};
use crate::base::files::{self, Lock};
use crate::base::hint::hinted;
use crate::base::home::Home;
use crate::base::progress::{is_agreed, say};
use anyhow::{Context, Result, anyhow, ensure};
use indicatif::HumanBytes;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Each toolkit with its release and architectures. The first serves older drivers, and is the smaller.
pub(super) const TOOLKITS: [(Component, &str, &[u32]); 2] = [
    (Component::CUDA, "12.4", &[80, 86, 87, 89, 90]),
    (Component::BLACKWELL_CUDA, "12.9", &[80, 86, 87, 89, 90, 100, 101, 103, 120, 121]),
];
/// The packages and their contents together take at most this many times their download size.
const UNPACKED_RATIO: u64 = 7;

static PACKAGES: LazyLock<BTreeMap<String, Vec<Package>>> =
    LazyLock::new(|| toml::from_str(include_str!("packages.toml")).expect("packages.toml is generated"));

#[derive(Deserialize)]
struct Package {
    /// The address within the channel.
    path: String,
    size: u64,
    sha256: String,
}

/// A set of packages with a directory of its own, so that each is installed only when it is needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Component {
    /// Its table in `packages.toml`.
    name: &'static str,
    title: &'static str,
}

impl Component {
    pub const TOOLS: Self = Self { name: "tools", title: "CMake, Ninja" };
    pub const RUST: Self = Self { name: "rust", title: "Rust" };
    pub const GCC: Self = Self { name: "gcc", title: "GCC 12" };
    pub const VULKAN: Self = Self { name: "vulkan", title: "glslc, the Vulkan headers" };
    const CUDA: Self =
        Self { name: "cuda", title: "CUDA 12.4 (under NVIDIA's licence, https://docs.nvidia.com/cuda/eula/)" };
    const BLACKWELL_CUDA: Self = Self {
        name: "cuda-blackwell",
        title: "CUDA 12.9 (under NVIDIA's licence, https://docs.nvidia.com/cuda/eula/)",
    };

    fn packages(self) -> &'static [Package] {
        &PACKAGES[self.name]
    }
}

#[derive(Clone)]
pub struct Managed {
    root: PathBuf,
    /// Whether it may install without asking.
    pub has_consent: bool,
}

impl Managed {
    pub fn new(home: &Home) -> Self {
        Self { root: home.toolchains(), has_consent: false }
    }

    /// Named by its packages, so that a new lock never disturbs the builds made with an old one.
    pub(super) fn prefix(&self, component: Component) -> PathBuf {
        let mut key = Key::default();
        for package in component.packages() {
            key.add(&package.sha256);
        }
        self.root.join(format!("{}-{}", component.name, key.short()))
    }

    pub(super) fn program(&self, component: Component, name: &str) -> Option<PathBuf> {
        Some(self.prefix(component).join("bin").join(name)).filter(|program| program.is_file())
    }

    /// Where the managed Cargo keeps what it downloads, so that it leaves nothing in the user's own folders.
    pub fn cargo_home(&self, cargo: &Path) -> Option<PathBuf> {
        self.holds(cargo).then(|| self.prefix(Component::RUST).join("cargo-home"))
    }

    pub(super) fn holds(&self, program: &Path) -> bool {
        program.starts_with(&self.root)
    }

    pub(super) fn install(&self, wanted: &[Component]) -> Result<()> {
        let is_missing = |component: &&Component| !self.prefix(**component).is_dir();
        let missing: Vec<_> = wanted.iter().filter(is_missing).collect();
        if missing.is_empty() {
            return Ok(());
        }
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "the managed toolchain is for x86-64 Linux only"
        );
        // conda-forge's GCC splits its own path at spaces.
        if missing.contains(&&Component::GCC) && self.root.to_string_lossy().contains(char::is_whitespace) {
            let error = anyhow!("the managed compiler cannot work from {}, a path with a space", self.root.display());
            return Err(hinted(error, "set AMBIENT_ENGINE_HOME to a directory without one"));
        }
        let size: u64 = missing.iter().flat_map(|component| component.packages()).map(|package| package.size).sum();
        let titles: Vec<_> = missing.iter().map(|component| component.title).collect();
        let offer =
            format!("{} from conda-forge ({}) into {}", titles.join(", "), HumanBytes(size), self.root.display());
        if !self.has_consent && !is_agreed(&format!("Install {offer}?"))? {
            return Err(hinted(anyhow!("nothing was installed"), format!("pass --yes to install {offer}")));
        }
        files::require_space(&self.root, size * UNPACKED_RATIO, "the managed toolchain")?;

        let _lock = Lock::acquire(&self.root.join("install.lock"), "the managed toolchain")?;
        say!("Installing {offer}");
        let downloads = self.root.join("downloads");
        for &component in missing.into_iter().filter(is_missing) {
            let prefix = self.prefix(component);
            files::publish_dir(&prefix, |scratch| {
                component.packages().iter().try_for_each(|package| {
                    let saved = package.fetch(&downloads)?;
                    conda::unpack(&saved, scratch, &prefix).with_context(|| format!("unpacking {}", package.path))
                })
            })?;
        }
        belongings::clear(&downloads, TOOLCHAIN_PACKAGES)
    }
}

impl Package {
    fn fetch(&self, dir: &Path) -> Result<PathBuf> {
        let saved = dir.join(&self.path);
        let expected = Expected { name: &self.path, size: self.size, sha256: &self.sha256 };
        if download::verify(&saved, expected).is_err() {
            let channel = "https://conda.anaconda.org/conda-forge";
            let url = download::address("AMBIENT_CONDA_FORGE_URL", channel, self.path.split('/'))?;
            Download { url, token: None, expected }.save(&saved)?;
        }
        Ok(saved)
    }
}

/// The toolkit to install. It rules them out before hundreds of megabytes are fetched.
pub(super) fn toolkit_for(needs: &CudaNeeds) -> Result<Component> {
    let judge = |(component, version, known): (Component, &str, &[u32])| {
        let serves = cuda::check_architectures(known, needs).and_then(|()| cuda::check_driver(version, needs));
        serves.map(|()| component).with_context(|| format!("nor would the managed CUDA {version}"))
    };
    let [usual, newer] = TOOLKITS.map(judge);
    usual.or(newer)
}
