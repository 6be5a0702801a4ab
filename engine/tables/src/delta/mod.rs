//! Delta tables.

mod types;

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::object_store::prefix::PrefixStore;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use datafusion::parquet::schema::types::ColumnPath;
use datafusion::physical_planner::ExtensionPlanner;
use deltalake::delta_datafusion::planner::DeltaExtensionPlanner;
use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::kernel::transaction::CommitProperties;
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use deltalake::operations::write::{SchemaMode, WriteBuilder};
use deltalake::protocol::SaveMode;
use deltalake::{DeltaTable, DeltaTableError, StructType, TableProperty};
use futures::TryStreamExt;
use tarn_udtf::convert::{check_fits, exactly_expr};
use tarn_udtf::{Error, ErrorKind, Result, distinct_names};

pub use self::types::storable;
use crate::floats::NanSafe;
use crate::store::SyncedStore;

/// How often a commit is tried again after another writer took its version.
const RETRIES: usize = 1000;

/// The planner for the operators that Delta's writes use. A session that writes must have it.
pub fn delta_planner() -> Arc<dyn ExtensionPlanner + Send + Sync> {
    DeltaExtensionPlanner::new()
}

/// One version of a Delta table, or a place for a new one.
#[derive(Debug, Clone)]
pub struct Delta(DeltaTable);

/// What a write does with the rows that are there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write {
    /// Keeps them.
    Append,
    /// Removes them.
    Overwrite,
    /// Removes them, and takes the columns of the new rows.
    Redefine,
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
    pub properties: Vec<(String, String)>,
}

fn failed(error: DeltaTableError) -> Error {
    let kind = match &error {
        // An error of the rows' own plan comes back only as text.
        DeltaTableError::Generic(text) if let Some(own) = text.strip_prefix("External error: ") => {
            return Error::new(own);
        }
        DeltaTableError::VersionAlreadyExists(_) => ErrorKind::Conflict,
        DeltaTableError::Transaction {
            source: deltalake::kernel::transaction::TransactionError::CommitConflict(_),
        } => ErrorKind::Conflict,
        DeltaTableError::ObjectStore { .. } | DeltaTableError::Io { .. } => ErrorKind::Storage,
        _ => ErrorKind::Invalid,
    };
    Error::from_source(&error, kind)
}

impl Delta {
    /// Whether `folder` holds a Delta table.
    pub fn is_at(folder: &Path) -> bool {
        folder.join("_delta_log").is_dir()
    }

    /// A place for a new table, which its first write creates.
    pub fn new_at(folder: &Path) -> Result<Self> {
        Ok(Self(DeltaTable::new(log_store(folder)?)))
    }

    /// The table in `folder`, at `version` or else its latest.
    pub async fn open(folder: &Path, version: Option<u64>) -> Result<Self> {
        if !Self::is_at(folder) {
            return Err(Error::of_kind(ErrorKind::Storage, format!("there is no Delta table at {}", folder.display())));
        }
        let Self(mut table) = Self::new_at(folder)?;
        match version {
            Some(version) => table.load_version(version).await,
            None => table.load().await,
        }
        .map_err(failed)?;
        Ok(Self(table))
    }

    /// Creates the table, with no rows. The types must be [`storable`].
    pub async fn create(self, schema: &Schema) -> Result<Self> {
        let columns: StructType = schema.try_into_kernel()?;
        let builder = self.0.create().with_columns(columns.fields().cloned());
        builder
            .with_configuration_property(TableProperty::EnableChangeDataFeed, Some("true"))
            .await
            .map(Self)
            .map_err(failed)
    }

    /// Its version, if it has been created.
    pub fn version(&self) -> Option<u64> {
        self.0.version()
    }

    /// Its columns, as a write must supply them.
    pub fn schema(&self) -> Result<SchemaRef> {
        let stored = self.0.snapshot().map_err(failed)?.snapshot().arrow_schema();
        let fields = stored
            .fields()
            .iter()
            .map(|field| Ok(Field::new(field.name(), storable(field.data_type())?, field.is_nullable())));
        Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
    }

    /// This version, to read.
    pub async fn provider(&self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(NanSafe(self.0.table_provider().await?)))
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

    /// Commits `rows`, matched to the columns by position, as the next version. Returns that
    /// version and the number of rows. A value that its column cannot hold fails the write.
    pub async fn write(self, state: &Arc<SessionState>, rows: LogicalPlan, mode: Write) -> Result<(Self, u64)> {
        let schema =
            if self.version().is_none() || mode == Write::Redefine { Self::schema_for(&rows)? } else { self.schema()? };
        rows.schema()
            .fields()
            .iter()
            .zip(schema.fields())
            .try_for_each(|(given, column)| check_fits(given.data_type(), column))?;
        let columns = rows.schema().columns().into_iter().zip(schema.fields());
        let columns: Vec<Expr> =
            columns.map(|(column, field)| exactly_expr(Expr::Column(column), field).alias(field.name())).collect();
        let snapshot = self.0.snapshot().ok().map(|state| state.snapshot().clone());
        let mut builder = WriteBuilder::new(self.0.log_store(), snapshot)
            .with_input_plan(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
            .with_session_state(Arc::clone(state) as _)
            .with_save_mode(if mode == Write::Append { SaveMode::Append } else { SaveMode::Overwrite })
            .with_configuration([(TableProperty::EnableChangeDataFeed.as_ref(), Some("true"))])
            .with_writer_properties(writer_properties(&schema))
            .with_commit_properties(CommitProperties::default().with_max_retries(RETRIES));
        if mode == Write::Redefine {
            builder = builder.with_schema_mode(SchemaMode::Overwrite);
        }
        let table = builder.await.map_err(failed)?;
        // The rows are committed by now, so trouble with their count must not fail the statement.
        let commit = table.history(Some(1)).try_next().await.ok().flatten();
        let count = commit.and_then(|commit| commit.info.get("operationMetrics")?.get("num_added_rows")?.as_u64());
        Ok((Self(table), count.unwrap_or(0)))
    }

    /// Facts about this version.
    pub fn detail(&self) -> Result<Detail> {
        let snapshot = self.0.snapshot().map_err(failed)?;
        let sizes: Vec<i64> = snapshot.log_data().iter().map(|file| file.size()).collect();
        let mut properties: Vec<_> = snapshot.metadata().configuration().clone().into_iter().collect();
        properties.sort();
        Ok(Detail {
            id: snapshot.metadata().id().into(),
            version: snapshot.version(),
            files: sizes.len(),
            bytes: sizes.iter().sum(),
            partition_columns: snapshot.metadata().partition_columns().to_vec(),
            properties,
        })
    }
}

fn log_store(folder: &Path) -> Result<LogStoreRef> {
    let unusable = || Error::new(format!("cannot keep a Delta table at {}", folder.display()));
    // Delta's reader decodes the path once more than its writer does.
    if folder
        .as_os_str()
        .as_encoded_bytes()
        .windows(3)
        .any(|three| matches!(three, [b'%', a, b] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit()))
    {
        return Err(unusable().with_help(["its path cannot have a % before two hexadecimal digits"]));
    }
    let url = url::Url::from_directory_path(folder).map_err(|()| unusable())?;
    let prefix = datafusion::object_store::path::Path::from_url_path(url.path()).map_err(|_| unusable())?;
    let root = Arc::new(SyncedStore::default());
    Ok(default_logstore(Arc::new(PrefixStore::new(Arc::clone(&root), prefix)), root, &url, &StorageConfig::default()))
}

/// Floats get no statistics, which would hide their NaNs from any reader that trusts them.
fn writer_properties(schema: &Schema) -> WriterProperties {
    fn visit(builder: WriterPropertiesBuilder, path: Vec<String>, data_type: &DataType) -> WriterPropertiesBuilder {
        match data_type {
            DataType::Struct(fields) => fields.iter().fold(builder, |builder, field| {
                visit(builder, [&path[..], &[field.name().clone()]].concat(), field.data_type())
            }),
            float if float.is_floating() => {
                builder.set_column_statistics_enabled(ColumnPath::new(path), EnabledStatistics::None)
            }
            _ => builder,
        }
    }
    visit(
        WriterProperties::builder().set_compression(Compression::SNAPPY),
        Vec::new(),
        &DataType::Struct(schema.fields().clone()),
    )
    .build()
}
