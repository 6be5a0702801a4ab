//! `arrow_cast`, which DataFusion makes a cast only after Tarn has corrected the casts.
//!
//! ```text
//! SELECT arrow_cast(x, 'Int32') = 7 FROM (VALUES (CAST('7.5' AS DECIMAL(2, 1)))) AS t(x)
//! DataFusion: false
//! Tarn: true
//! ```
//!
//! A cast to a negative scale is refused, since arithmetic on its result panics.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, try_cast};
use tarn_common::Error;

/// Replaces a call of `arrow_cast` or `arrow_try_cast` with a cast, and checks the type of a cast.
pub fn plain_cast(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let as_cast = match &expr {
        Expr::ScalarFunction(call) => match (call.name(), call.args.first()) {
            ("arrow_cast", Some(value)) => Some(cast(value.clone(), expr.get_type(schema)?)),
            ("arrow_try_cast", Some(value)) => {
                Some(try_cast(value.clone(), expr.get_type(schema)?))
            }
            _ => None,
        },
        _ => None,
    };
    let expr = as_cast.map_or(Transformed::no(expr), Transformed::yes);

    if matches!(expr.data, Expr::Cast(_) | Expr::TryCast(_))
        && let Ok(
            DataType::Decimal32(_, ..0)
            | DataType::Decimal64(_, ..0)
            | DataType::Decimal128(_, ..0)
            | DataType::Decimal256(_, ..0),
        ) = expr.data.get_type(schema)
    {
        let error = Error::new("the scale of a DECIMAL cannot be negative");
        return Err(error.with_help(["round(x, -2) rounds to hundreds"]).into());
    }
    Ok(expr)
}
