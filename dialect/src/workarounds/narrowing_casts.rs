//! Casts that DataFusion computes wrongly, or reasons about as if they kept every value and its
//! order.
//!
//! DataFusion converts a float to a decimal by multiplying, so that 1.1 gains digits:
//!
//! ```text
//! SELECT CAST(CAST(11e-1 AS DOUBLE) AS DECIMAL(38, 20))
//! DataFusion: 1.10000000000000016384
//! Tarn: 1.10000000000000000000
//! ```
//!
//! It takes `CAST(x AS INT) = 7` to mean `x = 7`, even where the cast drops a fraction:
//!
//! ```text
//! SELECT CAST(x AS INT) = 7 FROM (VALUES (CAST('7.5' AS DECIMAL(2, 1)))) AS t(x)
//! DataFusion: false
//! Tarn: true
//! ```
//!
//! It does the same where the cast gives NULL:
//!
//! ```text
//! SELECT TRY_CAST(x AS TINYINT) > 7 FROM (VALUES (1000)) AS t(x)
//! DataFusion: true
//! Tarn: NULL
//! ```
//!
//! And it skips a file by the casts of its least and greatest value, even to a time of day:
//!
//! ```text
//! COPY (SELECT to_timestamp_seconds(x) AS ts FROM (VALUES (0), (43200), (86400)) AS v(x))
//! TO 'times_of_day.parquet';
//! CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'times_of_day.parquet';
//! SELECT count(*) FROM t WHERE CAST(ts AS TIME) = TIME '12:00:00'
//! DataFusion: 0
//! Tarn: 1
//! ```

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, TryCast, Volatility,
};
use tarn_common::convert::shortest_digits;

/// Replaces a cast that DataFusion gets wrong with a call of [`NarrowingCast`].
pub fn replace_narrowing_cast(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })) =
        &expr
    else {
        return Ok(Transformed::no(expr));
    };

    // The number of digits after the point, for the exact numeric types.
    let scale = |data_type: &DataType| match data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    let to = field.data_type();
    let or_null = matches!(expr, Expr::TryCast(_));
    let is_narrow = value
        .get_type(schema)
        .is_ok_and(|from| match scale(&from).zip(scale(to)) {
            Some((before, after)) => after < before || or_null,
            None => match (&from, to) {
                (DataType::Timestamp(..), DataType::Time32(_) | DataType::Time64(_)) => true,
                (_, DataType::Boolean) => from.is_numeric(),
                _ => from.is_floating() && to.is_decimal(),
            },
        });
    if !is_narrow {
        return Ok(Transformed::no(expr));
    }
    let function = NarrowingCast::function(to.clone(), or_null);
    Ok(Transformed::yes(function.call(vec![(**value).clone()])))
}

/// A cast in the form of a scalar function, which the optimizer cannot see through.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct NarrowingCast {
    pub to: DataType,
    /// Whether a value that does not fit gives NULL instead of an error, as in `TRY_CAST`.
    pub or_null: bool,
    signature: Signature,
}

impl NarrowingCast {
    pub fn function(to: DataType, or_null: bool) -> ScalarUDF {
        Self {
            to,
            or_null,
            signature: Signature::any(1, Volatility::Immutable),
        }
        .into()
    }
}

impl ScalarUDFImpl for NarrowingCast {
    fn name(&self) -> &str {
        "narrow"
    }

    fn schema_name(&self, values: &[Expr]) -> Result<String> {
        Ok(format!(
            "{}CAST({} AS {})",
            if self.or_null { "TRY_" } else { "" },
            values[0].schema_name(),
            self.to
        ))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let options = CastOptions {
            safe: self.or_null,
            ..CastOptions::default()
        };

        // A float is converted by way of its shortest text, so that 1.1 stays 1.1.
        let converted: ArrayRef = match shortest_digits(&values) {
            Some(text) => cast_with_options(&text, &self.to, &options)?,
            None => cast_with_options(&values, &self.to, &options)?,
        };
        Ok(converted.into())
    }
}
