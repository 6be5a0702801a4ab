//! Writes rows as JSON that reads back the same. DataFusion's writer leaves out NULLs, and with
//! them a column that has nothing else.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, AsArray, RecordBatch, UInt32Array, make_array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::json::writer::{LineDelimited, WriterBuilder};
use tarn_common::rows::AnyMapKeys;
use tarn_common::{Error, Result};

/// One object for each row, each on a line.
pub fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        // A nested column may hold values that belong to none of its rows, which a copy leaves out.
        let copy = || {
            take(
                column,
                &UInt32Array::from_iter_values(0..column.len() as u32),
                None,
            )
        };
        if !is_finite(&column.to_data())? && !is_finite(&copy()?.to_data())? {
            let name = field.name();
            let message =
                format!("column `{name}` holds NaN or an infinity, which JSON has no number for");
            let help = "write Parquet or CSV, or CAST the column to STRING";
            return Err(Error::new(message).with_help([help]));
        }
    }
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(AnyMapKeys))
        .build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    Ok(writer.into_inner())
}

/// Whether `values` hold no NaN and no infinity, which Arrow would write as `null`.
fn is_finite(values: &ArrayData) -> Result<bool> {
    if values.data_type().is_floating() {
        let floats = cast(&make_array(values.clone()), &DataType::Float64)?;
        return Ok(floats
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
            .all(f64::is_finite));
    }
    for child in values.child_data() {
        if !is_finite(child)? {
            return Ok(false);
        }
    }
    Ok(true)
}
