//! From a pinned llama.cpp tree to a build in the store.

pub mod archive;
pub mod backend;
pub mod compile;
mod diagnose;
pub mod patch;
pub mod store;
pub mod suitability;
pub mod toolchain;
pub mod upstream;
