//! Features for DataFusion: `CREATE FEATURE`, point-in-time training sets and `MATERIALIZE`.
//!
//! A feature goes through these folders:
//!
//! 1. `define` parses it, checks it against its source, and hands a [`Definition`] to the [`Host`].
//! 2. `read` plans `training_set`, `compute_features` and `online_features` from definitions.
//! 3. `join` is the one operator that computes windows, for training sets and stores alike.
//! 4. `materialize` runs that operator into the offline and online stores, for what has changed.
//! 5. `live` keeps streaming features in memory, event by event.
//!
//! The [`Host`] is whatever keeps definitions and tables: Tarn's engine, or [`FeatureContext`],
//! which keeps them in memory beside a `SessionContext` of your own.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use tarn_feature_sql::FeatureContext;
//!
//! # #[tokio::main] async fn main() -> tarn_udtf::Result<()> {
//! let state = tarn_feature_sql::install(SessionStateBuilder::new_with_default_features(), vec![]);
//! let features = FeatureContext::new(SessionContext::new_with_state(state.build()), tarn_udtf::Functions::built_in())?;
//! features.sql("CREATE TABLE visits AS SELECT 'ana' AS who, DATE '2024-01-01' AS day").await?;
//! features.sql("CREATE FEATURE n AS count(*) OVER ROLLING (7 DAYS) FROM visits ENTITY (who) TIMESERIES day").await?;
//! assert_eq!(features.sql("SELECT * FROM training_set(TABLE(visits), array('n'))").await?.count().await?, 1);
//! # Ok(()) }
//! ```

mod define;
mod host;
mod join;
mod live;
mod materialize;
mod memory;
mod read;
mod statement;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_planner::ExtensionPlanner;
pub use define::{Definition, Feature, SourceUse, describe_all, value_type};
pub use host::{Host, Lease, Materializations, Registry, Sources, Versions};
pub use join::{SentJoin, as_key, event_time_function};
pub use live::Live;
pub use materialize::{
    Materialization, OfflineRows, OfflineTable, OnlineSet, Run, TableVersion, Trigger, describe_materializations,
    run_if_due, scans,
};
pub use memory::FeatureContext;
pub use read::{OnlineLookup, find_all, parse_pattern, plan_feature_call, scoring_set, signatures};
pub use statement::FeatureStatement;

/// Like [`tarn_udtf::install`], with the point-in-time operator as well.
pub fn install(
    builder: SessionStateBuilder,
    mut planners: Vec<Arc<dyn ExtensionPlanner + Send + Sync>>,
) -> SessionStateBuilder {
    planners.push(Arc::new(join::JoinPlanner));
    tarn_udtf::install(builder, planners)
}
