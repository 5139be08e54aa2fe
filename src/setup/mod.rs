//! From a profile and its overrides to one immutable [`Setup`], with its memory plan and its command.

pub mod binary;
mod defaults;
pub mod features;
mod forecast;
pub mod invocation;
mod memory;
pub mod models;
pub mod placement;
pub mod plan;
pub mod profile;
pub mod request;
mod resolve;
pub mod rules;

pub use binary::Server;
pub use invocation::Invocation;
pub use memory::fitted;
pub use models::Model;
pub use request::Request;
pub use resolve::Setup;
