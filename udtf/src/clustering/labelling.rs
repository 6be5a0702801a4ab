//! What the functions that give each row a cluster have in common.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, UInt32Array};
use datafusion::arrow::compute::{can_cast_types, cast, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use tarn_common::{Error, Result, type_name};

use super::numbers::{Numbers, Selection};
use crate::{Arguments, Binding, Partition, Signature};

/// The parameters that such a function starts with.
pub fn signature(name: &str) -> Signature {
    Signature::new(name)
        .table("input_data")
        .optional("id_column", DataType::Utf8, ScalarValue::Null)
        .required("columns", DataType::new_list(DataType::Utf8, true))
}

/// Binds a function that returns each row, or only its partition keys and id, with a `cluster_id`
/// and the `extra` column. `label` computes those for the rows that are not skipped, and runs on
/// the session's threads.
pub fn bind(
    arguments: &Arguments,
    extra: Option<Field>,
    label: impl Fn(&Numbers, &Partition) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
) -> Result<Binding> {
    let table = arguments.table()?;
    let id = arguments
        .optional_text("id_column")?
        .map(|name| table.column(name));
    let id = id
        .transpose()
        .map_err(|error| arguments.invalid("id_column", error))?;

    // Declare the result: the columns that pass through, the id as text, and the labels.
    let passed = match id {
        Some(_) => table.partition_columns(),
        None => (0..table.schema().fields().len()).collect(),
    };
    let mut columns: Vec<Field> = passed
        .iter()
        .map(|&column| table.schema().field(column).clone())
        .collect();
    if let Some(data_type) = id.map(|id| table.schema().field(id).data_type()) {
        if !can_cast_types(data_type, &DataType::Utf8) {
            return Err(arguments.invalid(
                "id_column",
                Error::new(format!("a {} cannot be an id", type_name(data_type))),
            ));
        }
        columns.push(Field::new("id", DataType::Utf8, true));
    }
    columns.push(Field::new("cluster_id", DataType::Int32, true));
    columns.extend(extra);

    // Read the coordinates first, as `Selection::read` expects, and the id last.
    let selection = Selection::new(arguments)?;
    let reads = selection
        .columns
        .iter()
        .copied()
        .chain(passed)
        .chain(id)
        .collect();
    let run = move |partition: &mut Partition| {
        let (batches, numbers) = selection.read(partition)?;
        let mut labels = partition.in_parallel(|| label(&numbers, partition))?;

        // Spread the labels over all rows, with NULL for those that were skipped.
        if let Some(kept) = &numbers.kept {
            let mut positions = 0..;
            let indices: UInt32Array = kept
                .iter()
                .map(|is_kept| if is_kept { positions.next() } else { None })
                .collect();
            labels = take_arrays(&labels, &indices, None)?;
        }
        drop(numbers);

        // Return each input batch with its slice of the labels.
        let mut first = 0;
        for batch in batches {
            let mut columns: Vec<ArrayRef> = batch.columns().to_vec();
            if let Some(column) = columns.last_mut().filter(|_| id.is_some()) {
                *column = cast(column, &DataType::Utf8)?;
            }
            columns.extend(
                labels
                    .iter()
                    .map(|labels| labels.slice(first, batch.num_rows())),
            );
            first += batch.num_rows();
            partition.emit(columns)?;
        }
        Ok(())
    };
    Ok(Binding::new(columns, run).reading(reads))
}

/// Labels as a `cluster_id` column.
pub fn cluster_ids(labels: impl Iterator<Item = u32>) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(labels.map(u32::cast_signed)))
}
