//! Tarn as a library: SQL in, Arrow out, over a warehouse on disk.
//!
//! ```
//! use tarn_engine::Engine;
//!
//! # #[tokio::main] async fn main() -> tarn_engine::Result<()> {
//! let engine = Engine::builder().temporary().open().await?;
//! let session = engine.session("admin")?;
//! session.sql("CREATE TABLE points AS SELECT * FROM VALUES (1), (2), (9) AS v(x)").await?;
//! let batches = session.sql("SELECT * FROM k_means(TABLE(points), columns => array('x'), k => 2)").await?;
//! assert_eq!(batches.collect().await?.iter().map(|batch| batch.num_rows()).sum::<usize>(), 3);
//! # Ok(()) }
//! ```
//!
//! Every statement takes one path:
//!
//! 1. [`Session::sql`] moves it onto the engine's own threads, and makes it a `context`: what it
//!    reads of the catalog, and one version of each table.
//! 2. `statement` parses it, as one of Tarn's or one of DataFusion's.
//! 3. `resolve` looks up each name, and nothing else does. It asks `access` whether the user may,
//!    turns tables, views, files and calls into plans, and is the host of `tarn-feature-sql`.
//! 4. A query streams back as [`Batches`]. Anything else writes its data first, and then makes it
//!    visible in one transaction of `objects`, or in one commit to a table's log, which `guards` ties
//!    to the catalog. `folders` deletes the data that nothing names.
//!
//! Three things run without a statement: a [`Lookup`] reads online features, [`Jobs`] runs triggers
//! and `streams`, and `live` keeps streaming features up with their tables.

mod access;
mod batches;
mod context;
mod engine;
mod flows;
mod folders;
mod guards;
mod held_runs;
mod jobs;
mod live;
mod lookup;
mod models;
mod objects;
mod operators;
mod placement;
mod progress;
mod resolve;
mod session;
mod statement;
mod stored;
mod stores;
mod streams;
mod upload;
mod windows;

pub use batches::Batches;
pub use datafusion::arrow;
pub use engine::{Engine, EngineBuilder};
pub use jobs::Jobs;
pub use lookup::{InputTypes, Lookup};
pub use placement::{Placement, Workplace};
pub use session::Session;
pub use tarn_common::limits::STACK_BYTES;
pub use tarn_common::rows::JsonRows;
pub use tarn_common::{Error, ErrorKind, Name, Position, Result, column_index, did_you_mean, type_name};
pub use tarn_dialect::syntax::{Literal, MAX_STATEMENT_BYTES, Parameters, Script, Snippet, split};
pub use tarn_udtf::{Arguments, Binding, Partition, Signature, TableFunction};
pub use upload::Rows;
