//! `now()`, in microseconds and UTC.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use tarn_common::Error;

use crate::semantics::UTC;

/// The time at which the query started. The optimizer replaces each call with a constant.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Now {
    signature: Signature,
    aliases: [String; 1],
}

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        "now"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())))
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        Ok(match context.query_execution_start_time() {
            Some(now) => ExprSimplifyResult::Simplified(lit(ScalarValue::TimestampMicrosecond(
                Some(now.timestamp_micros()),
                Some(UTC.into()),
            ))),
            None => ExprSimplifyResult::Original(arguments),
        })
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Err(Error::new("now() has no value here").into())
    }
}

/// The function that replaces DataFusion's `now`.
pub fn function() -> ScalarUDF {
    Now {
        signature: Signature::nullary(Volatility::Stable),
        aliases: ["current_timestamp".into()],
    }
    .into()
}
