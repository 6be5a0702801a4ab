//! What features need from the system around them. A host serves one statement.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;
use tarn_online::OnlineStore;
use tarn_udtf::planner::Bindings;
use tarn_udtf::syntax::Removal;
use tarn_udtf::{Name, Outcome, Result};
use tarn_windows::Micros;

use crate::{Feature, Materialization, TableVersion};

/// Everything that the feature statements and functions need.
pub trait Host: Sources + Registry + Materializations {}

impl<T: Sources + Registry + Materializations> Host for T {}

/// Plans the queries that features read.
#[async_trait]
pub trait Sources: Send + Sync {
    /// The state that definitions are planned and run in. No caller's `SET` reaches it.
    fn default_state(&self) -> &Arc<SessionState>;

    /// Plans a query for the caller, and says what its names stood for.
    async fn bind(&self, query: Box<Query>) -> Result<(LogicalPlan, Bindings)>;

    /// Plans a query that was bound before. Within a statement, a table has one version.
    async fn plan(&self, query: Box<Query>, bindings: &Bindings) -> Result<LogicalPlan>;
}

/// Keeps feature definitions. A full name has three parts, or one for a `TEMP` feature.
pub trait Registry: Send + Sync {
    /// The full name that a new, lasting object called `name` would have. Its schema must exist.
    fn full_name(&self, name: &Name) -> Result<Name>;

    /// The feature that the caller means by `name`, or all in a schema for `schema.*`.
    fn find_features(&self, name: &Name) -> Result<Vec<Feature>>;

    /// The feature that has this full name.
    fn feature(&self, full_name: &Name) -> Result<Option<Feature>>;

    /// The features in `schema`; without one, the caller's `TEMP` features and those of the current schema.
    fn list_features(&self, schema: Option<&Name>) -> Result<Vec<Feature>>;

    /// Refuses a caller who may not see the feature's values.
    fn may_read(&self, _feature: &Feature) -> Result<()> {
        Ok(())
    }

    /// Refuses a caller who may not store the feature's values.
    fn may_materialize(&self, _feature: &Feature) -> Result<()> {
        Ok(())
    }

    /// What depends on a feature, each as its kind and name.
    fn dependants(&self, feature: &Feature) -> Result<Vec<String>>;

    /// Adds or replaces features, all or none. Each may depend on those before it.
    fn save_features(&self, features: &[Feature]) -> Result<()>;

    /// `DROP FEATURE`
    fn drop_features(&self, removal: &Removal) -> Result<Outcome>;
}

/// Keeps materializations and their values.
#[async_trait]
pub trait Materializations: Send + Sync {
    /// The present time.
    fn now(&self) -> Micros;

    /// The materialization that the caller means by `name`.
    fn materialization(&self, name: &Name) -> Result<Option<Materialization>>;

    /// The materializations in `schema`, or in the current one.
    fn list_materializations(&self, schema: Option<&Name>) -> Result<Vec<Materialization>>;

    /// The materialization that holds a feature online.
    fn serving(&self, feature: &Feature) -> Result<Option<Materialization>>;

    /// Where online values are kept.
    fn online_store(&self) -> Arc<dyn OnlineStore>;

    /// Writes `rows` as the next version of a table, or as a new one. No reader sees it until a
    /// [`commit`](Self::commit) names it.
    async fn write_offline(&self, previous: Option<&TableVersion>, rows: LogicalPlan) -> Result<TableVersion>;

    /// The one commit point: makes a run visible, with its offline tables. It fails unless the
    /// stored run is the one before it, or there is none and this is the first.
    fn commit(&self, run: &Materialization) -> Result<()>;

    /// `DROP MATERIALIZATION`
    fn drop_materializations(&self, removal: &Removal) -> Result<Outcome>;
}
