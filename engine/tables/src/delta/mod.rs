//! Delta tables.
//!
//! delta-rs reads them. Writing is Tarn's own, so that Tarn's rules for values hold: `stage` writes
//! data files that nothing names yet, and `log` commits them. `write`, `edit` and `maintain` are built
//! from those two, and `changes` reads the log back.

mod changes;
mod deferred;
mod edit;
mod log;
mod maintain;
mod properties;
mod stage;
mod types;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::physical_planner::ExtensionPlanner;
use deltalake::delta_datafusion::planner::DeltaExtensionPlanner;
use deltalake::kernel::Add;
use deltalake::kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake::kernel::transaction::{PROTOCOL, TransactionError};
use deltalake::logstore::{StorageConfig, default_logstore};
use deltalake::table::state::DeltaTableState;
use deltalake::{DeltaTable, DeltaTableError};
use futures::StreamExt;
use object_store::prefix::PrefixStore;
use tarn_udtf::{Error, ErrorKind, Result, distinct_names};

pub use self::edit::{Clause, Edit, Edited, FILE_COLUMN};
pub use self::log::Commit;
pub use self::properties::{CHANGE_FEED, RETENTION};
pub use self::stage::Ages;
pub use self::types::storable;
pub use self::write::{Design, Write};
use crate::Location;
use crate::files::DELTA_LOG;
use crate::floats::NanSafe;
use crate::location::store_error;

/// The planner for the operators that Delta's writes use. A session that writes must have it.
pub fn delta_planner() -> Arc<dyn ExtensionPlanner + Send + Sync> {
    DeltaExtensionPlanner::new()
}

/// One version of a Delta table.
#[derive(Debug, Clone)]
pub struct Delta {
    table: DeltaTable,
    location: Location,
    /// Whom its commits name.
    user: Option<String>,
}

/// Facts about a version of a table.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Detail {
    pub id: String,
    pub version: u64,
    pub files: usize,
    pub bytes: i64,
    pub partition_columns: Vec<String>,
    pub properties: BTreeMap<String, String>,
}

fn failed(error: impl Into<DeltaTableError>) -> Error {
    let error = error.into();
    let kind = match &error {
        // An error of the rows' own plan comes back only as text.
        DeltaTableError::Generic(text) if let Some(own) = text.strip_prefix("External error: ") => {
            return Error::new(own);
        }
        DeltaTableError::Transaction { source: TransactionError::UnsupportedTableFeatures(features) } => {
            let names: Vec<String> = features.iter().map(ToString::to_string).collect();
            return Error::new(format!("the table uses a Delta feature that Tarn cannot honour: {}", names.join(", ")));
        }
        DeltaTableError::Transaction { source: TransactionError::DeltaTableAppendOnly } => {
            return Error::new("the table's property delta.appendOnly lets no row be changed or removed");
        }
        DeltaTableError::VersionAlreadyExists(_)
        | DeltaTableError::Transaction { source: TransactionError::CommitConflict(_) } => ErrorKind::Conflict,
        DeltaTableError::ObjectStore { .. } | DeltaTableError::Io { .. } => ErrorKind::Storage,
        _ => ErrorKind::Invalid,
    };
    Error::from_source(&error, kind)
}

impl Delta {
    /// Whether `folder` holds a Delta table.
    pub async fn is_at(folder: &Location) -> Result<bool> {
        if let Location::Local(path) = folder {
            return Ok(path.join(DELTA_LOG).is_dir());
        }
        let (store, log) = folder.join(DELTA_LOG).open()?;
        Ok(store.list(Some(&log)).next().await.transpose().map_err(store_error)?.is_some())
    }

    /// The place of a table, with no version loaded.
    fn at(folder: &Location) -> Result<Self> {
        let unusable = || Error::new(format!("cannot keep a Delta table at {folder}"));
        // Delta's reader decodes the path once more than its writer does.
        let is_escape = |three: &[u8]| matches!(three, [b'%', a, b] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
        if folder.to_string().as_bytes().windows(3).any(is_escape) {
            return Err(unusable().with_help(["its path cannot have a % before two hexadecimal digits"]));
        }
        let (url, (root, prefix)) = (folder.folder_url().ok_or_else(unusable)?, folder.open()?);
        let log = default_logstore(
            Arc::new(PrefixStore::new(Arc::clone(&root), prefix)),
            root,
            &url,
            &StorageConfig::default(),
        );
        Ok(Self { table: DeltaTable::new(log), location: folder.clone(), user: None })
    }

    /// The table in `folder`, at `version` or else its latest.
    pub async fn open(folder: &Location, version: Option<u64>) -> Result<Self> {
        if !Self::is_at(folder).await? {
            return Err(Error::of_kind(ErrorKind::Storage, format!("there is no Delta table at {folder}")));
        }
        let mut delta = Self::at(folder)?;
        match version {
            Some(version) => delta.table.load_version(version).await,
            None => delta.table.load().await,
        }
        .map_err(failed)?;
        PROTOCOL.can_read_from(delta.snapshot()?).map_err(failed)?;
        Ok(delta)
    }

    /// The same table at a later version, or else its latest. Only the log in between is read.
    pub async fn advanced(mut self, version: Option<u64>) -> Result<Self> {
        self.table.update_incremental(version).await.map_err(failed)?;
        Ok(self)
    }

    /// Has the commits of this value name `user`.
    pub fn by(self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// The table that `scan` reads, if it is one from [`Self::provider`].
    pub fn behind(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<NanSafe>()?.delta.clone()
    }

    fn snapshot(&self) -> Result<&DeltaTableState> {
        self.table.snapshot().map_err(failed)
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Its version.
    pub fn version(&self) -> u64 {
        self.table.version().unwrap_or(0)
    }

    /// What tells it from any other table, also from an earlier one in the same folder.
    pub fn id(&self) -> String {
        self.snapshot().map_or(String::new(), |snapshot| snapshot.metadata().id().into())
    }

    fn stored_schema(&self) -> Result<Schema> {
        Ok(self.snapshot()?.schema().as_ref().try_into_arrow()?)
    }

    /// Its columns, as a write must supply them.
    pub fn schema(&self) -> Result<SchemaRef> {
        let stored = self.stored_schema()?;
        let fields = stored
            .fields()
            .iter()
            .map(|field| Ok(Field::new(field.name(), storable(field.data_type())?, field.is_nullable())));
        Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
    }

    /// The columns of a table that is made from `rows`: all nullable, of [`storable`] types.
    pub fn schema_for(rows: &LogicalPlan) -> Result<SchemaRef> {
        distinct_names(rows.schema().fields().iter().map(|field| field.name()))?;
        let fields = rows.schema().fields().iter().map(|field| {
            let data_type =
                storable(field.data_type()).map_err(|error| error.within(format_args!("column `{}`", field.name())))?;
            Ok(Field::new(field.name(), data_type, true))
        });
        Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
    }

    /// This version, to read.
    pub async fn provider(&self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(NanSafe { table: self.table.table_provider().await?, delta: Some(self.clone()) }))
    }

    /// The rows of this version, under `name`.
    pub async fn scan(&self, name: &str) -> Result<LogicalPlan> {
        scan(name, self.provider().await?)
    }

    /// The rows of some of its files, or else of all, and then [`FILE_COLUMN`] if `tagged`.
    async fn scan_files(&self, files: Option<Vec<Add>>, tagged: bool) -> Result<LogicalPlan> {
        scan("files", Arc::new(NanSafe { table: self.of_files(files, tagged).await?, delta: None }))
    }

    pub(crate) async fn of_files(&self, files: Option<Vec<Add>>, tagged: bool) -> Result<Arc<dyn TableProvider>> {
        let builder = files.into_iter().fold(self.table.table_provider(), |builder, files| builder.with_adds(files));
        Ok(if tagged { builder.with_file_column(FILE_COLUMN) } else { builder }.await?)
    }

    pub(crate) fn files(&self) -> Result<Vec<Add>> {
        #[expect(deprecated, reason = "it is the one public way to a file's whole action")]
        Ok(self.snapshot()?.log_data().iter().map(|file| file.add_action()).collect())
    }

    /// The paths of its data files.
    pub fn paths(&self) -> Result<Vec<String>> {
        Ok(self.snapshot()?.log_data().iter().map(|file| file.path().into_owned()).collect())
    }

    /// The latest value that a commit gave the counter called `name`.
    pub async fn counter(&self, name: &str) -> Result<Option<i64>> {
        self.snapshot()?.transaction_version(&*self.table.log_store(), name).await.map_err(failed)
    }

    /// Facts about this version.
    pub fn detail(&self) -> Result<Detail> {
        let snapshot = self.snapshot()?;
        let sizes: Vec<i64> = snapshot.log_data().iter().map(|file| file.size()).collect();
        Ok(Detail {
            id: self.id(),
            version: snapshot.version(),
            files: sizes.len(),
            bytes: sizes.iter().sum(),
            partition_columns: snapshot.metadata().partition_columns().to_vec(),
            properties: snapshot.metadata().configuration().clone().into_iter().collect(),
        })
    }
}

fn scan(name: &str, table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)?.build()?)
}
