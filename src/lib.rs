//! Builds, verifies and launches llama-server with the ambient engine laid over it.

pub mod cli;
pub mod digest;
pub mod files;
pub mod hint;
pub mod home;
pub mod host;
pub mod progress;

pub mod build;
pub mod doctor;
pub mod download;
pub mod gpu;
pub mod patch;
pub mod store;
pub mod toolchain;
pub mod upstream;
pub mod weights;

mod chat;
mod engine;
pub mod finding;
pub mod gguf;
pub mod inspect;
pub mod launch;
pub mod plan;
pub mod profile;
pub mod service;
pub mod status;
pub mod synth;

pub mod bench;
pub mod gate;
pub mod judge;
pub mod report;
pub mod tune;
pub mod update;
