//! `date_bin` of a time that nanoseconds cannot hold.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions::datetime::date_bin;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use tarn_common::Error;

/// Fails for a time that nanoseconds cannot hold, for which DataFusion's gives NULL.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct DateBin(Arc<ScalarUDF>);

impl ScalarUDFImpl for DateBin {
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
        let nulls = |values: &ColumnarValue| {
            values
                .to_array(rows)
                .map(|values| values.logical_null_count())
        };
        let before = call.args.iter().map(nulls).sum::<Result<usize>>()?;
        let bins = self.0.invoke_with_args(call)?;
        if nulls(&bins)? > before {
            return Err(Error::new("date_bin takes only times in the years 1678 to 2261").into());
        }
        Ok(bins)
    }
}

/// What takes the place of DataFusion's `date_bin`.
pub fn checked_date_bin() -> Arc<ScalarUDF> {
    Arc::new(DateBin(date_bin()).into())
}
