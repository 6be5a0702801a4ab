//! Keeps the text inside arrays and structs from gathering buffers.
//!
//! A string view lists the buffers that its text is in. Each slice of it keeps the whole list, and
//! joining slices joins their lists. So each sort or window multiplies the list by the number of
//! batches. DataFusion shortens it only for columns that are text themselves.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, make_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use tarn_common::batch::with_columns;

use crate::workarounds::visible;

/// More buffers than this are worth a copy.
const MAX_BUFFERS: usize = 64;

/// `batch`, with a copy of each nested column that has too many buffers.
pub fn with_few_buffers(batch: RecordBatch) -> Result<RecordBatch> {
    let is_scattered =
        |column: &ArrayRef| column.data_type().is_nested() && has_many_buffers(&column.to_data());
    if !batch.columns().iter().any(is_scattered) {
        return Ok(batch);
    }
    let mut columns = batch.columns().to_vec();
    for column in columns.iter_mut().filter(|column| is_scattered(column)) {
        *column = copy_text(visible(column)?)?;
    }
    Ok(with_columns(batch.schema(), columns, batch.num_rows())?)
}

fn has_many_buffers(data: &ArrayData) -> bool {
    data.buffers().len() > MAX_BUFFERS || data.child_data().iter().any(has_many_buffers)
}

fn copy_text(values: ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Utf8View => Arc::new(values.as_string_view().gc()),
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        other if other.is_nested() => {
            let data = values.to_data();
            let children = data
                .child_data()
                .iter()
                .map(|child| Ok(copy_text(make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => values,
    })
}
