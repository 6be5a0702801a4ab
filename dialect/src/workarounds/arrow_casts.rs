//! `arrow_cast`, which DataFusion makes a cast only after Tarn has corrected the casts.
//!
//! ```text
//! SELECT arrow_cast(x, 'Int32') = 7 FROM (VALUES (CAST('7.5' AS DECIMAL(2, 1)))) AS t(x)
//! DataFusion: false
//! Tarn: true
//! ```

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, try_cast};
use datafusion::sql::sqlparser::ast::{
    self, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
};

use super::narrowing_casts::replace_narrowing_cast;
use crate::decimal::negative_scale;
use crate::syntax::function_name;

/// Refuses a call of `arrow_cast` or `arrow_try_cast` to a type that `CAST` refuses.
pub fn check_arrow_type(call: &Function) -> tarn_common::Result<()> {
    if let "arrow_cast" | "arrow_try_cast" = function_name(call).as_str()
        && let FunctionArguments::List(list) = &call.args
        && let [
            _,
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Value(name))),
        ] = &list.args[..]
        && let Some(name) = name.value.clone().into_string()
        && let Ok(
            DataType::Decimal32(_, ..0)
            | DataType::Decimal64(_, ..0)
            | DataType::Decimal128(_, ..0)
            | DataType::Decimal256(_, ..0),
        ) = name.parse()
    {
        return Err(negative_scale());
    }
    Ok(())
}

/// Does for a call of `arrow_cast` or `arrow_try_cast` what [`replace_narrowing_cast`] does for a
/// cast.
pub fn replace_arrow_cast(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let (convert, value): (fn(Expr, DataType) -> Expr, _) = match (call.name(), call.args.first()) {
        ("arrow_cast", Some(value)) => (cast, value),
        ("arrow_try_cast", Some(value)) => (try_cast, value),
        _ => return Ok(Transformed::no(expr)),
    };

    // Any other cast stays a call, or the next analysis would take it for one that coercion added.
    let as_cast = convert(value.clone(), expr.get_type(schema)?);
    let corrected = replace_narrowing_cast(as_cast, schema)?;
    Ok(if corrected.transformed {
        corrected
    } else {
        Transformed::no(expr)
    })
}
