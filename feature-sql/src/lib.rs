//! Features for DataFusion: `CREATE FEATURE`, point-in-time training sets and `MATERIALIZE`.
//!
//! Its modules, from the bottom up. Each uses only those above it in this list.
//!
//! 1. `aggregates` has one file for each aggregate, with its one mergeable state.
//! 2. `stored` has features and materializations as they are kept.
//! 3. `join` is the one operator that computes windows, for training sets and stores alike.
//! 4. `streaming` keeps streaming features in memory, event by event.
//! 5. `host` says what this crate needs from its surroundings: a [`Host`], and a [`Writer`].
//! 6. `plan` turns definitions into logical plans, and finds what has changed in a source.
//! 7. `read` has `training_set`, `compute_features` and `online_features`.
//! 8. `define` and `materialize` have the statements, which `statements` lists.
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
//! let context = SessionContext::new_with_state(state.build());
//! let features = FeatureContext::new(context, tarn_udtf::Functions::built_in())?;
//!
//! features.sql("CREATE TABLE visits AS SELECT 'ana' AS who, DATE '2024-01-01' AS day").await?;
//! let create = "CREATE FEATURE n AS count(*) OVER ROLLING (7 DAYS) \
//!               FROM visits ENTITY (who) TIMESERIES day";
//! features.sql(create).await?;
//!
//! let rows = features.sql("SELECT * FROM training_set(TABLE(visits), array('n'))").await?;
//! assert_eq!(rows.count().await?, 1);
//! # Ok(()) }
//! ```

mod aggregates;
mod define;
mod host;
mod join;
mod materialize;
mod memory;
mod plan;
mod read;
mod statement;
mod statements;
mod stored;
mod streaming;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use tarn_dialect::Planners;

pub use self::define::{Detail, describe_features};
pub use self::host::{Host, Lease, ObjectKind, OfflineRows, Versions, Writer};
pub use self::join::{SerializedJoin, as_key, event_time_function};
pub use self::materialize::{
    check_trigger, describe_materializations, follow, may_keep_following, run_if_due,
};
pub use self::memory::FeatureContext;
pub use self::plan::{SourceUse, find_all, parse_pattern, scans, value_type};
pub use self::read::{OnlineLookup, plan_feature_call, scoring_set, signatures, store_error};
pub use self::statements::FeatureStatement;
pub use self::stored::{
    Definition, Feature, Materialization, OfflineTable, OnlineSet, RunReport, TableVersion, Trigger,
};
pub use self::streaming::StreamingValues;

/// Like [`tarn_udtf::install`], with the point-in-time operator as well.
pub fn install(builder: SessionStateBuilder, mut planners: Planners) -> SessionStateBuilder {
    planners.push(Arc::new(join::JoinPlanner));
    tarn_udtf::install(builder, planners).with_physical_optimizer_rule(Arc::new(join::KeepLongRows))
}
