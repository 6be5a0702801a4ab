//! Timestamps have microseconds, and one without a zone is in UTC.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast, cast, lit, try_cast};

use super::types::DECLARED;

pub const UTC: &str = "UTC";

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
                && !matches!(
                    expr.get_type(schema),
                    Ok(DataType::Timestamp(TimeUnit::Nanosecond, _))
                ) =>
        {
            Transformed::yes(cast(
                *expr,
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            ))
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
    let (Expr::Cast(Cast {
        expr: number,
        field,
    })
    | Expr::TryCast(TryCast {
        expr: number,
        field,
    })) = &expr
    else {
        return Ok(Transformed::no(expr));
    };
    let convert = if matches!(expr, Expr::Cast(_)) {
        cast
    } else {
        try_cast
    };
    let instant = match (
        field.name().as_str(),
        field.data_type(),
        number.get_type(schema),
    ) {
        (DECLARED, DataType::Timestamp(TimeUnit::Microsecond, _), Ok(from))
            if from.is_integer() =>
        {
            convert(
                convert((**number).clone(), DataType::Int64),
                DataType::Timestamp(TimeUnit::Second, None),
            )
        }
        (DECLARED, DataType::Timestamp(TimeUnit::Microsecond, _), Ok(from))
            if from.is_numeric() =>
        {
            let micros = cast((**number).clone(), DataType::Float64) * lit(1e6);
            convert(
                datafusion::functions::math::round().call(vec![micros]),
                DataType::Int64,
            )
        }
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(convert(
        instant,
        field.data_type().clone(),
    )))
}
