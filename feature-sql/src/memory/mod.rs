//! Features on a `SessionContext` of your own, kept in memory.

mod context;
mod host;
mod objects;
mod writer;

pub use self::context::FeatureContext;
