//! Makes `-0.0` equal `0.0` where DataFusion compares the bits of floats.
//!
//! It does so in `nullif`, `IN` and `CASE x WHEN`:
//!
//! ```text
//! SELECT nullif(x, 0e0), x IN (0e0, 1e0, 2e0, 3e0), CASE x WHEN 0e0 THEN 'zero' END
//! FROM (VALUES (-0e0)) AS t(x)
//! DataFusion: -0.0, false, NULL
//! Tarn: NULL, true, zero
//! ```
//!
//! In `DISTINCT` aggregates:
//!
//! ```text
//! SELECT count(DISTINCT x), count(x) FROM (VALUES (0e0), (-0e0)) AS t(x)
//! DataFusion: 2, 2
//! Tarn: 1, 2
//! ```
//!
//! And in the keys of windows:
//!
//! ```text
//! SELECT count(*) OVER (PARTITION BY x) AS n FROM (VALUES (0e0), (-0e0)) AS t(x) ORDER BY n
//! DataFusion: 1; 1
//! Tarn: 2; 2
//! ```

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};

/// Adds 0.0 to the floats that `expr` compares. That turns `-0.0` into `0.0`, and changes no other
/// value.
pub fn normalize_negative_zero(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::ScalarFunction(call) if call.name() == "nullif" => call.args.iter_mut().collect(),
        // A list without a zero keeps its bare column, so that a scan can still skip files by it.
        Expr::InList(test) if test.list.iter().any(is_zero) => vec![&mut test.expr],
        Expr::Case(case) if case.expr.is_some() => case
            .expr
            .iter_mut()
            .chain(case.when_then_expr.iter_mut().map(|(when, _)| when))
            .map(|boxed| &mut **boxed)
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
        // A plan may be analyzed more than once, and one addition is enough.
        let is_normalized = matches!(
            operand,
            Expr::BinaryExpr(BinaryExpr { op: Operator::Plus, right, .. }) if is_zero(right)
        );
        if let Ok(data_type) = operand.get_type(schema)
            && data_type.is_floating()
            && !is_normalized
        {
            *operand = operand.clone() + lit(ScalarValue::new_zero(&data_type)?);
            changed = true;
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
