//! The engine's features: what a running engine says of them, and what it will say.

mod feature;
mod forecast;
mod geometry;
mod report;

pub(crate) use feature::{Feature, State, losses, table};
pub(crate) use forecast::{Conditions, Devices, Forecast, Mtp};
pub(crate) use geometry::{PlainProducts, is_offloaded};
pub(crate) use report::{Memory, ROUTE, RTX_OCCUPANCY_NOTE, Report};
