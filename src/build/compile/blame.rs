//! Whether a failed compile is the engine's doing, which another tree may cure.

use super::workspace::Workspace;
use crate::build::diagnose::{self, ERROR_MARKS};
use crate::build::patch::Changes;
use std::fs;
use std::path::{Path, PathBuf};

const SYMBOL_MARKS: [&str; 3] = ["undefined reference", "undefined symbol", "multiple definition"];
/// A compiler's own troubles, which can strike in any file.
const TOOLCHAIN_MARKS: [&str; 6] = [
    "internal compiler error",
    "Segmentation fault",
    "cannot execute",
    "nvcc fatal",
    "unsupported GNU version",
    "exception specification is incompatible",
];
/// What a compiler says when an error in a system header comes from the code that used it.
const TEMPLATE_MARKS: [&str; 2] = ["required from", "instantiation of"];

pub(super) struct Scene<'a> {
    pub workspace: &'a Workspace,
    pub pristine: &'a Path,
    pub changes: &'a Changes,
}

impl Scene<'_> {
    /// Whether every failure in `log` lies in a file that the series adds or hooks, or is about a symbol of ours.
    pub fn blames_engine(&self, log: &str) -> bool {
        let lacked_room = diagnose::lacked_disk(log, &self.workspace.root) || diagnose::lacked_memory(log);
        if lacked_room || diagnose::cargo_error(log).is_some() {
            return false;
        }
        let steps: Vec<_> = log.split("\nFAILED: ").skip(1).collect();
        if steps.is_empty() {
            return self.is_our_cmake_error(log);
        }
        steps.into_iter().all(|step| self.is_our_step(step).unwrap_or(false))
    }

    /// Ninja names a failed step, repeats its command and then gives its output.
    fn is_our_step(&self, step: &str) -> Option<bool> {
        let mut lines = step.lines().skip(1);
        let command = lines.next()?;
        let output: Vec<_> = lines.take_while(|line| !line.starts_with('[') && !line.starts_with("ninja: ")).collect();
        let says = |marks: &[&str]| output.iter().any(|line| marks.iter().any(|mark| line.contains(mark)));
        if says(&TOOLCHAIN_MARKS) {
            return Some(false);
        } else if output.iter().any(|line| names_our_symbol(line)) || self.is_our_cmake_error(step) {
            return Some(true);
        }
        let (at, place) = output
            .iter()
            .enumerate()
            .find_map(|(at, line)| Some((at, &line[..ERROR_MARKS.iter().filter_map(|mark| line.find(mark)).min()?])))?;
        let quoted = output.get(at + 1).unwrap_or(&"");
        if output[at].contains("No such file") && quoted.contains("#include <") {
            return Some(false);
        }
        let objects = self.workspace.objects();
        let erring =
            self.in_tree(&objects, place.trim_end_matches(|end: char| end.is_ascii_digit() || ":()".contains(end)));
        let compiled = shlex::split(command)?.into_iter().skip_while(|word| word != "-c").nth(1);
        let compiles_ours =
            compiled.and_then(|file| self.in_tree(&objects, &file)).is_some_and(|file| self.is_changed(&file));
        Some(match erring {
            Some(file) => compiles_ours || self.is_changed(&file),
            None => compiles_ours && says(&TEMPLATE_MARKS),
        })
    }

    /// A hooked CMake file also reports a missing toolkit, so here only the lines that the series wrote count.
    fn is_our_cmake_error(&self, log: &str) -> bool {
        let is_ours = || {
            let place = log.lines().find_map(|line| line.strip_prefix("CMake Error at "))?;
            let (file, number) =
                place.rsplit_once(" (").map_or(place.trim_end_matches(':'), |(place, _)| place).rsplit_once(':')?;
            let file = self.in_tree(&self.workspace.source(), file)?;
            let patched = fs::read_to_string(self.workspace.source().join(&file)).ok()?;
            let line = patched.lines().nth(number.parse::<usize>().ok()?.checked_sub(1)?)?;
            Some(!fs::read_to_string(self.pristine.join(&file)).unwrap_or_default().lines().any(|old| old == line))
        };
        is_ours().unwrap_or(false)
    }

    /// The path in the tree of a file that a tool named while it ran in `dir`.
    fn in_tree(&self, dir: &Path, named: &str) -> Option<PathBuf> {
        let (file, source) = (dir.join(named).canonicalize().ok()?, self.workspace.source().canonicalize().ok()?);
        Some(file.strip_prefix(source).ok()?.to_owned())
    }

    fn is_changed(&self, file: &Path) -> bool {
        self.changes.files().any(|(path, _)| path == file)
    }
}

/// Whether a linker or the loader misses a symbol of the engine's, mangled or not.
pub(super) fn names_our_symbol(line: &str) -> bool {
    let mut symbols = SYMBOL_MARKS.iter().filter_map(|mark| line.split_once(mark)?.1.split(';').next());
    symbols.any(|symbol| symbol.contains("ambient"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::files::write_atomically;
    use crate::build::patch::Series;

    #[test]
    fn only_failures_in_what_the_series_wrote_are_the_engines() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| write_atomically(&root.path().join(path), text.as_bytes()).unwrap();
        write("tree/CMakeLists.txt", "project(x)\n");
        write("tree/hooked.h", "int a;\n");
        write("tree/theirs.cpp", "");
        write("patches/engine/ambient/k.cu", "");
        write("patches/engine/ambient/ambient.cmake", "target_sources(x)\n");
        write(
            "patches/hooks/1.hook",
            "--- CMakeLists.txt\n@@\n project\n+include(a)\n--- hooked.h\n@@\n int a\n+int b;\n",
        );
        write("ambient home/build/build.ninja", "");
        let (pristine, workspace) = (root.path().join("tree"), Workspace { root: root.path().join("ambient home") });
        let changes = Series::load(Some(&root.path().join("patches")), false).unwrap().changes(&pristine).unwrap();
        workspace.mirror(&pristine, &changes, None, "id").unwrap();
        let scene = Scene { workspace: &workspace, pristine: &pristine, changes: &changes };

        let step = |file: &str, output: &str| format!("[1/2] x\nFAILED: x.o\ncc -c \"SRC/{file}\" -o x.o\n{output}\n");
        let ours = |output: &str| step("ambient/k.cu", output);
        let link = |output: &str| format!("[1/2] x\nFAILED: bin/x\ncc x.o\n{output}\ncollect2: error: ld returned 1\n");
        for (log, is_ours) in [
            (ours("SRC/ambient/k.cu(12): error: identifier \"y\" is undefined"), true),
            (ours("../src/ambient/k.cu:1:2: fatal error: f.h: No such file or directory\n 1 | #include \"f.h\""), true),
            (ours("SRC/ambient/k.cu:3:4:   required from here\n/usr/include/c++/12/vector:1:2: error: e"), true),
            (step("theirs.cpp", "SRC/ambient/../hooked.h:2:1: error: e"), true),
            (link("ld: bin/libllama.so: undefined reference to `ambient::run()'"), true),
            ("CMake Error at ambient/ambient.cmake:1 (target_sources):\n  no target\n".into(), true),
            ("CMake Error at CMakeLists.txt:2 (include):\n  no file\n".into(), true),
            ("CMake Error at CMakeLists.txt:1 (project):\n  no compiler\n".into(), false),
            (step("theirs.cpp", "SRC/theirs.cpp:2:1: error: e"), false),
            (ours("SRC/ambient/k.cu:1:1: error: e") + &step("theirs.cpp", "SRC/theirs.cpp:2:1: error: e"), false),
            (ours("SRC/ambient/k.cu:1:2: fatal error: a.h: No such file or directory\n 1 | #include <a.h>"), false),
            (ours("/usr/include/stdlib.h(141): error: identifier \"_Float32\" is undefined"), false),
            (ours("SRC/ambient/k.cu:1:1: internal compiler error: in f\nSRC/ambient/k.cu:1:1: error: e"), false),
            (ours("SRC/ambient/k.cu:1:1: error: e\ncc1plus: out of memory allocating 65536 bytes"), false),
            (ours("SRC/ambient/k.cu:9:1: fatal error: error writing to a.s: No space left on device"), false),
            (link("ld: SRC/x.o: undefined reference to `cublasCreate'"), false),
            (ours("error: no network\nCMake Error at ambient/ambient.cmake:1 (message):\n  Cargo failed"), false),
            (String::new(), false),
        ] {
            let log = log.replace("SRC", &workspace.source().to_string_lossy());
            assert_eq!(scene.blames_engine(&log), is_ours, "{log}");
        }
    }
}
