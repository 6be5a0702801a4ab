//! Writing data files, which mean nothing until a commit names them.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimestampMicrosecondType};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use datafusion::parquet::schema::types::ColumnPath;
use datafusion::physical_plan::execute_stream_partitioned;
use delta_kernel::table_properties::DataSkippingNumIndexedCols;
use deltalake::kernel::Add;
use deltalake::operations::write::writer::{DeltaWriter, WriterConfig};
use deltalake::table::config::TablePropertiesExt;
use futures::TryStreamExt;
use object_store::ObjectStore;
use tarn_udtf::convert::{check_fits, into_column};
use tarn_udtf::{Error, Result};

use super::deferred::Deferred;
use super::{Delta, failed, storable};

/// The size at which a data file is closed.
const FILE_BYTES: u64 = 100 << 20;

/// How the files of a table are written.
#[derive(Clone)]
pub struct Layout {
    pub store: Arc<dyn ObjectStore>,
    /// The columns as rows are given, and as they are stored. Only nested NOT NULLs and names differ.
    pub given: SchemaRef,
    stored: SchemaRef,
    partition_columns: Vec<String>,
    file_bytes: u64,
}

/// Keeps rows of about one age together, so that replacing recent ones rewrites little.
#[derive(Debug, Clone, Copy)]
pub struct Ages {
    /// A timestamp column without NULLs.
    pub column: usize,
    /// The latest of its values.
    pub newest: i64,
    /// The time between them.
    pub step: i64,
}

/// Files that are being written.
pub struct Stager {
    layout: Layout,
    store: Deferred,
    ages: Option<Ages>,
    writers: BTreeMap<u32, DeltaWriter>,
    pub rows: u64,
}

impl Delta {
    pub(super) fn layout(&self) -> Result<Layout> {
        let snapshot = self.snapshot()?;
        let layout = Layout::new(self, self.stored_schema()?, snapshot.metadata().partition_columns().to_vec())?;
        Ok(Layout { file_bytes: snapshot.table_config().target_file_size().get(), ..layout })
    }

    /// The feature of this table, if any, whose rules the files of a [`Stager`] would break. Those
    /// about values do not matter where only old rows are written.
    pub(super) fn unusual_feature(&self, writes_values: bool) -> Result<Option<&'static str>> {
        let (snapshot, schema) = (self.snapshot()?, self.stored_schema()?);
        let settings = snapshot.metadata().configuration();
        let has = |key: &str| schema.flattened_fields().iter().any(|field| field.metadata().contains_key(key));
        let features = [
            ("columnMapping", settings.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none")),
            ("checkConstraints", writes_values && settings.keys().any(|key| key.starts_with("delta.constraints."))),
            ("generatedColumns", writes_values && has("delta.generationExpression")),
            ("invariants", writes_values && has("delta.invariants")),
        ];
        Ok(features.into_iter().find(|(_, is_used)| *is_used).map(|(name, _)| name))
    }

    /// Refuses a table that `statement` cannot write to by its rules.
    pub(super) fn check_rewritable(&self, statement: &str, writes_values: bool) -> Result<()> {
        deltalake::kernel::transaction::PROTOCOL.can_write_to(self.snapshot()?).map_err(failed)?;
        self.unusual_feature(writes_values)?.map_or(Ok(()), |feature| {
            Err(Error::new(format!(
                "the table uses the Delta feature {feature}, which Tarn's {statement} cannot honour"
            )))
        })
    }
}

impl Layout {
    pub fn new(table: &Delta, stored: Schema, partition_columns: Vec<String>) -> Result<Self> {
        let given = stored
            .fields()
            .iter()
            .map(|field| Ok(Field::new(field.name(), storable(field.data_type())?, field.is_nullable())));
        let given = Arc::new(Schema::new(given.collect::<Result<Vec<_>>>()?));
        Ok(Self {
            store: table.table.object_store(),
            given,
            stored: Arc::new(stored),
            partition_columns,
            file_bytes: FILE_BYTES,
        })
    }

    /// The layout of files in a subfolder that have one more column.
    pub fn extended(&self, folder: &str, column: &Field) -> Self {
        let extend =
            |schema: &Schema| Arc::new(Schema::new([&schema.fields()[..], &[Arc::new(column.clone())]].concat()));
        let store = Arc::new(object_store::prefix::PrefixStore::new(Arc::clone(&self.store), folder));
        Self { store, given: extend(&self.given), stored: extend(&self.stored), ..self.clone() }
    }

    /// `columns` in the table's types. A value that its column cannot hold is an error.
    pub fn convert(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        columns.iter().zip(self.given.fields()).map(|(column, field)| into_column(column, field)).collect()
    }

    pub fn stager(&self, ages: Option<Ages>) -> Stager {
        Stager {
            layout: self.clone(),
            store: Deferred::new(Arc::clone(&self.store)),
            ages,
            writers: BTreeMap::new(),
            rows: 0,
        }
    }

    /// Writes `rows`, matched to the columns by position. Returns the files and the number of rows.
    pub async fn stage(&self, state: &SessionState, rows: &LogicalPlan, ages: Option<Ages>) -> Result<(Vec<Add>, u64)> {
        let columns = rows.schema().fields().iter().zip(self.given.fields());
        columns.into_iter().try_for_each(|(given, column)| check_fits(given.data_type(), column))?;
        let streams = execute_stream_partitioned(state.create_physical_plan(rows).await?, state.task_ctx())?;
        let tasks = streams.into_iter().map(|mut batches| {
            let mut stager = self.stager(ages);
            let task = SpawnedTask::spawn(async move {
                while let Some(batch) = batches.try_next().await? {
                    stager.write(batch.columns()).await?;
                }
                Ok::<_, Error>(stager)
            });
            async { task.await? }
        });
        // No file is finished while a row may still fail: it could land after its folder has been removed.
        let stagers = futures::future::try_join_all(tasks.collect::<Vec<_>>()).await?;
        let rows = stagers.iter().map(|stager| stager.rows).sum();
        let closing = stagers.into_iter().map(|stager| SpawnedTask::spawn(stager.close()));
        let mut files = Vec::new();
        for closed in futures::future::join_all(closing.collect::<Vec<_>>()).await {
            files.extend(closed??);
        }
        Ok((files, rows))
    }

    fn writer(&self, store: &Deferred) -> DeltaWriter {
        let properties = Some(writer_properties(&self.stored));
        let indexed = DataSkippingNumIndexedCols::NumColumns(32);
        let (schema, partitions) = (Arc::clone(&self.stored), self.partition_columns.clone());
        let config =
            WriterConfig::new(schema, partitions, properties, NonZero::new(self.file_bytes), None, indexed, None);
        DeltaWriter::new(Arc::new(store.clone()), config)
    }
}

impl Stager {
    pub async fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let layout = &self.layout;
        let columns = layout.convert(columns)?.into_iter().zip(layout.stored.fields()).map(|(column, field)| {
            let is_empty_text =
                || column.as_string_opt::<i32>().is_some_and(|texts| texts.iter().any(|text| text == Some("")));
            if layout.partition_columns.contains(field.name()) && is_empty_text() {
                return Err(Error::new(format!(
                    "the partition column `{}` cannot hold '', which Delta reads as NULL",
                    field.name()
                )));
            }
            Ok(if column.data_type() == field.data_type() { column } else { cast(&column, field.data_type())? })
        });
        let batch = RecordBatch::try_new(Arc::clone(&layout.stored), columns.collect::<Result<_>>()?)?;
        self.rows += batch.num_rows() as u64;
        let parts = match self.ages {
            Some(ages) => ages.split(&batch)?,
            None => vec![(0, batch)],
        };
        for (class, part) in parts.into_iter().filter(|(_, part)| part.num_rows() > 0) {
            self.writers
                .entry(class)
                .or_insert_with(|| layout.writer(&self.store))
                .write(&part)
                .await
                .map_err(failed)?;
        }
        self.store.check()
    }

    pub async fn close(self) -> Result<Vec<Add>> {
        let mut files = Vec::new();
        for writer in self.writers.into_values() {
            files.extend(writer.close().await.map_err(failed)?);
        }
        self.store.check().map(|()| files)
    }
}

impl Ages {
    /// Each class of age is four times as long as the one before.
    fn split(self, batch: &RecordBatch) -> Result<Vec<(u32, RecordBatch)>> {
        let mut classes = vec![Vec::new(); 32];
        for (time, row) in batch.column(self.column).as_primitive::<TimestampMicrosecondType>().values().iter().zip(0..)
        {
            classes[(self.newest.saturating_sub(*time) / self.step).max(1).ilog2() as usize / 2].push(row);
        }
        let parts = (0..).zip(classes).filter(|(_, rows)| !rows.is_empty());
        parts.map(|(class, rows)| Ok((class, take_record_batch(batch, &UInt32Array::from(rows))?))).collect()
    }
}

/// Floats get no statistics, which would hide their NaNs from any reader that trusts them. Nor do
/// long decimals, whose statistics Delta rounds to floats.
pub fn writer_properties(schema: &Schema) -> WriterProperties {
    fn visit(builder: WriterPropertiesBuilder, path: Vec<String>, data_type: &DataType) -> WriterPropertiesBuilder {
        match data_type {
            DataType::Struct(fields) => fields.iter().fold(builder, |builder, field| {
                visit(builder, [&path[..], &[field.name().clone()]].concat(), field.data_type())
            }),
            DataType::Float32 | DataType::Float64 | DataType::Decimal128(16.., _) => builder
                .set_column_statistics_enabled(ColumnPath::new(path.clone()), EnabledStatistics::None)
                .set_column_dictionary_enabled(ColumnPath::new(path), false),
            _ => builder,
        }
    }
    let builder = WriterProperties::builder().set_compression(Compression::SNAPPY);
    visit(builder, Vec::new(), &DataType::Struct(schema.fields().clone())).build()
}
