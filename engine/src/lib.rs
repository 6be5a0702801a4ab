//! Tarn as a library: SQL in, Arrow out, over a warehouse on disk.
//!
//! ```
//! use tarn_engine::Engine;
//!
//! # #[tokio::main] async fn main() -> tarn_engine::Result<()> {
//! let engine = Engine::builder().temporary().open().await?;
//! let session = engine.session("admin")?;
//! session.sql("CREATE TABLE points AS SELECT * FROM VALUES (1), (2), (9) AS v(x)").await?;
//!
//! let query = "SELECT * FROM k_means(TABLE(points), columns => array('x'), k => 2)";
//! let batches = session.sql(query).await?.collect().await?;
//! assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 3);
//! # Ok(()) }
//! ```
//!
//! The modules are layers. Each uses only those below it in this list.
//!
//! 1. `api` is all that a caller sees. [`Session::sql`] moves a statement onto the engine's own
//!    threads, and retries it after a conflict. A [`Lookup`] reads online features without SQL.
//! 2. `statement` parses and runs a statement. `jobs` runs triggers and streams in the background.
//! 3. `features` stores features and materializations for `tarn-feature-sql`.
//! 4. `resolve` looks up each name, and turns tables, views, files and calls into plans. It never
//!    writes.
//! 5. `models`, `operators` and `streams` each handle one kind of object.
//! 6. `access` checks a user's privileges.
//! 7. `warehouse` has the catalog's transactions, the stored definitions, and the one version of
//!    each table that a statement sees.
//! 8. `execution` sets up DataFusion.
//!
//! A query streams back as [`Batches`]. Any other statement writes its data first, and then makes
//! it visible in one step: a transaction of the catalog, or a commit to a table's log.

mod access;
mod api;
mod execution;
mod features;
mod jobs;
mod models;
mod operators;
mod resolve;
mod statement;
mod streams;
mod warehouse;

pub use api::{Batches, Engine, EngineBuilder, InputTypes, Lookup, Rows, Session};
pub use datafusion::arrow;
pub use datafusion::execution::memory_pool::MemoryReservation;
pub use execution::{Placement, WorkerResources};
pub use jobs::Jobs;
pub use statement::help;
pub use tarn_common::limits::STACK_BYTES;
pub use tarn_common::rows::JsonRows;
pub use tarn_common::{
    Error, ErrorKind, Name, Position, Result, column_index, did_you_mean, type_name,
};
pub use tarn_dialect::syntax::{
    HelpTopic, Literal, MAX_STATEMENT_BYTES, Parameters, Script, Snippet, split,
};
pub use tarn_udtf::{Arguments, Binding, Partition, Signature, TableFunction};
