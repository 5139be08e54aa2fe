//! Why there is no chat page, in a line for the terminal and a notice for `/`.

use super::Files;
use crate::base::progress::say;

/// llama.cpp refuses to embed a page that lacks one of these, or has an empty one.
const REQUIRED: [(&str, &str); 7] = [
    ("manifest.webmanifest", "{}"),
    ("build.json", "{}"),
    ("version.json", "{}"),
    ("sw.js", ";"),
    ("bundle.js", ";"),
    ("workbox.js", ";"),
    ("bundle.css", "\n"),
];

/// Its cause and its remedy.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(super) struct Absence(&'static str, &'static str);

impl Absence {
    pub const OFF: Self = Self("AMBIENT_ENGINE_PAGE is off", "unset it");
    pub const NO_NPM: Self = Self("npm is not on PATH", "install Node.js with npm");
    pub const OLD_NODE: Self = Self("Node.js is too old for it", "install a current Node.js");
    pub const NO_REGISTRY: Self = Self("npm's registry does not answer", "check the network and npm's settings");
    pub const TIME_LIMIT: Self =
        Self("npm ran past its time limit", "wait until the machine and network are less busy");
    pub const FAILED: Self = Self("making it failed", "correct the error that the build names");
    pub const FAILED_LATELY: Self = Self("a long attempt to make it failed within the last day", "correct what failed");
    pub const REFUSED: Self = Self("llama.cpp's build would not embed it", "remove `pages` from ambient-engine's home");
}

/// Says why there is no page, and gives the notice. `error` is an [`Absence`], one with a cause, or any other failure.
pub(super) fn notice(error: &anyhow::Error) -> Files {
    let (Absence(cause, remedy), detail) = match error.downcast_ref() {
        Some(&absence) => (absence, error.source().map(ToString::to_string)),
        None => (Absence::FAILED, Some(format!("{error:#}"))),
    };
    // The detail is for the terminal alone: `/` needs no key, so it names nothing of this machine.
    let detail = detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
    say!("note: going on without the chat page, because {cause}{detail}; to get it, {remedy} and build again");
    let text = include_str!("notice.html").replace("{cause}", cause).replace("{remedy}", remedy);
    let files = REQUIRED.into_iter().chain([("index.html", &*text)]);
    files.map(|(name, text)| (name.into(), text.into())).collect()
}
