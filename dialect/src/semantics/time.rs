//! Timestamps have microseconds, and one without a zone is in UTC.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::math::round;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast, cast, lit, try_cast};

use crate::operands::DECLARED;
use crate::workarounds::replace_narrowing_cast;

pub const UTC: &str = "UTC";

/// Applies [`from_seconds`] throughout an expression that is evaluated outside a plan.
pub fn declared_casts(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| from_seconds(expr, schema))?.data)
}

/// Changes a cast to nanoseconds that coercion added into a cast to microseconds. Coercion picks
/// nanoseconds wherever a timestamp meets a date or text, and those end in the year 2262.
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

/// Makes a cast to a timestamp with a zone read a value without one as UTC. Coercion would read it
/// as a local time in the zone of the other operand.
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

/// Makes a number that the statement casts to `TIMESTAMP` count seconds since 1970.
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

    // An integer converts exactly. Any other number is rounded to whole microseconds.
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
            convert(round().call(vec![micros]), DataType::Int64)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(convert(
        instant,
        field.data_type().clone(),
    )))
}

/// Makes a timestamp, or the difference of two, count microseconds when the statement casts it to a number.
pub fn to_microseconds(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::Cast(Cast { expr: time, field }) | Expr::TryCast(TryCast { expr: time, field }) =
        &mut expr
        && field.name() == DECLARED
        && field.data_type().is_numeric()
    {
        let micros = match time.get_type(schema) {
            Ok(DataType::Timestamp(unit, zone)) if unit != TimeUnit::Microsecond => {
                DataType::Timestamp(TimeUnit::Microsecond, zone)
            }
            Ok(DataType::Duration(unit)) if unit != TimeUnit::Microsecond => {
                DataType::Duration(TimeUnit::Microsecond)
            }
            _ => return Ok(Transformed::no(expr)),
        };
        **time = replace_narrowing_cast(cast(std::mem::take(time), micros), schema)?.data;
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
