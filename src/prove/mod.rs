//! Whether a build is right, and how fast it is.

pub mod bench;
pub mod gate;
pub mod report;
pub mod tune;
pub mod update;
pub mod workload;
