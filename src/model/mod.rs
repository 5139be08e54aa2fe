//! Model files: their format, what they hold, where they come from, and stand-ins for them.

pub mod gguf;
pub mod inspect;
pub mod synth;
pub mod weights;
