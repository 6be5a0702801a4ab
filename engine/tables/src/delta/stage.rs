//! Writing data files, which mean nothing until a commit names them.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimestampMicrosecondType};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder,
};
use datafusion::parquet::schema::types::ColumnPath;
use datafusion::physical_plan::{execute_stream, execute_stream_partitioned};
use delta_kernel::table_properties::DataSkippingNumIndexedCols;
use deltalake::kernel::Add;
use deltalake::operations::write::writer::{DeltaWriter, WriterConfig};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use object_store::ObjectStore;
use tarn_common::convert::{check_fits, into_column};
use tarn_common::limits::memory_limit;
use tarn_common::{Error, Result, column_index};

use super::Delta;
use super::action::LogFile;
use super::columns::Naming;
use super::deferred::Deferred;
use super::errors::failed;
use super::nested::{Matching, reshaped, reshaped_columns};
use super::rules::Rules;
use crate::partitioner::Partitioner;

/// The most partitions whose files one task writes at once.
const OPEN_PARTITIONS: usize = 4;

/// How the files of a table are written.
#[derive(Clone)]
pub struct WriteLayout {
    store: Arc<dyn ObjectStore>,
    /// The columns as rows are given, and as they are stored. Only NOT NULLs and names differ.
    pub given: SchemaRef,
    stored: SchemaRef,
    /// The stored names of the partition columns.
    partition_columns: Vec<String>,
    file_bytes: u64,
}

/// Keeps rows of about one age together, so that replacing recent ones rewrites little.
#[derive(Debug, Clone, Copy)]
pub struct Ages {
    /// The index of a timestamp column without NULLs.
    pub column: usize,
    /// The latest of its values.
    pub newest: i64,
    /// The time between them.
    pub step: i64,
}

/// Writes batches into new data files.
pub struct Stager {
    layout: WriteLayout,
    store: Deferred,
    ages: Option<Ages>,
    /// The most bytes that a writer holds before it ends a row group.
    row_group_bytes: usize,
    /// One writer for each class of age.
    writers: BTreeMap<u32, DeltaWriter>,
    /// For a partitioned table, which has no classes of age, the rows that wait for the end.
    partitioner: Option<Partitioner>,
    pub rows: u64,
}

/// Turns a batch into the columns of a table.
pub type Prepare = Arc<dyn Fn(&WriteLayout, &RecordBatch) -> Result<Vec<ArrayRef>> + Send + Sync>;

/// Executes `plan` as a single stream.
pub async fn run(state: &SessionState, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    Ok(execute_stream(
        state.create_physical_plan(plan).await?,
        state.task_ctx(),
    )?)
}

/// How to write the files of `delta`. Fails for a table that Tarn cannot write to.
pub(super) fn layout_of(delta: &Delta) -> Result<WriteLayout> {
    delta.definition.protocol.check_writable()?;
    let properties = delta.definition.properties();
    let naming = if delta.definition.maps_columns() {
        Naming::Physical
    } else {
        Naming::Logical
    };
    let columns = delta.definition.columns()?;
    let stored = Schema::new(
        columns
            .iter()
            .map(|column| column.stored_field(naming))
            .collect::<Result<Vec<_>>>()?,
    );
    let given = delta.schema()?;
    let partitions = delta.definition.metadata.partition_columns.iter();
    let partitions = partitions.map(|name| match stored.field(column_index(&given, name)?) {
        // delta-rs would write its values escaped, and then read the escapes as the bytes.
        field if field.data_type().is_binary() => Err(Error::new(format!(
            "Tarn cannot write to a table that is partitioned by `{name}`, a BINARY"
        ))),
        field => Ok(field.name().clone()),
    });
    Ok(WriteLayout {
        store: delta.table.object_store(),
        partition_columns: partitions.collect::<Result<_>>()?,
        given,
        stored: Arc::new(stored),
        file_bytes: properties.target_file_size(),
    })
}

/// Writes new `rows` into files for `delta`. They are matched to its columns by position and
/// checked against its rules. Returns the files and the number of rows.
pub(super) async fn stage_new(
    delta: &Delta,
    state: &SessionState,
    rows: &LogicalPlan,
    ages: Option<Ages>,
) -> Result<(Vec<LogFile>, u64)> {
    let layout = layout_of(delta)?;
    let rules = Rules::compile(state, &delta.definition)?;
    let mut columns = rows.schema().fields().iter().zip(layout.given.fields());
    columns.try_for_each(|(given, column)| check_fits(given.data_type(), column))?;
    let prepare: Prepare =
        Arc::new(move |layout, batch| rules.apply(&layout.convert(batch.columns())?));
    layout.stage(state, rows, ages, prepare).await
}

/// Writes `rows` that the table holds already into new files for `delta`, without checking its
/// rules. The rows may have other column names, narrower types or more columns.
pub(super) async fn stage_existing(
    delta: &Delta,
    state: &SessionState,
    rows: &LogicalPlan,
    ages: Option<Ages>,
) -> Result<Vec<LogFile>> {
    let prepare: Prepare = Arc::new(|layout, batch| {
        reshaped_columns(
            batch.columns(),
            batch.schema_ref().fields(),
            layout.given.fields(),
            Matching::PlacesIfAsMany,
        )
    });
    Ok(layout_of(delta)?.stage(state, rows, ages, prepare).await?.0)
}

impl WriteLayout {
    /// The layout of files in a subfolder that have one more column.
    pub fn extended(&self, folder: &str, column: &Field) -> Self {
        let extend = |schema: &Schema| {
            Arc::new(Schema::new(
                [&schema.fields()[..], &[Arc::new(column.clone())]].concat(),
            ))
        };
        let store = Arc::new(object_store::prefix::PrefixStore::new(
            Arc::clone(&self.store),
            folder,
        ));
        Self {
            store,
            given: extend(&self.given),
            stored: extend(&self.stored),
            ..self.clone()
        }
    }

    /// `columns` in the table's types. A value that its column cannot hold is an error.
    pub fn convert(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        columns
            .iter()
            .zip(self.given.fields())
            .map(|(column, field)| into_column(column, field))
            .collect()
    }

    pub fn stager(&self, context: &TaskContext, ages: Option<Ages>) -> Stager {
        let names = self.stored.fields().iter().map(|field| field.name());
        let keys = names
            .enumerate()
            .filter(|(_, name)| self.partition_columns.contains(name));
        let keys: Vec<usize> = keys.map(|(index, _)| index).collect();
        let threads = context.session_config().target_partitions();
        Stager {
            row_group_bytes: (memory_limit(context) / 8 / threads).clamp(4 << 20, 128 << 20),
            partitioner: (!keys.is_empty()).then(|| Partitioner::new(keys, context)),
            layout: self.clone(),
            store: Deferred::new(Arc::clone(&self.store)),
            ages,
            writers: BTreeMap::new(),
            rows: 0,
        }
    }

    /// Writes `rows` into new files. Returns the files and the number of rows.
    async fn stage(
        &self,
        state: &SessionState,
        rows: &LogicalPlan,
        ages: Option<Ages>,
        prepare: Prepare,
    ) -> Result<(Vec<LogFile>, u64)> {
        let stagers = self
            .write_all(state, rows, Vec::new(), ages, prepare)
            .await?;
        let rows = stagers.iter().map(|stager| stager.rows).sum();
        Ok((close_all(stagers).await?, rows))
    }

    /// Writes each partition of `rows` in its own task, to one of `stagers` or else to a new one.
    /// Returns them all. No file is finished while a row may still fail: it could land after its
    /// folder has been removed.
    pub async fn write_all(
        &self,
        state: &SessionState,
        rows: &LogicalPlan,
        mut stagers: Vec<Stager>,
        ages: Option<Ages>,
        prepare: Prepare,
    ) -> Result<Vec<Stager>> {
        let streams =
            execute_stream_partitioned(state.create_physical_plan(rows).await?, state.task_ctx())?;
        let tasks = streams.into_iter().map(|mut batches| {
            let mut stager = stagers
                .pop()
                .unwrap_or_else(|| self.stager(&state.task_ctx(), ages));
            let prepare = Arc::clone(&prepare);
            let task = SpawnedTask::spawn(async move {
                while let Some(batch) = batches.try_next().await? {
                    let columns = prepare(&stager.layout, &batch)?;
                    stager.write(&columns).await?;
                }
                Ok::<_, Error>(stager)
            });
            async { task.await? }
        });
        let tasks: Vec<_> = tasks.collect();
        stagers.extend(futures::future::try_join_all(tasks).await?);
        Ok(stagers)
    }

    fn writer(&self, store: &Deferred, row_group_bytes: usize) -> DeltaWriter {
        let properties = Some(writer_properties(&self.stored, row_group_bytes));
        let indexed = DataSkippingNumIndexedCols::NumColumns(32);
        let schema = Arc::clone(&self.stored);
        let partitions = self.partition_columns.clone();
        let config = WriterConfig::new(
            schema,
            partitions,
            properties,
            NonZero::new(self.file_bytes),
            None,
            indexed,
            None,
        );
        DeltaWriter::new(Arc::new(store.clone()), config)
    }
}

impl Stager {
    /// Converts one batch of the table's columns to their stored form, and writes it.
    pub async fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let layout = &self.layout;
        let fields = layout.given.fields().iter().zip(layout.stored.fields());
        let columns =
            layout
                .convert(columns)?
                .into_iter()
                .zip(fields)
                .map(|(column, (given, field))| {
                    let is_empty_text = || {
                        column
                            .as_string_opt::<i32>()
                            .is_some_and(|texts| texts.iter().any(|text| text == Some("")))
                    };
                    if layout.partition_columns.contains(field.name()) && is_empty_text() {
                        return Err(Error::new(format!(
                            "the partition column `{}` cannot hold '', which Delta reads as NULL",
                            given.name()
                        )));
                    }
                    reshaped(&column, field.data_type(), Matching::PlacesIfAsMany)
                        .map_err(|error| error.within(format_args!("column `{}`", given.name())))
                });
        let batch =
            RecordBatch::try_new(Arc::clone(&layout.stored), columns.collect::<Result<_>>()?)?;
        self.rows += batch.num_rows() as u64;
        if let Some(partitioner) = &mut self.partitioner {
            return partitioner.push(batch);
        }
        let parts = match self.ages {
            Some(ages) => ages.split(&batch)?,
            None => vec![(0, batch)],
        };
        for (class, part) in parts.into_iter().filter(|(_, part)| part.num_rows() > 0) {
            self.writers
                .entry(class)
                .or_insert_with(|| layout.writer(&self.store, self.row_group_bytes))
                .write(&part)
                .await
                .map_err(failed)?;
        }
        self.store.check()
    }

    /// Finishes the files, and returns them for a commit to name.
    pub async fn close(self) -> Result<Vec<LogFile>> {
        let mut files = Vec::new();
        for writer in self.writers.into_values() {
            files.extend(writer.close().await.map_err(failed)?);
        }

        // While one partition's file is synced or uploaded, the next can be encoded.
        let write_partition = |batches| {
            let writer = self
                .layout
                .writer(&self.store, self.row_group_bytes / OPEN_PARTITIONS);
            write_whole(writer, Box::new(batches))
        };
        let partitions = self.partitioner.into_iter().flat_map(Partitioner::finish);
        let mut writing = FuturesUnordered::new();
        for batches in partitions {
            if writing.len() == OPEN_PARTITIONS {
                files.extend(writing.try_next().await?.into_iter().flatten());
            }
            writing.push(write_partition(batches));
        }
        files.extend(writing.try_concat().await?);
        self.store.check()?;
        files.iter().map(LogFile::written).collect()
    }
}

/// Finishes the files of all `stagers` at once.
pub async fn close_all(stagers: Vec<Stager>) -> Result<Vec<LogFile>> {
    let closing = stagers
        .into_iter()
        .map(|stager| SpawnedTask::spawn(stager.close()));
    let mut files = Vec::new();
    for closed in futures::future::join_all(closing.collect::<Vec<_>>()).await {
        files.extend(closed??);
    }
    Ok(files)
}

/// Writes all of `batches`, and finishes their files.
async fn write_whole(
    mut writer: DeltaWriter,
    batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
) -> Result<Vec<Add>> {
    for batch in batches {
        writer.write(&batch?).await.map_err(failed)?;
        // Encoding never waits, so give a cancellation the chance to take effect.
        tokio::task::yield_now().await;
    }
    writer.close().await.map_err(failed)
}

impl Ages {
    /// Splits `batch` by class of age. Each class spans four times as long as the one before.
    fn split(self, batch: &RecordBatch) -> Result<Vec<(u32, RecordBatch)>> {
        let mut classes = vec![Vec::new(); 32];
        for (time, row) in batch
            .column(self.column)
            .as_primitive::<TimestampMicrosecondType>()
            .values()
            .iter()
            .zip(0..)
        {
            classes[(self.newest.saturating_sub(*time) / self.step)
                .max(1)
                .ilog2() as usize
                / 2]
            .push(row);
        }
        let parts = (0..).zip(classes).filter(|(_, rows)| !rows.is_empty());
        parts
            .map(|(class, rows)| Ok((class, take_record_batch(batch, &UInt32Array::from(rows))?)))
            .collect()
    }
}

/// Floats get no statistics, which would hide their NaNs from any reader that trusts them. Nor do
/// long decimals, whose statistics Delta rounds to floats.
fn writer_properties(schema: &Schema, row_group_bytes: usize) -> WriterProperties {
    fn visit(
        builder: WriterPropertiesBuilder,
        path: Vec<String>,
        data_type: &DataType,
    ) -> WriterPropertiesBuilder {
        match data_type {
            DataType::Struct(fields) => fields.iter().fold(builder, |builder, field| {
                visit(
                    builder,
                    [&path[..], &[field.name().clone()]].concat(),
                    field.data_type(),
                )
            }),
            DataType::Float32 | DataType::Float64 | DataType::Decimal128(16.., _) => builder
                .set_column_statistics_enabled(
                    ColumnPath::new(path.clone()),
                    EnabledStatistics::None,
                )
                .set_column_dictionary_enabled(ColumnPath::new(path), false),
            // This is for the values that do not fit a dictionary. Snappy gains less on them, and slowly.
            DataType::Int64 | DataType::Timestamp(..) => {
                builder.set_column_encoding(ColumnPath::new(path), Encoding::DELTA_BINARY_PACKED)
            }
            _ => builder,
        }
    }
    let builder = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_bytes(Some(row_group_bytes));
    visit(
        builder,
        Vec::new(),
        &DataType::Struct(schema.fields().clone()),
    )
    .build()
}
