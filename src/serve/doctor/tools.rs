//! Compilers and build tools.

use super::{Diagnosis, Status};
use crate::build::toolchain::{self, CudaNeeds, Search, ShaderTools, Toolchain};

const INSTALL: &str = "`ambient-engine build --yes` installs a private one, with no root";

/// `absence` is how much it matters if nothing here can build.
pub fn examine(report: &mut Diagnosis, search: &Search, needs: Option<&CudaNeeds>, absence: Status) {
    if needs.is_some() {
        search.toolkits().iter().flatten().for_each(|toolkit| report.ok("nvcc", format!("found {toolkit}")));
    }
    let (chosen, rejected) = toolchain::survey(search, needs, &|_| false);
    rejected.iter().for_each(|error| report.record(Status::Warning, "compiler", error));
    match chosen {
        Some(Toolchain { compiler, cuda }) => {
            let with = cuda.as_ref().map(|toolkit| format!("{toolkit} with ")).unwrap_or_default();
            let (cxx, version) = (compiler.cxx.display(), compiler.version);
            report.ok("compiler", format!("{with}{cxx} ({version}) passed a trial compile"));
            let driver = needs.and_then(|needs| needs.driver.as_deref());
            for warning in cuda.iter().flat_map(|toolkit| toolkit.warnings(driver)) {
                report.add(Status::Warning, "nvcc", warning, "`ambient-engine build --managed` uses a private toolkit");
            }
        }
        None => report.add(absence, "compiler", "no toolchain here can build", INSTALL),
    }
    match search.build_tools() {
        Some(tools) => report.ok("cmake", format!("{} with {}", tools.cmake.display(), tools.ninja.display())),
        None => report.add(absence, "cmake", "CMake 3.18 or newer, or Ninja, is missing", INSTALL),
    }
    match search.cargo() {
        Some(cargo) => report.ok("cargo", cargo.display().to_string()),
        None => report.add(absence, "cargo", "Cargo 1.89 or newer is missing", INSTALL),
    }
}

pub fn shaders(report: &mut Diagnosis, search: &Search) {
    let tools = ShaderTools::choose(search, &Default::default());
    if tools.are_installed() {
        report.ok("glslc", tools);
    } else {
        let fix = "`ambient-engine up` offers to install private ones, with no root";
        report.add(Status::Warning, "glslc", "a recent glslc or the headers of Vulkan 1.4 are missing", fix);
    }
}
