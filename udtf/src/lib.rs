//! Table arguments for DataFusion: a trait for table functions, clustering, and Python handlers.
//!
//! `SELECT * FROM k_means(TABLE(t) PARTITION BY g, columns => array('x'))` goes through:
//!
//! 1. [`tarn_dialect::syntax`], whose dialect reads the table argument into the stock syntax tree.
//! 2. [`tarn_dialect::planner`], which runs DataFusion's planner and asks a `Names` for every
//!    table, file and function. A call's arguments arrive as a plan and constants.
//! 3. [`function`], where the [`TableFunction`] checks them and states its columns. Its operator
//!    then runs it once per partition, on a thread of its own.
//!
//! [`install`] adds all this to a session of your own, with Tarn's rules for division, timestamps
//! and letter case:
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use tarn_udtf::Functions;
//!
//! # #[tokio::main] async fn main() -> tarn_udtf::Result<()> {
//! let state = tarn_udtf::install(SessionStateBuilder::new_with_default_features(), vec![]);
//! let context = SessionContext::new_with_state(state.build());
//! let query = "SELECT * FROM k_means(TABLE(VALUES (1), (2), (9)), \
//!              columns => array('column1'), k => 2)";
//! assert_eq!(Functions::built_in().sql(&context, query).await?.count().await?, 3);
//! # Ok(()) }
//! ```

mod clustering;
pub mod function;
mod plugin;
mod python;
mod registry;
mod wire;

pub use clustering::{FitKMeans, KMeansModel};
pub use datafusion;
pub use function::{Arguments, Binding, Partition, Signature, TableFunction};
pub use plugin::install;
pub use python::{MlflowModel, PythonFunction};
pub use registry::{ContextNames, Functions, plan_call};
pub use tarn_common::{
    Error, ErrorKind, Name, Position, Result, column_index, did_you_mean, type_name,
};
pub use wire::SentCall;
