//! Timestamps have microseconds, and one without a zone is in UTC.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TryCast, Volatility, cast, lit, try_cast,
};
use datafusion::sql::sqlparser::ast;

use super::types::DECLARED;
use crate::Error;

const UTC: &str = "UTC";

/// Gives the casts written in a lone expression Tarn's meaning.
pub fn declared_casts(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| from_seconds(expr, schema))?.data)
}

/// Coercion takes nanoseconds wherever a timestamp meets a date or text, which ends time in 2262.
pub fn in_microseconds(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::Cast(Cast { expr, ref field })
            if let DataType::Timestamp(TimeUnit::Nanosecond, zone) = field.data_type()
                && field.name() != DECLARED
                && !matches!(expr.get_type(schema), Ok(DataType::Timestamp(TimeUnit::Nanosecond, _))) =>
        {
            Transformed::yes(cast(*expr, DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
        }
        other => Transformed::no(other),
    })
}

/// Coercion reads a value without a zone as a wall clock in the zone of the value that it meets.
pub fn through_utc(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::Cast(Cast { expr, ref field })
            if let DataType::Timestamp(unit, Some(zone)) = field.data_type()
                && ![UTC, "+00:00"].contains(&&**zone)
                && !matches!(expr.get_type(schema), Ok(DataType::Timestamp(_, Some(_)))) =>
        {
            let instant = cast(*expr, DataType::Timestamp(*unit, Some(UTC.into())));
            Transformed::yes(cast(instant, field.data_type().clone()))
        }
        other => Transformed::no(other),
    })
}

/// A number that is cast to a `TIMESTAMP` counts seconds.
pub fn from_seconds(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (Expr::Cast(Cast { expr: number, field }) | Expr::TryCast(TryCast { expr: number, field })) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let convert = if matches!(expr, Expr::Cast(_)) { cast } else { try_cast };
    let instant = match (field.name().as_str(), field.data_type(), number.get_type(schema)) {
        (DECLARED, DataType::Timestamp(TimeUnit::Microsecond, _), Ok(from)) if from.is_integer() => {
            convert(convert((**number).clone(), DataType::Int64), DataType::Timestamp(TimeUnit::Second, None))
        }
        (DECLARED, DataType::Timestamp(TimeUnit::Microsecond, _), Ok(from)) if from.is_numeric() => {
            let micros = cast((**number).clone(), DataType::Float64) * lit(1e6);
            convert(datafusion::functions::math::round().call(vec![micros]), DataType::Int64)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(convert(instant, field.data_type().clone())))
}

/// The functions that replace or join DataFusion's.
pub fn time_functions() -> [Arc<ScalarUDF>; 2] {
    let now = Now { signature: Signature::nullary(Volatility::Stable), aliases: ["current_timestamp".into()] };
    [Arc::new(now.into()), Arc::new(AtTimeZone(Signature::any(2, Volatility::Immutable)).into())]
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Now {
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

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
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

/// Turns `x AT TIME ZONE z` into a call. DataFusion would plan it as a cast, which could not be
/// told from those that [`through_utc`] corrects.
pub fn lower_time_zone(expr: &mut ast::Expr) {
    if let ast::Expr::AtTimeZone { timestamp, time_zone } = expr {
        *expr = crate::syntax::call("at_time_zone", [(**timestamp).clone(), (**time_zone).clone()]);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AtTimeZone(Signature);

impl ScalarUDFImpl for AtTimeZone {
    fn name(&self) -> &str {
        "at_time_zone"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Err(Error::new("AT TIME ZONE takes the name of a zone, such as 'Europe/Paris'").into())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let zone = call.scalar_arguments[1]
            .and_then(|zone| zone.try_as_str().flatten())
            .filter(|zone| zone.parse::<Tz>().is_ok());
        let data_type = zone.map_or_else(
            || self.return_type(&[]),
            |zone| Ok(DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()))),
        )?;
        Ok(Arc::new(Field::new(self.name(), data_type, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        Ok(cast_with_options(&call.args[0].to_array(call.number_rows)?, call.return_type(), &strict)?.into())
    }
}
