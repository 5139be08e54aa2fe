//! Why a build was not made, and whether another tree could do better.

use serde::{Deserialize, Serialize};

/// How a tree can let the engine down. Memory, disk and toolchain errors are none of these.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
pub enum Misfit {
    #[display("cannot be fetched")]
    Fetch,
    #[display("does not take the engine's hooks")]
    Hooks,
    #[display("does not compile with the engine")]
    Compile,
}

/// Any plain error converts into one that is not the tree's.
pub struct Failure {
    pub error: anyhow::Error,
    pub misfit: Option<Misfit>,
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { error: error.into(), misfit: None }
    }
}
