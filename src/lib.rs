//! Builds, verifies and launches llama-server with the ambient engine laid over it.

mod child;
pub mod cli;
pub mod digest;
pub mod files;
pub mod hint;
pub mod home;
pub mod host;
mod logbook;
pub mod progress;
mod size;
mod table;

pub mod build;
mod bundle;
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
mod router;
pub mod service;
pub mod status;
pub mod synth;

pub mod bench;
pub mod gate;
pub mod judge;
pub mod report;
pub mod tune;
pub mod update;
