//! The licence texts that must travel with the libraries that an export borrows.

use crate::base::hint::Hint;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

struct Licence {
    /// Its name in the archive's `licenses` folder.
    name: &'static str,
    /// Whether it is that of CUDA's libraries, or else of GCC's.
    is_cudas: bool,
    /// Where toolkits and distributions keep it, from any folder above the library.
    places: &'static [&'static str],
}

const LICENCES: [Licence; 3] = [
    Licence {
        name: "NVIDIA-CUDA-EULA.txt",
        is_cudas: true,
        places: &["EULA.txt", "share/licenses/libcublas*/LICENSE", "share/doc/libcublas*/copyright"],
    },
    Licence {
        name: "GCC-runtime-exception.txt",
        is_cudas: false,
        places: &["share/licenses/gcc-libs/RUNTIME.LIBRARY.EXCEPTION"],
    },
    Licence {
        name: "GPL-3.0.txt",
        is_cudas: false,
        places: &["usr/share/common-licenses/GPL-3", "usr/share/licenses/*gcc/COPYING3", "gcc-*/share/man/man7/gpl.7"],
    },
];

/// The texts for these libraries, by their paths in the archive. One of `given` with a text's name is taken first.
pub(super) fn of<'a>(
    libraries: impl Iterator<Item = (bool, &'a Path)>,
    given: &[PathBuf],
) -> Result<BTreeMap<String, PathBuf>> {
    let mut texts = BTreeMap::new();
    for (is_cudas, library) in libraries {
        for Licence { name, places, .. } in LICENCES.iter().filter(|licence| licence.is_cudas == is_cudas) {
            let text = given.iter().find(|path| path.ends_with(name)).cloned().or_else(|| find(library, places));
            let text = text.with_context(|| format!("the licence of {} is not beside it", library.display()));
            let text = text.hint(format!("save that licence as {name}, and pass it with --licence"))?;
            texts.insert(format!("licenses/{name}"), text);
        }
    }
    Ok(texts)
}

fn find(library: &Path, places: &[&str]) -> Option<PathBuf> {
    let folders = library.ancestors().skip(1).map(|folder| glob::Pattern::escape(&folder.to_string_lossy()));
    let patterns = folders.flat_map(|folder| places.iter().map(move |place| format!("{folder}/{place}")));
    patterns.filter_map(|pattern| glob::glob(&pattern).ok()).flatten().flatten().find(|path| path.is_file())
}
