//! What features need from the system around them. A host serves one statement.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::sql::sqlparser::ast::Query;
use tarn_common::{Error, Name, Outcome, Result};
use tarn_dialect::planner::Bindings;
use tarn_dialect::syntax::Removal;
use tarn_online::OnlineStore;
use tarn_windows::Micros;

use crate::{Feature, Live, Materialization, OfflineRows, OfflineTable, OnlineSet, Run, TableVersion};

/// Everything that the feature statements and functions need.
pub trait Host: Sources + Versions + Registry + Materializations {}

impl<T: Sources + Versions + Registry + Materializations> Host for T {}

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

/// Tells how the tables under a source change. With the defaults, every refresh is in full.
#[async_trait]
pub trait Versions: Send + Sync {
    /// The identity and revision of each view that a bound query reads, directly or not.
    fn views_of(&self, _bindings: &Bindings) -> Result<Vec<(i64, i64)>> {
        Ok(Vec::new())
    }

    /// The version that `scan` reads, if its table has versions.
    fn version_of(&self, _scan: &TableScan) -> Option<TableVersion> {
        None
    }

    /// A number that tells the rows of that version from other rows that it once had.
    fn contents_of(&self, _scan: &TableScan) -> Option<u64> {
        None
    }

    /// The rows that the table gained between `since` and the version of `scan`, and those that it
    /// lost. A row may be in both. Each plan has the columns of the scan.
    async fn changes(&self, _scan: &TableScan, _since: u64) -> Result<[Vec<LogicalPlan>; 2]> {
        Err(no_versions())
    }

    /// The same table at another version.
    async fn scan_at(&self, _scan: &TableScan, _version: u64) -> Result<LogicalPlan> {
        Err(no_versions())
    }

    /// Refuses a table that cannot be followed as it changes.
    fn check_streams(&self, _scan: &TableScan) -> Result<()> {
        Err(no_versions())
    }
}

fn no_versions() -> Error {
    Error::new("the source's tables keep no versions")
}

/// The right to run a materialization, or to read one of its runs, until it is dropped.
pub type Lease = Box<dyn Send + Sync>;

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
    /// The time at which the statement began.
    fn now(&self) -> Micros;

    /// The time as it passes.
    fn clock(&self) -> Micros;

    /// The materialization that the caller means by `name`, and may manage.
    fn materialization(&self, name: &Name) -> Result<Option<Materialization>>;

    /// The materializations in `schema`, or in the current one.
    fn list_materializations(&self, schema: Option<&Name>) -> Result<Vec<Materialization>>;

    /// The materializations that store a feature.
    fn storing(&self, feature: &Feature) -> Result<Vec<Materialization>>;

    /// The materialization that holds a feature online.
    fn serving(&self, feature: &Feature) -> Result<Option<Materialization>> {
        Ok(self.storing(feature)?.into_iter().find(Materialization::is_online))
    }

    /// The name of a shared online store, if the caller may write to it.
    fn choose_store(&self, name: &Name) -> Result<String> {
        Err(name.error(format!("online store {name} does not exist")))
    }

    /// The shared store of that name, or else the embedded one.
    fn online_store(&self, name: Option<&str>) -> Result<Arc<dyn OnlineStore>>;

    /// The values in memory of a streaming set. Unless they are `required`, only if they are there already.
    async fn live(&self, _run: &Materialization, _set: &OnlineSet, _required: bool) -> Result<Option<Arc<Live>>> {
        Ok(None)
    }

    /// Takes the turn to run a materialization. If another has it, this waits or else gives `None`.
    /// From then on, the host tells of the materialization as it now is.
    async fn lease(&self, _run: &Materialization, _waits: bool) -> Result<Option<Lease>> {
        Ok(Some(Box::new(())))
    }

    /// Keeps the online values of `run`, which must be the latest, readable until the result is dropped.
    fn hold_run(&self, run: &Materialization) -> Result<Lease>;

    /// The earliest run before the last `committed` one that is [held](Self::hold_run), in any process.
    fn oldest_held_run(&self, committed: &Materialization) -> Result<Option<u32>>;

    /// Writes the next version of a table of the materialization `owner`, or a new table. No reader
    /// sees it until a [`commit`](Self::commit) names it.
    async fn write_offline(
        &self,
        owner: &Name,
        previous: Option<&TableVersion>,
        rows: OfflineRows,
    ) -> Result<TableVersion>;

    /// The rows of an offline table, unless some are missing. `as_found` includes what other programs have done to it.
    async fn read_offline(&self, table: &OfflineTable, as_found: bool) -> Result<LogicalPlan>;

    /// The one commit point: makes a run visible, with its offline tables and its report. It fails
    /// unless the stored run is the one before it, or there is none and this is the first. Whether
    /// the materialization is paused stays as it is stored.
    fn commit(&self, next: &Materialization, report: &Run) -> Result<()>;

    /// Changes the stored materialization with this full name.
    fn alter(&self, name: &Name, change: &(dyn Fn(&mut Materialization) + Sync)) -> Result<()>;

    /// Keeps the report of a run that failed.
    fn report(&self, name: &Name, report: &Run) -> Result<()>;

    /// At most `limit` reports of the materialization with this full name, the latest first.
    fn runs(&self, name: &Name, limit: u32) -> Result<Vec<Run>>;

    /// `DROP MATERIALIZATION`
    fn drop_materializations(&self, removal: &Removal) -> Result<Outcome>;
}
