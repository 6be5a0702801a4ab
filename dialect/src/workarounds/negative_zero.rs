//! `-0.0` equals `0.0` in `nullif`, `IN`, `CASE x WHEN`, `count(DISTINCT x)` and windows too, where
//! DataFusion compares bits.

use datafusion::common::DFSchema;
use datafusion::common::Result;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::BinaryExpr;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::lit;

/// Adds 0.0 to the floats that such an expression compares, which leaves only one zero.
pub fn one_zero(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::ScalarFunction(call) if call.name() == "nullif" => call.args.iter_mut().collect(),
        // Any other list keeps its bare column, by which a scan skips files.
        Expr::InList(test) if test.list.iter().any(is_zero) => vec![&mut test.expr],
        Expr::Case(case) if case.expr.is_some() => case
            .expr
            .iter_mut()
            .chain(case.when_then_expr.iter_mut().map(|(when, _)| when))
            .map(|own| &mut **own)
            .collect(),
        Expr::AggregateFunction(call)
            if call.params.distinct && call.params.order_by.is_empty() =>
        {
            call.params.args.iter_mut().take(1).collect()
        }
        Expr::WindowFunction(call) => {
            let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            call.params.partition_by.iter_mut().chain(order).collect()
        }
        _ => Vec::new(),
    };
    let mut changed = false;
    for operand in operands {
        let is_done = matches!(operand, Expr::BinaryExpr(BinaryExpr { op: Operator::Plus, right, .. }) if is_zero(right));
        if let Some(float) = operand
            .get_type(schema)
            .ok()
            .filter(|own| own.is_floating() && !is_done)
        {
            (*operand, changed) = (operand.clone() + lit(ScalarValue::new_zero(&float)?), true);
        }
    }
    Ok(Transformed::new_transformed(expr, changed))
}

fn is_zero(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => is_zero(&cast.expr),
        Expr::Literal(value, _) => {
            ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
        }
        _ => false,
    }
}
