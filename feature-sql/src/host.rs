//! What features need from the system around them: somewhere to keep things, and names for them.
//!
//! The rules are not here. What may be created, dropped or committed is decided by this crate's
//! statements, so that every host behaves alike. A host serves one statement.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::sql::sqlparser::ast::Query;
use futures::future::BoxFuture;
use tarn_common::removal::ObjectRef;
use tarn_common::{Name, Result};
use tarn_dialect::planner::Bindings;
use tarn_online::OnlineStore;
use tarn_windows::Micros;

use crate::stored::{Feature, Materialization, OfflineTable, OnlineSet, RunReport, TableVersion};
use crate::streaming::StreamingValues;

/// The two kinds of object that a host keeps for this crate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the SQL keyword of its name")]
pub enum ObjectKind {
    Feature,
    Materialization,
}

impl ObjectKind {
    /// The keyword in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Feature => "feature",
            Self::Materialization => "materialization",
        }
    }
}

/// A guard that gives the right to run a materialization, or to read one of its runs. Dropping it
/// releases that right.
pub type Lease = Box<dyn Send + Sync>;

/// The read-only access to definitions, tables and stores that reading features needs.
///
/// A full name has three parts, or one for a `TEMP` feature. The methods with a default are for
/// hosts that have users, table versions or streams.
pub trait Host: Send + Sync {
    /// The state that definitions are planned and run in. No caller's `SET` reaches it.
    fn default_state(&self) -> &Arc<SessionState>;

    /// Plans a query with the caller's names, and returns the objects that those names resolved to.
    fn bind(&self, query: Box<Query>) -> BoxFuture<'_, Result<(LogicalPlan, Bindings)>>;

    /// Plans a query that was bound before. Within a statement, a table has one version.
    fn plan<'a>(
        &'a self,
        query: Box<Query>,
        bindings: &'a Bindings,
    ) -> BoxFuture<'a, Result<LogicalPlan>>;

    /// The full name that a new object called `name` would have, if it is not `TEMP`. Its schema
    /// must exist.
    fn full_name(&self, name: &Name) -> Result<Name>;

    /// The feature that the caller means by `name`, or all in a schema for `schema.*`.
    fn find_features(&self, name: &Name) -> Result<Vec<Feature>>;

    /// The feature that has this full name.
    fn feature(&self, full_name: &Name) -> Result<Option<Feature>>;

    /// The features in `schema`. Without one, the caller's `TEMP` features and those of the current
    /// schema.
    fn list_features(&self, schema: Option<&Name>) -> Result<Vec<Feature>>;

    /// The materialization that the caller means by `name`, and may manage.
    fn materialization(&self, name: &Name) -> Result<Option<Materialization>>;

    /// The materializations in `schema`, or in the current one.
    fn list_materializations(&self, schema: Option<&Name>) -> Result<Vec<Materialization>>;

    /// The materializations that store a feature.
    fn materializations_of(&self, feature: &Feature) -> Result<Vec<Materialization>>;

    /// All that depends on an object, directly or not, oldest first. Offline tables are left out.
    fn dependants(&self, kind: ObjectKind, full_name: &Name) -> Result<Vec<ObjectRef>>;

    /// At most `limit` reports of a materialization, the latest first.
    fn runs(&self, full_name: &Name, limit: u32) -> Result<Vec<RunReport>>;

    /// Plans a scan of an offline table, and fails if some of its rows are missing. With
    /// `as_found`, the scan includes the changes that other programs have made to the table.
    fn read_offline<'a>(
        &'a self,
        table: &'a OfflineTable,
        as_found: bool,
    ) -> BoxFuture<'a, Result<LogicalPlan>>;

    /// The shared store called `name`, or the embedded store for `None`.
    fn online_store(&self, name: Option<&str>) -> Result<Arc<dyn OnlineStore>>;

    /// Keeps the online values of `run`, which must be the latest, readable until the result is
    /// dropped.
    fn hold_run(&self, run: &Materialization) -> Result<Lease>;

    /// The current time. Unlike [`Self::now`], it advances during a statement.
    fn clock(&self) -> Micros;

    /// The time at which the statement began.
    fn now(&self) -> Micros {
        let began = self
            .default_state()
            .execution_props()
            .query_execution_start_time;
        began.map_or_else(|| self.clock(), |time| time.timestamp_micros())
    }

    /// Refuses a caller who may not see the feature's values.
    fn may_read(&self, _feature: &Feature) -> Result<()> {
        Ok(())
    }

    /// Refuses a caller who may not store the feature's values.
    fn may_materialize(&self, _feature: &Feature) -> Result<()> {
        Ok(())
    }

    /// The host's table versions, if it keeps any. Without them, every refresh is in full, and no
    /// trigger can be set.
    fn versions(&self) -> Option<&dyn Versions> {
        None
    }

    /// The in-memory values of a streaming set. If they are not in memory yet, the host loads them
    /// only when they are `required`.
    fn streaming_values<'a>(
        &'a self,
        _run: &'a Materialization,
        _set: &'a OnlineSet,
        _required: bool,
    ) -> BoxFuture<'a, Result<Option<Arc<StreamingValues>>>> {
        Box::pin(async move { Ok(None) })
    }
}

/// Tells how the tables under a source change.
pub trait Versions: Send + Sync {
    /// The identity and revision of each view that a bound query reads, directly or not.
    fn views_of(&self, bindings: &Bindings) -> Result<Vec<(i64, i64)>>;

    /// The version that `scan` reads, if its table has versions.
    fn version_of(&self, scan: &TableScan) -> Option<TableVersion>;

    /// A fingerprint of the version that `scan` reads. A table that is restored from a backup
    /// reuses version numbers for other rows, and the fingerprint tells them apart.
    fn contents_of(&self, scan: &TableScan) -> Option<u64>;

    /// The rows that the table gained between `since` and the version of `scan`, and those that it
    /// lost. A row may be in both. Each plan has the columns of the scan.
    fn changes<'a>(
        &'a self,
        scan: &'a TableScan,
        since: u64,
    ) -> BoxFuture<'a, Result<[Vec<LogicalPlan>; 2]>>;

    /// The same table at another version.
    fn scan_at<'a>(
        &'a self,
        scan: &'a TableScan,
        version: u64,
    ) -> BoxFuture<'a, Result<LogicalPlan>>;

    /// Refuses a table that cannot be followed as it changes.
    fn check_streams(&self, scan: &TableScan) -> Result<()>;
}

/// Changes what a [`Host`] keeps. Only statements and triggers get one, so a query cannot write.
pub trait Writer: Send + Sync {
    /// The host that this writer changes.
    fn host(&self) -> &dyn Host;

    /// The full name of the object that the caller means by `name`, and may drop. If there is none,
    /// the error is [`ObjectRef::missing`].
    fn find_to_drop(&self, kind: ObjectKind, name: &Name) -> Result<Name>;

    /// Adds or replaces features, all or none. Each may depend on those before it.
    fn save_features(&self, features: &[Feature]) -> Result<()>;

    /// Removes objects and all that depends on them, atomically. Without `cascade`, a dependant
    /// that is not in `full_names` was created concurrently, and the error is a conflict.
    fn remove(&self, kind: ObjectKind, full_names: &[Name], cascade: bool) -> Result<()>;

    /// Writes the next version of a table of the materialization `owner`, or a new table. No reader
    /// sees it until a [`commit`](Self::commit) names it.
    fn write_offline<'a>(
        &'a self,
        owner: &'a Name,
        previous: Option<&'a TableVersion>,
        rows: OfflineRows,
    ) -> BoxFuture<'a, Result<TableVersion>>;

    /// Commits a run: stores [`Materialization::committed_over`], the offline tables and the report
    /// in one transaction. It fails with a conflict if another materialization has one of the
    /// features online too.
    fn commit(&self, next: &Materialization, report: &RunReport) -> Result<()>;

    /// Changes a stored materialization.
    fn alter(&self, full_name: &Name, change: &(dyn Fn(&mut Materialization) + Sync))
    -> Result<()>;

    /// Keeps a report that goes with no commit, such as that of a run that failed.
    fn report(&self, full_name: &Name, report: &RunReport) -> Result<()>;

    /// The earliest run before the last `committed` one that is [held](Host::hold_run), in any
    /// process.
    fn oldest_held_run(&self, committed: &Materialization) -> Result<Option<u32>>;

    /// Marks the first run of an online materialization as under way until the result is dropped, so
    /// that its values can be deleted if the process is killed.
    fn begin_first_run(&self, _first: &Materialization) -> Result<Lease> {
        Ok(Box::new(()))
    }

    /// Takes the exclusive lease to run a materialization. If someone else holds it, this waits if
    /// asked to, and otherwise returns `None`. Once the lease is taken, the host returns the latest
    /// state of the materialization, not the one that it read earlier.
    fn lease<'a>(
        &'a self,
        _run: &'a Materialization,
        _waits: bool,
    ) -> BoxFuture<'a, Result<Option<Lease>>> {
        Box::pin(async move { Ok(Some(Box::new(()) as Lease)) })
    }

    /// The name of a shared online store, if the caller may write to it.
    fn choose_store(&self, name: &Name) -> Result<String> {
        Err(name.error(format!("online store {name} does not exist")))
    }
}

/// What a run writes to an offline table.
#[derive(Debug)]
pub struct OfflineRows {
    /// The entity columns, `window_end`, and the features. `None` if no row changes.
    pub rows: Option<LogicalPlan>,
    /// The condition on the stored rows that `rows` replace. `None` replaces them all.
    pub replacing: Option<Expr>,
    /// The index of `window_end` among the columns.
    pub time_column: usize,
    /// The latest window end.
    pub newest: Micros,
    /// The time between window ends.
    pub period: Micros,
}
