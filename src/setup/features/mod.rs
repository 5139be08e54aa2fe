//! The engine's features: what a running engine says of them, and what it will say.

pub mod drafts;
mod feature;
mod forecast;
mod report;
mod table;

pub use feature::{Feature, State, losses};
pub use forecast::Forecast;
pub use report::{Memory, ROUTE, Report};
pub use table::table;
