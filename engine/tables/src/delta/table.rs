//! One version of a Delta table: opening it, and what it tells of itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use deltalake::DeltaTable;
use deltalake::logstore::{StorageConfig, commit_uri_from_version, default_logstore};
use deltalake::table::state::DeltaTableState;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use object_store::prefix::PrefixStore;
use tarn_common::{Error, ErrorKind, Result, distinct_names, same_name};

use super::action::{LogEntry, LogFile};
use super::columns::{COMMENT, ColumnSpec, DEFAULT, GENERATED, LogColumn};
use super::definition::DeltaDefinition;
use super::errors::{failed, is_bad_json};
use super::guard::Guard;
use super::types::storable;
use crate::Location;
use crate::files::DELTA_LOG;
use crate::remote::store_error;

/// The note on columns whose defaults and comments are in the log, in a table that once had them in
/// the catalog.
const DECLARED_IN_LOG: &str = "tarn.declared";

/// One version of a Delta table.
#[derive(Debug, Clone)]
pub struct Delta {
    pub(super) table: DeltaTable,
    pub(super) location: Location,
    pub(super) definition: Arc<DeltaDefinition>,
    /// Set if `definition` is one that has not been committed. Such a table has no rows to read.
    pub(super) is_preview: bool,
    /// A later version, up to which no commit has changed the definition. An append starts after it.
    pub(super) skipped_to: Option<u64>,
    /// See [`Self::declared_as`].
    pub(super) catalog_columns: Arc<[ColumnSpec]>,
    /// The user that commits record.
    pub(super) user: Option<String>,
    pub(super) guard: Option<Arc<dyn Guard>>,
}

/// Facts about a version of a table.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct TableDetail {
    pub id: String,
    pub version: u64,
    pub files: usize,
    pub bytes: i64,
    pub partition_columns: Vec<String>,
    pub properties: BTreeMap<String, String>,
}

/// A delta-rs handle on the table in `folder`, with no version loaded.
pub fn table_at(folder: &Location) -> Result<DeltaTable> {
    let unusable = || Error::new(format!("cannot keep a Delta table at {folder}"));
    // Delta's reader decodes the path once more than its writer does.
    let is_escape = |three: &[u8]| match three {
        [b'%', a, b] => a.is_ascii_hexdigit() && b.is_ascii_hexdigit(),
        _ => false,
    };
    if folder.to_string().as_bytes().windows(3).any(is_escape) {
        return Err(
            unusable().with_help(["its path cannot have a % before two hexadecimal digits"])
        );
    }
    let url = folder.folder_url().ok_or_else(unusable)?;
    let (root, prefix) = folder.open()?;
    let inside = Arc::new(PrefixStore::new(Arc::clone(&root), prefix));
    Ok(DeltaTable::new(default_logstore(
        inside,
        root,
        &url,
        &StorageConfig::default(),
    )))
}

impl Delta {
    /// Whether `folder` holds a Delta table.
    pub async fn is_at(folder: &Location) -> Result<bool> {
        if let Location::Local(path) = folder {
            return Ok(path.join(DELTA_LOG).is_dir());
        }
        let (store, log) = folder.join(DELTA_LOG).open()?;
        Ok(store
            .list(Some(&log))
            .next()
            .await
            .transpose()
            .map_err(store_error)?
            .is_some())
    }

    pub(super) fn new(table: DeltaTable, folder: &Location, definition: DeltaDefinition) -> Self {
        Self {
            table,
            location: folder.clone(),
            definition: Arc::new(definition),
            is_preview: false,
            skipped_to: None,
            catalog_columns: Arc::default(),
            user: None,
            guard: None,
        }
    }

    /// The table in `folder`, at `version` or else its latest.
    pub async fn open(folder: &Location, version: Option<u64>) -> Result<Self> {
        if !Self::is_at(folder).await? {
            return Err(Error::of_kind(
                ErrorKind::Storage,
                format!("there is no Delta table at {folder}"),
            ));
        }
        let mut table = table_at(folder)?;
        let definition = load(&mut table, version).await?;
        Ok(Self::new(table, folder, definition))
    }

    /// The same table at a later version, or else its latest. Only the log in between is read.
    pub async fn advanced(mut self, version: Option<u64>) -> Result<Self> {
        self.definition = Arc::new(load(&mut self.table, version).await?);
        self.skipped_to = None;
        Ok(self)
    }

    /// Records `user` as the author of commits that are made through this value.
    pub fn by(self, user: &str) -> Self {
        Self {
            user: Some(user.into()),
            ..self
        }
    }

    /// Makes commits through this value ask `guard` first.
    pub fn guarded(self, guard: impl Guard + 'static) -> Self {
        Self {
            guard: Some(Arc::new(guard)),
            ..self
        }
    }

    /// Warehouse format 1 kept a table's defaults and column comments in the catalog. Those
    /// `columns` hold for every version up to the first that changes the table's columns.
    pub fn declared_as(self, columns: Vec<ColumnSpec>) -> Self {
        Self {
            catalog_columns: columns.into(),
            ..self
        }
    }

    pub(super) fn snapshot(&self) -> Result<&DeltaTableState> {
        self.table.snapshot().map_err(failed)
    }

    /// The table's folder.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The number of this version.
    pub fn version(&self) -> u64 {
        self.table.version().unwrap_or(0)
    }

    /// The last version whose commit has been read.
    pub(super) fn last_known_version(&self) -> u64 {
        self.skipped_to.unwrap_or(self.version())
    }

    /// The table's unique id, which differs even from that of an earlier table in the same folder.
    pub fn id(&self) -> String {
        self.definition.metadata.id.clone()
    }

    /// The columns, with the defaults and comments of [`Self::declared_as`] where those apply.
    pub(super) fn columns(&self) -> Result<Vec<LogColumn>> {
        let mut columns = self.definition.columns()?;
        if columns
            .iter()
            .any(|column| column.note(DECLARED_IN_LOG).is_some())
        {
            return Ok(columns);
        }
        for column in &mut columns {
            if let Some(spec) = self
                .catalog_columns
                .iter()
                .find(|spec| same_name(&spec.name, &column.name))
            {
                column.set_note(DEFAULT, spec.default.as_deref());
                if spec.comment.is_some() {
                    column.set_note(COMMENT, spec.comment.as_deref());
                }
            }
        }
        Ok(columns)
    }

    /// `columns`, marked so that those of [`Self::declared_as`] do not override them.
    pub(super) fn declared_in_log(&self, mut columns: Vec<LogColumn>) -> Vec<LogColumn> {
        if self
            .catalog_columns
            .iter()
            .any(|spec| spec.default.is_some() || spec.comment.is_some())
        {
            columns
                .iter_mut()
                .for_each(|column| column.set_note(DECLARED_IN_LOG, Some("true")));
        }
        columns
    }

    /// Its columns, as `CREATE TABLE` would declare them.
    pub fn declared(&self) -> Result<Vec<ColumnSpec>> {
        self.columns()?.iter().map(LogColumn::to_spec).collect()
    }

    /// The names of the columns that the table computes. A write gives NULL for them.
    pub fn generated_columns(&self) -> Result<Vec<String>> {
        let generated = self
            .definition
            .columns()?
            .into_iter()
            .filter(|column| column.note(GENERATED).is_some());
        Ok(generated.map(|column| column.name).collect())
    }

    /// Its columns, as a write must supply them.
    pub fn schema(&self) -> Result<SchemaRef> {
        let fields = self
            .definition
            .columns()?
            .iter()
            .map(LogColumn::input_field)
            .collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Schema::new(fields)))
    }

    /// The columns of a table that is made from `rows`: all nullable, of [`storable`] types.
    pub fn schema_for(rows: &LogicalPlan) -> Result<SchemaRef> {
        distinct_names(rows.schema().fields().iter().map(|field| field.name()))?;
        let fields = rows.schema().fields().iter().map(|field| {
            let data_type = storable(field.data_type())
                .map_err(|error| error.within(format_args!("column `{}`", field.name())))?;
            Ok(Field::new(field.name(), data_type, true))
        });
        Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
    }

    /// Whether its writers keep a change data feed.
    pub fn has_change_feed(&self) -> bool {
        self.definition
            .properties()
            .has_change_feed()
            .unwrap_or(false)
    }

    /// The data files of this version.
    pub(crate) fn files(&self) -> Result<Vec<LogFile>> {
        // Only these batches have the paths as the log spells them. They list the files in the same
        // order.
        let snapshot = self.snapshot()?;
        let batches = snapshot.add_actions_batches(false).map_err(failed)?;
        let paths = batches
            .iter()
            .flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten());
        let files = snapshot
            .log_data()
            .into_iter()
            .zip(paths)
            .map(|(file, path)| LogFile {
                path: path.into(),
                partition_values: Some(file.partition_values_map().into_iter().collect()),
                size: Some(file.size()),
                data_change: true,
                modification_time: Some(file.modification_time()),
                stats: file.stats(),
                deletion_vector: file.deletion_vector_descriptor(),
                ..LogFile::default()
            });
        Ok(files.collect())
    }

    /// Whether the log still has the commit of `version`.
    pub async fn has_commit(&self, version: u64) -> Result<bool> {
        Ok(self.entry(version).await?.is_some())
    }

    /// The paths of its data files.
    pub fn paths(&self) -> Result<Vec<String>> {
        Ok(self
            .snapshot()?
            .log_data()
            .iter()
            .map(|file| file.path().into_owned())
            .collect())
    }

    /// The latest value that a commit gave the counter called `name`.
    pub async fn counter(&self, name: &str) -> Result<Option<i64>> {
        self.snapshot()?
            .transaction_version(&*self.table.log_store(), name)
            .await
            .map_err(failed)
    }

    /// Facts about this version.
    pub fn detail(&self) -> Result<TableDetail> {
        let sizes: Vec<i64> = self
            .snapshot()?
            .log_data()
            .iter()
            .map(|file| file.size())
            .collect();
        Ok(TableDetail {
            id: self.id(),
            version: self.version(),
            files: sizes.len(),
            bytes: sizes.iter().sum(),
            partition_columns: self.definition.metadata.partition_columns.clone(),
            properties: self.definition.properties().0.clone(),
        })
    }

    /// The commit of `version` and its time in milliseconds, unless it has left the log.
    pub(super) async fn entry(&self, version: u64) -> Result<Option<(LogEntry, i64)>> {
        let file = match self
            .table
            .object_store()
            .get(&commit_uri_from_version(Some(version)))
            .await
        {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            file => file.map_err(store_error)?,
        };
        let written = file.meta.last_modified.timestamp_millis();
        let entry = LogEntry::parse(version, &file.bytes().await.map_err(store_error)?)?;
        let time = ["inCommitTimestamp", "timestamp"]
            .into_iter()
            .find_map(|key| entry.info(key)?.as_i64());
        Ok(Some((entry, time.unwrap_or(written))))
    }

    /// Whether this is still the latest version. It costs one or two look-ups of a file.
    pub async fn is_latest(&self) -> bool {
        let store = self.table.object_store();
        let head = async |version| store.head(&commit_uri_from_version(Some(version))).await;
        matches!(
            head(self.version() + 1).await,
            Err(object_store::Error::NotFound { .. })
        ) && head(self.version()).await.is_ok()
    }
}

/// Brings `table` to `version`, or else to its latest, if Tarn can read that.
async fn load(table: &mut DeltaTable, version: Option<u64>) -> Result<DeltaDefinition> {
    if let Err(error) = table.update_incremental(version).await {
        // The kernel has no type for this error, and its message is a page of its own structures.
        if error.to_string().contains("found gap") {
            return Err(Error::of_kind(
                ErrorKind::Storage,
                "a commit is missing from the middle of the table's log",
            ));
        }
        // The kernel does not say which file it could not parse.
        let damage = if is_bad_json(&error) {
            damaged_commit(table).await
        } else {
            None
        };
        return Err(damage.unwrap_or_else(|| failed(error)));
    }
    let definition = DeltaDefinition::of(table.snapshot().map_err(failed)?)?;
    definition.protocol.check_readable().map(|()| definition)
}

/// The error of a commit in the log of `table` that cannot be parsed, if there is one.
async fn damaged_commit(table: &DeltaTable) -> Option<Error> {
    let store = table.object_store();
    let mut files = store.list(Some(&DELTA_LOG.into()));
    while let Some(file) = files.try_next().await.ok()? {
        if let Some(version) = file
            .location
            .filename()
            .and_then(|name| name.strip_suffix(".json")?.parse().ok())
            && let Err(error) = LogEntry::parse(
                version,
                &store.get(&file.location).await.ok()?.bytes().await.ok()?,
            )
        {
            return Some(error);
        }
    }
    None
}
