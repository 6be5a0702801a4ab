//! The operands that an expression compares with each other, and the casts around them.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Cast, Expr, Operator, TryCast, cast};

/// The name of the field of a cast that the statement wrote, as opposed to one that coercion added.
pub const DECLARED: &str = "declared";

/// The name of the field of a cast that is a [`type_hint`].
const HINT: &str = "hint";

/// `expr`, which the planner takes to have `data_type`. The analyzer drops the hint.
pub fn type_hint(expr: Expr, data_type: DataType) -> Expr {
    let field = Field::new(HINT, data_type, true);
    Expr::Cast(Cast::new_from_field(Box::new(expr), field.into()))
}

/// Undoes [`type_hint`].
pub fn drop_type_hint(expr: Expr) -> Transformed<Expr> {
    match expr {
        Expr::Cast(hint) if hint.field.name() == HINT => Transformed::yes(*hint.expr),
        other => Transformed::no(other),
    }
}

/// Whether `expr` tests which of its operands is greater, and not only whether they are equal.
pub fn compares_order(expr: &Expr) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};
    match expr {
        Expr::BinaryExpr(binary) => matches!(binary.op, Lt | LtEq | Gt | GtEq),
        other => matches!(other, Expr::Between(_)),
    }
}

/// The operands of a comparison, a `BETWEEN`, an `IN` or a `CASE x WHEN`. Other expressions have
/// none.
pub fn compared_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::{Eq, IsDistinctFrom, IsNotDistinctFrom, NotEq};
    let is_ordered = compares_order(expr);
    match expr {
        Expr::BinaryExpr(binary)
            if is_ordered
                || matches!(binary.op, Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(test) => std::iter::once(&mut *test.expr)
            .chain(&mut test.list)
            .collect(),
        Expr::Case(case) if case.expr.is_some() => {
            let tested = case.when_then_expr.iter_mut().map(|(when, _)| when);
            let operands = case.expr.iter_mut().chain(tested);
            operands.map(|operand| &mut **operand).collect()
        }
        _ => Vec::new(),
    }
}

/// Takes the [`DECLARED`] mark off a cast. In an operator, a marked cast can always give NULL.
pub fn unmark_cast(expr: Expr) -> Transformed<Expr> {
    match expr {
        Expr::Cast(marked) if marked.field.name() == DECLARED => {
            Transformed::yes(cast(*marked.expr, marked.field.data_type().clone()))
        }
        other => Transformed::no(other),
    }
}

/// Takes the mark off a cast whose type needs it only in the first analysis. A marked cast cannot be
/// sent to a cluster.
pub fn unmark_settled_cast(mut expr: Expr) -> Transformed<Expr> {
    if let Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) = &mut expr
        && field.name() == DECLARED
        && !field.data_type().is_temporal()
        && !field.data_type().is_decimal()
    {
        *field = Field::clone(field).with_name("").into();
        return Transformed::yes(expr);
    }
    Transformed::no(expr)
}
