//! The functions that search, sort or combine arrays take intervals of one length for one value.

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::compute::{concat, take};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

use crate::interval_lengths::{FirstIntervals, holds_intervals, justified};

/// Calls the stock function with justified intervals, and gives the result the intervals as they were
/// written. That takes a call for each row, since two rows may write one length differently.
pub(super) fn by_item_length(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let mut results: Vec<ArrayRef> = Vec::new();
    for row in 0..call.number_rows {
        let mut written = FirstIntervals::default();
        let mut args = Vec::new();
        for argument in &call.args {
            let value = match argument {
                ColumnarValue::Array(values) => {
                    take(values, &UInt32Array::from(vec![row as u32]), None)?
                }
                ColumnarValue::Scalar(value) if holds_intervals(&value.data_type()) => {
                    value.to_array()?
                }
                constant => {
                    args.push(constant.clone());
                    continue;
                }
            };
            args.push(justified(&written.unify(&value)?)?.into());
        }
        let of_row = ScalarFunctionArgs {
            args,
            number_rows: 1,
            ..call.clone()
        };
        results.push(written.unify(&stock.invoke_with_args(of_row)?.into_array(1)?)?);
    }
    let results: Vec<&dyn Array> = results.iter().map(AsRef::as_ref).collect();
    Ok(concat(&results)?.into())
}
