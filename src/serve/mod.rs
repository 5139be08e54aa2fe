//! Running a server, finding one that runs, and talking to it.

pub mod chat;
pub mod client;
pub mod doctor;
pub mod drop_in;
pub mod find;
pub mod launch;
mod liveness;
pub mod logbook;
pub mod port;
pub mod private;
mod process;
pub mod ready;
pub mod recent;
pub mod reply;
pub mod router;
pub mod service;
pub mod status;
mod supervise;
