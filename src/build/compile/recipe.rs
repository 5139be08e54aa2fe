//! Everything that decides a build's bytes, and the id derived from it.

use super::Request;
use super::page::Page;
use crate::base::digest::Key;
use crate::base::hint::hinted;
use crate::base::home::Home;
use crate::build::backend::Backend;
use crate::build::store::{self, Manifest, PROGRAMS, Provenance};
use crate::build::suitability::COMPRESSION;
use crate::build::toolchain::{Compiler, CudaNeeds, Toolchain};
use crate::build::upstream::Pin;
use crate::build::upstream::source_files;
use anyhow::{Context, Result, anyhow};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

const FIXED_OPTIONS: [(&str, &str); 12] = [
    // Either of these would make the build use the network.
    ("LLAMA_BUILD_UI", "OFF"),
    ("LLAMA_USE_PREBUILT_UI", "OFF"),
    // These two would link whatever happens to be installed.
    ("LLAMA_OPENSSL", "OFF"),
    ("GGML_CUDA_NCCL", "OFF"),
    ("LLAMA_BUILD_TESTS", "OFF"),
    ("LLAMA_BUILD_EXAMPLES", "OFF"),
    ("BUILD_SHARED_LIBS", "ON"),
    ("CMAKE_BUILD_WITH_INSTALL_RPATH", "ON"),
    ("CMAKE_EXPORT_COMPILE_COMMANDS", "ON"),
    // Left undefined, the cmake crate fills these with flags that include -w.
    ("CMAKE_C_FLAGS", ""),
    ("CMAKE_CXX_FLAGS", ""),
    ("CMAKE_ASM_FLAGS", ""),
];

/// The user's own tree, which is built in place of the pin's commit.
pub struct Local {
    pub tree: PathBuf,
    digest: String,
}

impl Local {
    pub fn read(tree: &Path, home: &Home) -> Result<Self> {
        if !tree.join("CMakeLists.txt").is_file() {
            let error = anyhow!("{} has no CMakeLists.txt", tree.display());
            return Err(hinted(error, "give --src the root of a llama.cpp checkout"));
        }
        let (tree, mut key) = (tree.canonicalize()?, Key::default());
        if home.root().starts_with(&tree) {
            let error =
                anyhow!("{} holds ambient-engine's own directory, and would be copied into itself", tree.display());
            return Err(hinted(error, "set AMBIENT_ENGINE_HOME to a directory outside it"));
        }
        for path in source_files(&tree)? {
            let bytes = fs::read(tree.join(&path)).with_context(|| format!("reading {}", path.display()))?;
            key.add(path.as_os_str().as_encoded_bytes()).add(bytes);
        }
        Ok(Self { tree, digest: format!("local-{}", key.short()) })
    }
}

#[derive(Clone)]
pub struct Recipe {
    pub manifest: Manifest,
    pub defines: BTreeMap<String, String>,
    pub targets: Vec<String>,
}

impl Recipe {
    pub fn new(
        request: &Request,
        local: Option<&Local>,
        toolchain: &Toolchain,
        needs: Option<&CudaNeeds>,
        cpu_features: &[String],
    ) -> Self {
        let Request { pin, backend, .. } = request;
        let (place, commit, version) = match local {
            None => (pin.commit.clone(), &pin.commit, &pin.commit[..9]),
            Some(Local { tree, digest }) => (text(tree), digest, "local"),
        };
        let architectures = needs.map_or(&[][..], |needs| &needs.architectures);
        // The manifest keeps this one with the user's, since it decides which drivers run the build.
        let mut added = request.defines.clone();
        if toolchain.cuda.as_ref().zip(needs).is_some_and(|(toolkit, needs)| toolkit.must_not_compress(needs)) {
            added.entry(COMPRESSION.into()).or_insert("none".into());
        }
        let mut defines = options(request, toolchain, architectures);
        defines.insert("LLAMA_BUILD_COMMIT".into(), version.into());
        if miscompiles_amx(&toolchain.compiler, cpu_features) {
            defines.extend(["CMAKE_C_FLAGS", "CMAKE_CXX_FLAGS"].map(|name| (name.into(), "-mno-amx-int8".into())));
        }
        defines.extend(added.clone());
        let targets: Vec<String> =
            PROGRAMS.map(String::from).into_iter().chain(request.extra_targets.clone()).collect();
        let engine = request.engine.as_ref().map(|series| series.digest().to_owned());
        let compiler = toolchain.compiler.version.clone();
        let cuda = toolchain.cuda.as_ref().map(|toolkit| toolkit.version.clone());

        // Builds that differ only in their files share a workspace, where Ninja redoes only what changed.
        let (mut settings, mut contents) = (Key::default(), Key::default());
        settings.add(place).add(&compiler).add(cuda.as_deref().unwrap_or_default()).add(cpu_features.join(" "));
        for (name, value) in &defines {
            settings.add(name).add(value);
        }
        contents.add(commit).add(engine.as_deref().unwrap_or_default()).add(targets.join(" "));
        let stock = if engine.is_none() { "-stock" } else { "" };

        let manifest = Manifest {
            id: format!("{}{stock}-{backend}-{}-{}", pin.name, settings.short(), contents.short()),
            created: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            upstream: pin.name.clone(),
            commit: commit.clone(),
            engine,
            backend: *backend,
            architectures: architectures.to_vec(),
            cpu_features: cpu_features.to_vec(),
            compiler,
            cuda,
            defines: added,
            provenance: Some(provenance(request)),
        };
        Self { manifest, defines, targets }
    }

    /// The same with `page` compiled in. It keeps the workspace, so that a page that comes later costs one link.
    pub(super) fn showing(&self, page: Option<&Page>) -> Self {
        let mut recipe = self.clone();
        if let Some(page) = page {
            let contents = Key::default().add(&self.manifest.id).add(page.digest()).short();
            recipe.manifest.id = format!("{}-{contents}", self.manifest.workspace());
            // The server refuses a compressed page to a client such as curl, which should be able to read a notice.
            recipe.defines.entry("LLAMA_UI_GZIP".into()).or_insert(if page.is_notice() { "OFF" } else { "ON" }.into());
        }
        recipe
    }
}

pub fn provenance(request: &Request) -> Provenance {
    let is_pinned = Pin::named(&request.pin.name, None).is_ok_and(|pin| pin.commit == request.pin.commit);
    Provenance {
        own_engine: request.engine.as_ref().is_some_and(|series| !store::is_released(series.digest())),
        own_tree: request.source.is_some() || !is_pinned,
        portable: request.portable,
        extra_targets: request.extra_targets.clone(),
        nvcc: request.search.nvcc.clone(),
        managed: request.search.is_only_managed(),
    }
}

fn options(request: &Request, toolchain: &Toolchain, architectures: &[u32]) -> BTreeMap<String, String> {
    let Toolchain { compiler, cuda } = toolchain;
    let switch = |on: bool| if on { "ON" } else { "OFF" }.to_owned();
    let library_dirs = cuda.iter().flat_map(|toolkit| &toolkit.library_dir).chain(&compiler.runtime_dir);
    let run_path: Vec<_> = ["$ORIGIN".to_owned()].into_iter().chain(library_dirs.map(|dir| text(dir))).collect();
    let mut options = vec![
        ("GGML_CUDA", switch(request.backend == Backend::Cuda)),
        ("GGML_VULKAN", switch(request.backend == Backend::Vulkan)),
        ("GGML_NATIVE", switch(!request.portable)),
        ("LLAMA_BUILD_NUMBER", request.pin.build_number.to_string()),
        ("CMAKE_C_COMPILER", text(&compiler.cc)),
        ("CMAKE_ASM_COMPILER", text(&compiler.cc)),
        ("CMAKE_CXX_COMPILER", text(&compiler.cxx)),
        ("CMAKE_INSTALL_RPATH", run_path.join(";")),
    ];
    if let Some(toolkit) = cuda {
        // Native code only: a driver older than the toolkit cannot compile its PTX.
        let native: Vec<_> = architectures.iter().map(|number| format!("{number}-real")).collect();
        options.extend([
            ("CMAKE_CUDA_ARCHITECTURES", native.join(";")),
            ("CMAKE_CUDA_COMPILER", text(&toolkit.nvcc)),
            ("CMAKE_CUDA_HOST_COMPILER", text(&compiler.cxx)),
            ("CUDAToolkit_ROOT", text(&toolkit.root)),
        ]);
    }
    if request.backend != Backend::Cpu {
        // The driver's library may be absent here. Publishing checks the symbols instead.
        options.push(("CMAKE_EXE_LINKER_FLAGS", "-Wl,--allow-shlib-undefined".to_owned()));
    }
    let shader_tools = request.shader_tools().map(|tools| tools.cmake_options()).unwrap_or_default();
    options.extend(shader_tools.into_iter().map(|(name, path)| (name, text(&path))));
    let fixed = FIXED_OPTIONS.map(|(name, value)| (name, value.to_owned()));
    fixed.into_iter().chain(options).map(|(name, value)| (name.to_owned(), value)).collect()
}

/// GCC drops the stores that fill ggml's table of AMX tiles, and the first product on them dies of SIGILL.
fn miscompiles_amx(compiler: &Compiler, cpu_features: &[String]) -> bool {
    const FIRST_GCC_WITH_AMX: u32 = 11;
    compiler.gcc_major >= Some(FIRST_GCC_WITH_AMX) && cpu_features.iter().any(|feature| feature == "amx_int8")
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
