//! The public API: an [`Engine`], its [`Session`]s, and the results that they return.

mod attempts;
mod batches;
mod engine;
mod flows;
mod json_lines;
mod lookup;
mod session;
mod statement_log;
mod upload;

pub use self::batches::Batches;
pub use self::engine::{Engine, EngineBuilder};
pub use self::lookup::{InputTypes, Lookup};
pub use self::session::Session;
pub use self::upload::Rows;
