//! Measuring, compacting and building record batches.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, SchemaRef};

use crate::Result;

/// About how much memory the rows of `batch` take, leaving out what it shares with other slices.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| array_bytes(column))
        .sum()
}

/// Like [`batch_bytes`], for one column. Arrow's own measure leaves out the text behind a view,
/// and counts all the items of a sliced list.
pub fn array_bytes(values: &dyn Array) -> usize {
    measure(values, true)
}

/// About how much new memory a copy of `values` takes. It shares the text behind views, and the
/// values of dictionaries.
pub fn copy_bytes(values: &dyn Array) -> usize {
    measure(values, false)
}

fn measure(values: &dyn Array, with_shared: bool) -> usize {
    let rows = values.len();
    let items_bytes = |offsets: &[i32], items: &dyn Array| {
        let (first, end) = (offsets[0] as usize, offsets[rows] as usize);
        4 * rows + measure(&items.slice(first, end - first), with_shared)
    };
    match values.data_type() {
        DataType::Utf8View | DataType::BinaryView | DataType::Dictionary(..) if !with_shared => {
            16 * rows
        }
        DataType::Utf8View => 16 * rows + values.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * rows + values.as_binary_view().total_buffer_bytes_used(),
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            items_bytes(lists.value_offsets(), lists.values())
        }
        DataType::Map(..) => {
            items_bytes(values.as_map().value_offsets(), values.as_map().entries())
        }
        DataType::Struct(_) => {
            let fields = values.as_struct().columns().iter();
            fields.map(|field| measure(field, with_shared)).sum()
        }
        _ => values
            .to_data()
            .get_slice_memory_size()
            .unwrap_or_else(|_| values.get_array_memory_size()),
    }
}

/// Copies the bytes of string and binary views into buffers of their own, so that the batch does
/// not keep alive the bytes of rows that are not in it.
pub fn compacted(rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = rows
        .columns()
        .iter()
        .map(|column| match column.data_type() {
            DataType::Utf8View => Arc::new(column.as_string_view().gc()) as ArrayRef,
            DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
            _ => Arc::clone(column),
        });
    with_columns(rows.schema(), columns.collect(), rows.num_rows())
}

/// A batch that keeps its number of rows even if it has no columns.
pub fn with_columns(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema,
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
