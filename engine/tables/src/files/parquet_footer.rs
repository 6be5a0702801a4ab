//! Corrects the footer of a Parquet file before the scan relies on it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::basic::ConvertedType;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataBuilder, RowGroupMetaData,
};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;

/// Makes readers whose footers are [`corrected`].
#[derive(Debug)]
pub struct CorrectedFooters(pub Arc<dyn ParquetFileReaderFactory>);

impl ParquetFileReaderFactory for CorrectedFooters {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_bytes: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::common::Result<Box<dyn AsyncFileReader + Send>> {
        let reader = self
            .0
            .create_reader(partition, file, footer_bytes, metrics)?;
        Ok(Box::new(Reader(reader)))
    }
}

struct Reader(Box<dyn AsyncFileReader + Send>);

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.0.get_bytes(range)
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        self.0.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        Box::pin(async move { corrected(self.0.get_metadata(options).await?) })
    }
}

/// The footer, with three things changed:
///
/// - The number of rows is that of the row groups. Some writers leave it at 0, and the reader would
///   then return none.
/// - Statistics that do not count the NULLs are dropped, since the scan would take that for none.
/// - An interval is plain bytes, since Arrow would leave out its months.
fn corrected(footer: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
    let file = footer.file_metadata();
    let rows = footer
        .row_groups()
        .iter()
        .map(RowGroupMetaData::num_rows)
        .sum();
    let mut chunks = footer
        .row_groups()
        .iter()
        .flat_map(RowGroupMetaData::columns);
    let root = file.schema_descr().root_schema();
    if rows == file.num_rows()
        && !chunks.any(hides_nulls)
        && !root.get_fields().iter().any(is_interval)
    {
        return Ok(footer);
    }

    let fields = root.get_fields().iter().map(without_interval);
    let root = Type::group_type_builder(root.name()).with_fields(fields.collect::<Result<_>>()?);
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(String::from),
        file.key_value_metadata().cloned(),
        Arc::new(SchemaDescriptor::new(Arc::new(root.build()?))),
        file.column_orders().cloned(),
    );
    let mut groups = footer.row_groups().to_vec();
    let chunks = groups.iter_mut().flat_map(RowGroupMetaData::columns_mut);
    for chunk in chunks.filter(|chunk| hides_nulls(chunk)) {
        *chunk = chunk.clone().into_builder().clear_statistics().build()?;
    }
    let corrected = ParquetMetaDataBuilder::new(file)
        .set_row_groups(groups)
        .set_column_index(footer.column_index().cloned())
        .set_offset_index(footer.offset_index().cloned());
    Ok(Arc::new(corrected.build()))
}

fn hides_nulls(chunk: &ColumnChunkMetaData) -> bool {
    let statistics = chunk.statistics();
    chunk.column_descr().max_def_level() > 0
        && statistics.is_some_and(|statistics| statistics.null_count_opt().is_none())
}

fn is_interval(field: &TypePtr) -> bool {
    field.get_basic_info().converted_type() == ConvertedType::INTERVAL
}

fn without_interval(field: &TypePtr) -> Result<TypePtr> {
    if !is_interval(field) {
        return Ok(Arc::clone(field));
    }
    let bytes = Type::primitive_type_builder(field.name(), field.get_physical_type())
        .with_repetition(field.get_basic_info().repetition())
        .with_length(super::parquet_intervals::INTERVAL_BYTES);
    bytes.build().map(Arc::new)
}
