//! Builds, verifies and launches llama-server with the ambient engine laid over it.
//!
//! A module uses only those above it here.

mod base;

mod model;

mod build;

mod setup;

mod serve;

mod prove;

mod cli;

pub use cli::{drop_in_main, main};

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;

#[cfg(test)]
mod tests;
