//! The engine's features, and what a running engine says of them.

mod feature;
mod report;

pub(crate) use feature::{Feature, State, losses, table};
pub(crate) use report::{Memory, ROUTE, Report};
