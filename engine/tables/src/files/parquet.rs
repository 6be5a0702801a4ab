//! Parquet files as one table, with their columns matched by name.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result as DfResult, Statistics};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::{Error, Result, same_name, type_name};

use super::parquet_footer::CorrectedFooters;
use super::parquet_intervals::as_scanned;
use super::{DataFile, Listing};
use crate::Location;

/// A table whose rows are those of some Parquet files, or of byte ranges of them.
#[derive(Debug, Clone)]
pub struct ParquetTable {
    pub(super) location: Location,
    store: ObjectStoreUrl,
    format: Arc<ParquetFormat>,
    pub(super) schema: TableSchema,
    pub(super) files: Vec<PartitionedFile>,
    rows: Precision<usize>,
}

impl ParquetTable {
    /// A table of `files`, which are in the store of `location` and whose schema is already known.
    pub fn of(
        state: &SessionState,
        location: &Location,
        schema: TableSchema,
        files: Vec<PartitionedFile>,
    ) -> Result<Self> {
        let store = location.register(state.runtime_env())?;
        let format = Arc::new(format(state));
        Ok(Self {
            location: location.clone(),
            store,
            format,
            schema,
            files,
            rows: Precision::Absent,
        })
    }

    /// Reads the footer of every listed file, and merges their columns into one schema.
    pub async fn open(state: &SessionState, location: &Location, listing: Listing) -> Result<Self> {
        let store = location.register(state.runtime_env())?;
        let format = format(state);
        let footers = listing
            .files
            .iter()
            .map(|file| footer(state, &store, &format, file))
            .collect::<Vec<_>>();
        let footers: Vec<_> = stream::iter(footers).buffered(32).try_collect().await?;

        let mut fields: Vec<Field> = Vec::new();
        for ((_, schema, _), file) in footers.iter().zip(&listing.files) {
            for field in schema.fields() {
                as_scanned(field)
                    .and_then(|field| merge(&mut fields, &field, schema))
                    .map_err(|error| error.within(file.path.display()))?;
            }
        }
        fields.retain(|field| !listing.is_partition_column(field.name()));
        let schema = TableSchema::builder(Arc::new(Schema::new(fields)))
            .with_table_partition_cols(listing.partition_columns)
            .build();
        let rows = footers
            .iter()
            .fold(Precision::Exact(0), |sum, (_, _, rows)| sum.add(rows));
        Ok(Self {
            rows,
            ..Self::of(
                state,
                location,
                schema,
                footers.into_iter().map(|(file, ..)| file).collect(),
            )?
        })
    }
}

fn format(state: &SessionState) -> ParquetFormat {
    ParquetFormat::new().with_options(state.default_table_options().parquet)
}

/// A file, its columns and its number of rows. Its statistics are left behind: DataFusion would
/// take a column with equal minimum and maximum for a constant, and never read its NaNs.
async fn footer(
    state: &SessionState,
    store: &ObjectStoreUrl,
    format: &ParquetFormat,
    file: &DataFile,
) -> Result<(PartitionedFile, SchemaRef, Precision<usize>)> {
    let read = async {
        let store = state.runtime_env().object_store(store)?;
        let object = match &file.object {
            Some(object) => object.meta.clone(),
            None => local_object(&*store, &file.path).await?,
        };
        check_footer_length(&*store, &object).await?;
        let schema = format
            .infer_schema(state, &store, std::slice::from_ref(&object))
            .await?;
        let rows = format
            .infer_stats(state, &store, Arc::new(Schema::empty()), &object)
            .await?
            .num_rows;
        DfResult::<_>::Ok((
            PartitionedFile::new_from_meta(object)
                .with_partition_values(file.partition_values.clone()),
            schema,
            rows,
        ))
    };
    read.await.map_err(|error| {
        Error::from(error).within(format_args!(
            "cannot read {} as Parquet",
            file.path.display()
        ))
    })
}

/// Describes a file on this machine. Its footer is cached until its size or its time changes, and
/// programs such as `cp -p` keep the time of modification. So the time of the last change to its
/// inode takes the place of the nanoseconds.
async fn local_object(store: &dyn ObjectStore, path: &std::path::Path) -> DfResult<ObjectMeta> {
    let mut object = store.head(&Path::from_absolute_path(path)?).await?;
    #[cfg(unix)]
    {
        let changed = std::os::unix::fs::MetadataExt::ctime_nsec(&path.metadata()?);
        let marked = chrono::Timelike::with_nanosecond(&object.last_modified, changed as u32);
        object.last_modified = marked.unwrap_or(object.last_modified);
    }
    Ok(object)
}

/// Refuses a file whose footer claims to be longer than the file, at which the reader panics.
async fn check_footer_length(store: &dyn ObjectStore, object: &ObjectMeta) -> DfResult<()> {
    // The file ends in the footer's length and four magic bytes.
    let Some(end) = object.size.checked_sub(8) else {
        return Ok(());
    };
    let tail = store.get_range(&object.location, end..object.size).await?;
    match tail.split_first_chunk() {
        Some((length, b"PAR1")) if u64::from(u32::from_le_bytes(*length)) > end => {
            Err(Error::new("the file is shorter than its footer says").into())
        }
        _ => Ok(()),
    }
}

/// Adds a file's column to those of the files before it.
fn merge(fields: &mut Vec<Field>, field: &Field, file_schema: &Schema) -> Result<()> {
    // Widen narrow dictionary keys. Pandas sizes them for one file's values, so they would overflow
    // when files are combined.
    let field = &match field.data_type() {
        DataType::Dictionary(key, values) if key.primitive_width() < Some(4) => field
            .clone()
            .with_data_type(DataType::Dictionary(DataType::Int32.into(), values.clone())),
        _ => field.clone(),
    };

    // A new name adds a column, unless it is only another spelling of a known one.
    let Some(known) = fields.iter_mut().find(|known| known.name() == field.name()) else {
        if let Some(other) = fields.iter().find(|known| {
            same_name(known.name(), field.name()) && file_schema.index_of(known.name()).is_err()
        }) {
            return Err(Error::new(format!(
                "its column `{}` is spelled `{}` in another file",
                field.name(),
                other.name()
            )));
        }
        fields.push(field.clone());
        return Ok(());
    };

    // A known column takes the common type of the two, if they are of the same family.
    let a = known.data_type();
    let b = field.data_type();
    let alike = a.is_null()
        || b.is_null()
        || type_name(a) == type_name(b)
        || (a.is_integer() && b.is_integer())
        || (a.is_floating() && b.is_floating());
    let common = if a == b {
        Some(a.clone())
    } else {
        comparison_coercion(a, b).filter(|_| alike)
    };
    known.set_data_type(common.ok_or_else(|| {
        Error::new(format!(
            "its column `{}` is {}, but {} in another file",
            field.name(),
            type_name(b),
            type_name(a)
        ))
    })?);
    Ok(())
}

#[async_trait]
impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.schema.table_schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let runtime = state.runtime_env();
        let readers = CachedParquetFileReaderFactory::new(
            runtime.object_store(&self.store)?,
            runtime.cache_manager.get_file_metadata_cache(),
        );
        let mut source = ParquetSource::new(self.schema.clone())
            .with_table_parquet_options(self.format.options().clone())
            .with_parquet_file_reader_factory(Arc::new(CorrectedFooters(Arc::new(readers))));
        if let Some(bytes) = self.format.metadata_size_hint() {
            source = source.with_metadata_size_hint(bytes);
        }
        let groups =
            FileGroup::new(self.files.clone()).split_files(state.config().target_partitions());
        let config = FileScanConfigBuilder::new(self.store.clone(), Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(Statistics::new_unknown(&self.schema()).with_num_rows(self.rows))
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
