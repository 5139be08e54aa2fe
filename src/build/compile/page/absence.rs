//! Why there is no chat page, in a line for the terminal and a notice for `/`.

use super::Files;
use std::fmt;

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
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Absence(&'static str, &'static str);

pub(super) struct Setback {
    pub absence: Absence,
    /// For the terminal alone: `/` needs no key, so it names nothing of this machine.
    pub detail: Option<String>,
}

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

    pub fn notice(self) -> Files {
        let Self(cause, remedy) = self;
        let text = include_str!("notice.html").replace("{cause}", cause).replace("{remedy}", remedy);
        let files = REQUIRED.into_iter().chain([("index.html", &*text)]);
        files.map(|(name, text)| (name.into(), text.into())).collect()
    }
}

impl From<Absence> for Setback {
    fn from(absence: Absence) -> Self {
        Self { absence, detail: None }
    }
}

impl From<anyhow::Error> for Setback {
    fn from(error: anyhow::Error) -> Self {
        Self { absence: Absence::FAILED, detail: Some(format!("{error:#}")) }
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Absence(cause, remedy) = self.absence;
        let detail = self.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
        write!(f, "going on without the chat page, because {cause}{detail}; to get it, {remedy} and build again")
    }
}
