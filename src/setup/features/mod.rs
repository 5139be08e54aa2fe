//! The engine's features: what a running engine says of them, and what it will say.

mod feature;
mod forecast;
mod geometry;
mod report;

pub use feature::{Feature, State, losses, table};
pub use forecast::{Conditions, Devices, Forecast, Mtp};
pub use geometry::{PlainProducts, is_offloaded};
pub use report::{Memory, ROUTE, RTX_OCCUPANCY_NOTE, Report};
