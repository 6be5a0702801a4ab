//! CSV and JSON files.
//!
//! A file is read twice, in `chunks` that are parsed in parallel. The first pass shows every value
//! to `evidence`, which rules out the readings that do not fit; the second converts. So no value is
//! lost to a guess from a sample, and where two readings are left the user is asked.

mod cells;
mod chunk;
mod chunks;
mod csv;
mod dates;
mod detect;
mod dialect;
mod evidence;
mod json;
mod json_columns;
mod numbers;
mod options;
mod reading;
mod search;
mod shape;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result as DfResult, Statistics};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tarn_common::convert::is_text;
use tarn_common::settings::Settings;
use tarn_common::threads::on_pool;
use tarn_common::{Error, Result, same_name};

use self::chunk::Chunk;
use self::chunks::Chunks;
pub(crate) use self::csv::is_blank;
use self::detect::{check_header, detect_dialect};
use self::dialect::Dialect;
use self::evidence::CellSource;
use self::json_columns::JsonRecords;
pub use self::options::TextOptions;
use self::shape::{SeenColumns, TextColumn};
use crate::Format;
use crate::files::{DataFile, Listing};

/// One file. It is JSON unless it has a dialect.
#[derive(Debug)]
struct TextFile {
    file: DataFile,
    dialect: Option<Dialect>,
    options: TextOptions,
}

/// What the first pass finds in a chunk.
struct Examined {
    rows: usize,
    columns: SeenColumns,
    /// The first line that was left out for being equal to the header.
    repeated_header: Option<usize>,
}

impl TextFile {
    /// Adds this file's path to an error.
    fn name_file_in(&self, error: Error) -> Error {
        error.within(self.file.path.display())
    }

    /// Applies `work` to each chunk, in parallel, and yields the results in order.
    fn map<T: Send + 'static, W>(
        self: Arc<Self>,
        context: Arc<TaskContext>,
        work: W,
    ) -> impl Stream<Item = Result<T>> + Send
    where
        W: Fn(&Self, &Chunk) -> Result<T> + Clone + Send + 'static,
    {
        let file = Arc::clone(&self);
        let ahead = 2 * context.session_config().target_partitions();

        // Reading blocks, so each chunk is read on a blocking thread, one after another.
        let chunks = stream::try_unfold(None, move |open: Option<Chunks>| {
            let file = Arc::clone(&file);
            let next = tokio::task::spawn_blocking(move || {
                let mut chunks = open.map_or_else(
                    || Chunks::open(&file.file, &file.options, file.dialect.as_ref()),
                    Ok,
                )?;
                Ok::<_, Error>(chunks.next()?.map(|chunk| (chunk, Some(chunks))))
            });
            async { next.await? }
        });

        // The chunks are parsed on the pool, up to `ahead` of them at once.
        let file = Arc::clone(&self);
        let started = chunks.map_ok(move |chunk| {
            let file = Arc::clone(&file);
            let work = work.clone();
            on_pool(&context, move || work(&file, &chunk))
        });
        started
            .try_buffered(ahead)
            .map_err(move |error| self.name_file_in(error))
    }

    /// The first pass: counts a chunk's rows, and gathers evidence on the types of its columns.
    fn examine(&self, chunk: &Chunk) -> Result<Examined> {
        let source = CellSource {
            file: &self.file.path,
            options: &self.options,
        };
        if let Some(dialect) = &self.dialect {
            let records = csv::Records::of(chunk, dialect)?;
            return Ok(Examined {
                rows: records.len(),
                columns: SeenColumns::of_csv(&records, dialect, source),
                repeated_header: records.repeated_header.map(|offset| chunk.line_at(offset)),
            });
        }
        let records = JsonRecords::of(chunk, &|_| true)?;
        Ok(Examined {
            rows: records.offsets.len(),
            columns: SeenColumns::of_json(&records, source),
            repeated_header: None,
        })
    }

    /// The second pass: returns a chunk's number of rows, and an array for each of `columns`.
    fn convert(&self, chunk: &Chunk, columns: &[&TextColumn]) -> Result<(usize, Vec<ArrayRef>)> {
        if let Some(dialect) = &self.dialect {
            let records = csv::Records::of(chunk, dialect)?;
            let arrays = columns
                .iter()
                .map(|column| column.of_csv(&records, dialect, &self.options));
            return Ok((records.len(), arrays.collect::<Result<_>>()?));
        }
        let is_wanted = |name: &str| columns.iter().any(|column| same_name(&column.name, name));
        let records = JsonRecords::of(chunk, &is_wanted)?;
        Ok((
            records.offsets.len(),
            columns
                .iter()
                .map(|column| column.of_json(&records, &self.options))
                .collect::<Result<_>>()?,
        ))
    }
}

/// Text files as one table, with their columns matched by name.
#[derive(Debug, Clone)]
pub struct TextTable {
    files: Vec<Arc<TextFile>>,
    columns: Arc<Vec<TextColumn>>,
    /// The columns, and then those of the partition folders.
    schema: SchemaRef,
    /// How many rows the first pass saw.
    rows: usize,
}

impl TextTable {
    /// Reads the files once. Columns that are `declared` as text or decimals are left as text.
    pub async fn open(
        state: &SessionState,
        mut listing: Listing,
        options: &TextOptions,
        declared: Option<&Schema>,
    ) -> Result<Self> {
        // Gather evidence from every value of every file. An empty CSV file is left out.
        let mut files = Vec::new();
        let mut repeated_headers = Vec::new();
        let mut rows = 0;
        let mut found = SeenColumns::default();
        for file in std::mem::take(&mut listing.files) {
            let mut file = TextFile {
                file,
                dialect: None,
                options: options.clone(),
            };
            if listing.format == Format::Csv {
                let data = file.file.clone();
                let options = options.clone();
                let dialect =
                    tokio::task::spawn_blocking(move || detect_dialect(&data, &options)).await?;
                let Some(dialect) = dialect.map_err(|error| file.name_file_in(error))? else {
                    continue;
                };
                found.merge(SeenColumns::named(&dialect.names))?;
                file.dialect = Some(dialect);
            }
            let file = Arc::new(file);
            let mut parts =
                std::pin::pin!(Arc::clone(&file).map(state.task_ctx(), TextFile::examine));
            let mut repeated_header = None;
            while let Some(part) = parts.try_next().await? {
                rows += part.rows;
                repeated_header = repeated_header.or(part.repeated_header);
                found
                    .merge(part.columns)
                    .map_err(|error| file.name_file_in(error))?;
            }
            files.push(file);
            repeated_headers.push(repeated_header);
        }

        // Decide each column's type.
        let stays_text = |position: usize, name: &str| {
            let fields = declared.map_or(&[][..], |declared| declared.fields());
            let field = fields
                .iter()
                .find(|field| same_name(field.name(), name))
                .or(fields.get(position).filter(|_| !found.has_any(fields)));
            options.all_text
                || options
                    .text_columns
                    .iter()
                    .any(|column| same_name(column, name))
                || field.is_some_and(|field| {
                    is_text(field.data_type()) || field.data_type().is_decimal()
                })
        };
        let semicolons = files.iter().any(|file| {
            file.dialect
                .as_ref()
                .is_some_and(|dialect| dialect.delimiter == b';')
        });
        let mut columns = found.settle(options, listing.format, semicolons, stays_text)?;

        let settings = Settings::of(state.config_options());
        for column in found.nearly_typed() {
            settings.text_columns.add(column);
        }

        // Only the types can show that a header might be a row of data.
        for (file, repeated_on) in files.iter().zip(repeated_headers) {
            if let Some(dialect) = &file.dialect {
                check_header(dialect, &columns, options, repeated_on)
                    .map_err(|error| file.name_file_in(error))?;
            }
        }

        columns.retain(|column| !listing.is_partition_column(&column.name));
        if columns.is_empty() {
            return Err(Error::new("the file is empty, so it has no columns"));
        }
        let fields: Vec<Field> = columns
            .iter()
            .map(TextColumn::field)
            .chain(listing.partition_columns)
            .collect();
        Ok(Self {
            files,
            columns: Arc::new(columns),
            schema: Arc::new(Schema::new(fields)),
            rows,
        })
    }
}

#[async_trait]
impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(self.rows)))
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let projection = projection
            .cloned()
            .unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let schema = Arc::new(self.schema.project(&projection)?);
        let scan = TextScan {
            table: self.clone(),
            projection: projection.into(),
            schema: Arc::clone(&schema),
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            vec![Arc::new(scan)],
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// The single partition of a scan. It reads the files in order, and each one's chunks in parallel.
#[derive(Debug, Clone)]
struct TextScan {
    table: TextTable,
    projection: Arc<[usize]>,
    schema: SchemaRef,
}

impl TextScan {
    fn batch(&self, file: &TextFile, chunk: &Chunk) -> Result<RecordBatch> {
        let file_columns: Vec<&TextColumn> = self
            .projection
            .iter()
            .filter_map(|&index| self.table.columns.get(index))
            .collect();
        let (rows, arrays) = file.convert(chunk, &file_columns)?;
        let mut arrays = arrays.into_iter();
        let columns = self.projection.iter().filter_map(|index| {
            match index.checked_sub(self.table.columns.len()) {
                Some(partition) => {
                    Some(file.file.partition_values[partition].to_array_of_size(rows))
                }
                None => arrays.next().map(Ok),
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns.collect::<DfResult<_>>()?,
            &options,
        )?)
    }
}

impl PartitionStream for TextScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = Arc::new(self.clone());
        let batches = stream::iter(self.table.files.clone()).flat_map(move |file| {
            let scan = Arc::clone(&scan);
            file.map(Arc::clone(&context), move |file, chunk| {
                scan.batch(file, chunk)
            })
        });
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches.err_into(),
        ))
    }
}
