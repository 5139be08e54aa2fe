//! A stand-in for ambient's client, the judge: its requests, its reading of replies, and a day in its rooms.

pub mod decision;
mod endpoint;
pub mod replay;
mod room;
pub mod text;
mod wire;

pub use crate::serve::reply::{Reply, Token};
pub use endpoint::{Address, Endpoint};
pub use room::{Room, Scale};
pub use wire::{Wire, merged, streamed};
