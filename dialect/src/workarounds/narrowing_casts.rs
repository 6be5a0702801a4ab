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
//! And where it fails:
//!
//! ```text
//! SELECT CAST(x AS INT) > 7 FROM (VALUES (10000000000)) AS t(x)
//! DataFusion: true
//! Tarn: error: 10000000000
//! ```
//!
//! It does not read a time that has no seconds:
//!
//! ```text
//! SELECT TRY_CAST('2024-01-31 10:00' AS TIMESTAMP)
//! DataFusion: NULL
//! Tarn: 2024-01-31T10:00:00
//! ```
//!
//! Before 1970, it rounds a time up to a coarser unit:
//!
//! ```text
//! SELECT CAST(TIMESTAMP '1969-12-31 23:59:59.5' AS TIMESTAMP(0))
//! DataFusion: 1970-01-01T00:00:00
//! Tarn: 1969-12-31T23:59:59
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

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TryCast, Volatility,
};
use tarn_common::convert::{decoded, shortest_digits};
use tarn_common::times::{check_range, null_out_of_range, parse_times};

use super::nested_casts::{check_map_keys, check_parts, relabeled, relabeled_type};
use super::null_arrays::visible;
use super::time_functions::day_counts;
use crate::clock::ticks;
use crate::operands::DECLARED;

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
    let is_declared = field.name() == DECLARED;
    if let Ok(from) = value.get_type(schema)
        && from.is_nested()
    {
        check_parts(&from, to, is_declared)?;
    }
    let is_narrow = value
        .get_type(schema)
        .map(|from| decoded(&from).clone())
        .is_ok_and(|from| match scale(&from).zip(scale(to)) {
            Some((before, after)) => after < before || or_null || loses_range(&from, to),
            None => match (&from, to) {
                _ if from.is_nested() => {
                    to.is_nested() && is_declared && from != *to
                        || relabeled_type(&from, to) != from
                }
                (DataType::Timestamp(..), DataType::Time32(_) | DataType::Time64(_)) => true,
                (DataType::Timestamp(before, _), DataType::Timestamp(after, _)) => after < before,
                (_, DataType::Boolean) => from.is_numeric() || from.is_string(),
                (_, DataType::Date32 | DataType::Date64) if from.is_numeric() => true,
                (_, DataType::Date32 | DataType::Timestamp(..)) => from.is_string(),
                // DataFusion would fail on a literal while it plans, even behind a guard.
                _ if from.is_string() && to.is_numeric() => true,
                _ => from.is_floating() && to.is_decimal(),
            },
        });
    if !is_narrow {
        return Ok(Transformed::no(expr));
    }
    let function = NarrowingCast::function(to.clone(), or_null);
    Ok(Transformed::yes(function.call(vec![(**value).clone()])))
}

/// Whether `to` has too few digits before the point for some value of `from`. Both are exact
/// numeric types.
fn loses_range(from: &DataType, to: &DataType) -> bool {
    let whole_digits = |data_type: &DataType| match *data_type {
        DataType::Decimal128(precision, scale) => Some(i16::from(precision) - i16::from(scale)),
        _ => None,
    };
    match (whole_digits(from), whole_digits(to)) {
        (Some(before), Some(after)) => after < before,
        (Some(_), None) => true,
        (None, Some(after)) => after < 19 && from.primitive_width() >= Some(8),
        (None, None) if from.is_signed_integer() == to.is_signed_integer() => {
            to.primitive_width() < from.primitive_width()
        }
        (None, None) => from.is_signed_integer() || to.primitive_width() <= from.primitive_width(),
    }
}

/// A cast in the form of a scalar function, which the optimizer cannot see through.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct NarrowingCast {
    pub to: DataType,
    /// Whether a value that does not fit gives NULL instead of an error, as in `TRY_CAST`.
    pub or_null: bool,
    /// It has the type in it, since DataFusion tells common subexpressions apart by their names.
    name: String,
    signature: Signature,
}

impl NarrowingCast {
    pub fn function(to: DataType, or_null: bool) -> ScalarUDF {
        Self {
            name: format!("{}cast_to<{to}>", if or_null { "try_" } else { "" }),
            to,
            or_null,
            signature: Signature::any(1, Volatility::Immutable),
        }
        .into()
    }
}

impl ScalarUDFImpl for NarrowingCast {
    fn name(&self) -> &str {
        &self.name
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

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = self.or_null || call.arg_fields[0].is_nullable();
        Ok(Arc::new(Field::new(self.name(), self.to.clone(), nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // A dictionary may hold values that no row has, and that must not fail.
        let values = call.args[0].to_array(call.number_rows)?;
        let values = cast(&values, decoded(values.data_type()))?;
        let options = CastOptions {
            safe: self.or_null,
            ..CastOptions::default()
        };

        if values.data_type().is_nested() {
            let values = ColumnarValue::Array(relabeled(&visible(&values)?, &self.to)?);
            let converted = values
                .cast_to(&self.to, Some(&options))?
                .into_array(call.number_rows)?;
            check_map_keys(&converted)?;
            return Ok(converted.into());
        }
        if values.data_type().is_string() && self.to.is_temporal() {
            return Ok(parse_times(&values, &self.to, self.or_null)?.into());
        }

        let values = match (values.data_type(), &self.to) {
            (DataType::Timestamp(before, _), DataType::Timestamp(after, _)) if after < before => {
                let step = 1000_i64.pow(*before as u32 - *after as u32);
                let floored: Int64Array =
                    ticks(&values)?.unary(|tick| tick.saturating_sub(tick.rem_euclid(step)));
                cast(&floored, values.data_type())?
            }
            (from, DataType::Date32) if from.is_numeric() => day_counts(&values, self.or_null)?,
            (from, DataType::Boolean) if from.is_decimal() => cast(&values, &DataType::Float64)?,
            _ => values,
        };

        // A float is converted by way of its shortest text, so that 1.1 stays 1.1.
        let converted: ArrayRef = match self.to.is_decimal().then(|| shortest_digits(&values)) {
            Some(Some(text)) => cast_with_options(&text, &self.to, &options)?,
            _ => cast_with_options(&values, &self.to, &options)?,
        };
        if self.or_null {
            return Ok(null_out_of_range(converted)?.into());
        }
        check_range(&converted)?;
        Ok(converted.into())
    }
}
