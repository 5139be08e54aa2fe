//! Files, the home, the machine and its running servers: what everything else stands on.

pub mod belongings;
pub mod child;
pub mod clocks;
pub mod digest;
pub mod download;
pub mod files;
pub mod finding;
pub mod gpu;
pub mod hint;
pub mod home;
pub mod host;
pub mod progress;
pub mod register;
pub mod size;
pub mod table;
pub mod vulkan;
