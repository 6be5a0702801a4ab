//! `date_bin` of a time that nanoseconds cannot hold.
//!
//! ```text
//! SELECT date_bin(INTERVAL '1 day', to_timestamp_seconds(10000000000))
//! DataFusion: NULL
//! Tarn: error: date_bin takes only times in the years 1678 to 2261
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions::datetime::date_bin;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use tarn_common::Error;

/// Wraps DataFusion's `date_bin`, and fails where that gives NULL for a time out of range.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CheckedDateBin(Arc<ScalarUDF>);

impl ScalarUDFImpl for CheckedDateBin {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let null_count = |values: &ColumnarValue| {
            values
                .to_array(rows)
                .map(|values| values.logical_null_count())
        };

        // Each NULL argument explains at most one NULL result. Any more come from an overflow.
        let argument_nulls = call.args.iter().map(null_count).sum::<Result<usize>>()?;
        let bins = self.0.invoke_with_args(call)?;
        if null_count(&bins)? > argument_nulls {
            return Err(Error::new("date_bin takes only times in the years 1678 to 2261").into());
        }
        Ok(bins)
    }
}

/// The function that replaces DataFusion's `date_bin`.
pub fn checked_date_bin() -> Arc<ScalarUDF> {
    Arc::new(CheckedDateBin(date_bin()).into())
}
