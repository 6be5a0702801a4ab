//! Fewer rows in each batch of a join whose build side has a large array, which each match copies.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::execution::TaskContext;
use tarn_common::batch::copy_bytes;
use tarn_common::limits::memory_limit;

/// Whether a row can hold any number of values.
pub fn holds_collections(schema: &Schema) -> bool {
    let fields = schema.flattened_fields();
    let mut types = fields.iter().map(|field| field.data_type());
    types.any(|data_type| matches!(data_type, DataType::List(_) | DataType::Map(..)))
}

/// About how much a copy of the largest row of `batch` takes. The average would mislead, since the
/// largest array often belongs to the key with the most matches.
pub fn largest_row_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|c| largest_bytes(c)).sum()
}

fn largest_bytes(values: &dyn Array) -> usize {
    let offsets = match values.data_type() {
        DataType::List(_) => values.as_list::<i32>().offsets(),
        DataType::Map(..) => values.as_map().offsets(),
        DataType::Struct(_) => {
            let fields = values.as_struct().columns().iter();
            return fields.map(|field| largest_bytes(field)).sum();
        }
        _ => return copy_bytes(values) / values.len().max(1),
    };
    let items: usize = offsets.lengths().sum();
    let longest = offsets.lengths().max().unwrap_or(0);
    copy_bytes(values).saturating_mul(longest) / items.max(1)
}

/// The rows in a batch, if each may take `row_bytes`. Small batches are slow, so a thread's batch
/// may take a sixteenth of its share of the memory, and no more than a gigabyte.
pub fn batch_size(row_bytes: usize, context: &TaskContext) -> usize {
    let config = context.session_config();
    let budget = (memory_limit(context) / 16 / config.target_partitions()).min(1 << 30);
    (budget / row_bytes.max(1)).clamp(1, config.batch_size())
}
