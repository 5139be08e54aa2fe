//! Holds a reply to a format, to tools or to a grammar, with llguidance.
//!
//! A [`design::Demand`] says what a reply must be. A process of its own turns that into a design, which is a Lark grammar
//! and what is needed to read the reply. The server compiles the design once, and each reply follows a copy of it.

mod arguments;
mod bare_strings;
mod design;
mod follower;
mod gbnf;
mod interface;
mod lark;
mod library;
mod masks;
mod reply;
mod schema;
mod trial;
mod vocabulary;

pub use trial::run_as_child;
