//! What a Vulkan build needs besides a compiler: glslc, Vulkan's and SPIR-V's headers, and a loader to link with.

use super::Search;
use super::managed::Component;
use crate::base::host;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// It has the two extensions that older versions of glslc lack.
const TRIAL: &str = "#version 460
#extension GL_EXT_integer_dot_product : require
#extension GL_KHR_cooperative_matrix : require
void main() {}
";

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum ShaderTools {
    /// CMake finds them, where the system has them or where the user has said.
    #[display("the system's glslc and Vulkan headers")]
    Found,
    #[display("glslc and the Vulkan headers in {}", _0.display())]
    Managed(PathBuf),
}

impl ShaderTools {
    /// `defines` are the user's own CMake options.
    pub fn choose(search: &Search, defines: &BTreeMap<String, String>) -> Self {
        let is_theirs = defines.keys().any(|name| name == "CMAKE_PREFIX_PATH" || name.starts_with("Vulkan_"));
        let are_usable = || search.tool("glslc").is_some_and(|glslc| passes_trial(&glslc)) && has_headers();
        if is_theirs || are_usable() { Self::Found } else { Self::Managed(search.managed.prefix(Component::VULKAN)) }
    }

    pub fn are_installed(&self) -> bool {
        !matches!(self, Self::Managed(prefix) if !prefix.is_dir())
    }

    /// Installs the managed ones, if those were chosen and the user agrees.
    pub fn provide(&self, search: &Search) -> Result<()> {
        let missing = if self.are_installed() { &[][..] } else { &[Component::VULKAN] };
        search.managed.install(missing).context("a recent glslc and the headers of Vulkan 1.4 are needed")
    }

    pub fn cmake_options(&self) -> Vec<(&'static str, PathBuf)> {
        let Self::Managed(prefix) = self else { return Vec::new() };
        let places = [
            ("Vulkan_GLSLC_EXECUTABLE", "bin/glslc"),
            ("Vulkan_INCLUDE_DIR", "include"),
            ("Vulkan_LIBRARY", "lib/libvulkan.so"),
            ("SPIRV-Headers_DIR", "share/cmake/SPIRV-Headers"),
        ];
        places.map(|(name, place)| (name, prefix.join(place))).into()
    }
}

fn passes_trial(glslc: &Path) -> bool {
    let compile = || {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join("trial.comp"), TRIAL)?;
        let mut command = Command::new(glslc);
        command.args(["--target-env=vulkan1.3", "trial.comp"]).current_dir(&dir).stdin(Stdio::null()).output()
    };
    compile().is_ok_and(|output| output.status.success())
}

fn has_headers() -> bool {
    let sdk = host::variable("VULKAN_SDK").map(|root| Path::new(&root).join("include"));
    let listed = host::variable("CPATH").unwrap_or_default();
    let usual = ["/usr/local/include", "/usr/include"].map(PathBuf::from);
    let dirs: Vec<_> = sdk.into_iter().chain(std::env::split_paths(&listed)).chain(usual).collect();
    let first = |name: &str| dirs.iter().find_map(|dir| fs::read_to_string(dir.join(name)).ok());
    first("vulkan/vulkan_core.h").is_some_and(|header| header.contains("#define VK_VERSION_1_4"))
        && first("spirv/unified1/spirv.hpp").is_some()
}
