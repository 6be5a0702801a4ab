//! `lag` and `lead` with a default that is not a plain constant, or has a fraction.
//!
//! ```text
//! SELECT lag(x, 1, -x) OVER (ORDER BY x) FROM (VALUES (1), (2)) AS t(x)
//! DataFusion: error: Literal
//! Tarn: -1; 1
//! ```
//!
//! DataFusion casts a constant to the column's type, which may drop its fraction:
//!
//! ```text
//! SELECT lag(x, 1, 0.5) OVER (ORDER BY x) FROM (VALUES (1)) AS t(x)
//! DataFusion: 0
//! Tarn: 0.5
//! ```

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, NullTreatment,
    Value,
};

use crate::syntax::{each_expr, function_name, if_else};

/// Rewrites a call of `lag` or `lead`. DataFusion also takes an offset of NULL for 0.
pub fn lower_window_default(expr: &mut Expr) {
    let offset = computed_offset(expr).cloned();
    let own_value = own_value_at_zero(expr);
    take_out_default(expr);
    if let Some((is_zero, value)) = own_value {
        *expr = if_else(is_zero, value, expr.clone());
    }
    if let Some(offset) = offset {
        let is_known = Expr::IsNotNull(Box::new(offset));
        *expr = if_else(is_known, expr.clone(), Expr::value(Value::Null));
    }
}

/// The offset of such a call, unless it is a plain number.
fn computed_offset(expr: &Expr) -> Option<&Expr> {
    if let Expr::Function(call) = expr
        && matches!(&*function_name(call), "lag" | "lead")
        && let FunctionArguments::List(list) = &call.args
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(offset))) = list.args.get(1)
        && offset.to_string().parse::<i64>().is_err()
    {
        return Some(offset);
    }
    None
}

/// The test for an offset of 0, and the value to give then, for a call with `IGNORE NULLS` and a
/// default. DataFusion would replace the row's own NULL with the default.
fn own_value_at_zero(expr: &Expr) -> Option<(Expr, Expr)> {
    if let Expr::Function(call) = expr
        && matches!(&*function_name(call), "lag" | "lead")
        && let FunctionArguments::List(list) = &call.args
        && ignores_nulls(call)
        && let [
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(offset)),
            _,
        ] = &list.args[..]
        && matches!(offset.to_string().parse::<i64>(), Ok(0) | Err(_))
    {
        let is_zero = Expr::BinaryOp {
            left: Box::new(Expr::Nested(Box::new(offset.clone()))),
            op: BinaryOperator::Eq,
            right: Box::new(Expr::value(Value::Number("0".into(), false))),
        };
        return Some((is_zero, value.clone()));
    }
    None
}

fn ignores_nulls(call: &Function) -> bool {
    matches!(&call.args, FunctionArguments::List(list) if !list.clauses.is_empty())
        || call.null_treatment == Some(NullTreatment::IgnoreNulls)
}

/// Takes such a default out of the call, and uses it where there is no row at the offset.
fn take_out_default(expr: &mut Expr) {
    let Expr::Function(call) = expr else {
        return;
    };
    let is_offset = call.over.is_some() && matches!(&*function_name(call), "lag" | "lead");
    let FunctionArguments::List(list) = &mut call.args else {
        return;
    };
    let ([_, _, FunctionArg::Unnamed(FunctionArgExpr::Expr(default))], true) =
        (&mut list.args[..], is_offset)
    else {
        return;
    };
    let mut varies = false;
    let mut has_fraction = false;
    each_expr(default, &mut |part| {
        varies |= matches!(
            part,
            Expr::Identifier(_)
                | Expr::CompoundIdentifier(_)
                | Expr::Function(_)
                | Expr::TypedString(_)
                | Expr::Case { .. }
                | Expr::Subquery(_)
                | Expr::Exists { .. }
                | Expr::InSubquery { .. }
        );
        if let Expr::Cast { data_type, .. } = part {
            varies |= tarn_common::data_type(data_type)
                .is_ok_and(|to| !to.is_integer() && !to.is_string());
        }
        if let Expr::Value(literal) = part
            && let Value::Number(digits, _) = &literal.value
        {
            has_fraction |= digits.parse::<f64>().is_ok_and(|x| x.fract() != 0.0);
        }
    });
    if !varies && !has_fraction {
        return;
    }
    let default = default.clone();
    list.args.pop();

    // The same call on a constant is NULL only if there is no row. With IGNORE NULLS, so is its own.
    let mut probe = call.clone();
    if let (FunctionArguments::List(list), false) = (&mut probe.args, ignores_nulls(call)) {
        list.args[0] = FunctionArg::Unnamed(Expr::value(Value::Boolean(true)).into());
    }
    let has_row = Expr::IsNotNull(Box::new(Expr::Function(probe)));
    *expr = if_else(has_row, expr.clone(), default);
}
