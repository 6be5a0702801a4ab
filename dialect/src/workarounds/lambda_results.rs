//! The type of an array says whether its items may be NULL. For the result of `array_transform`
//! that can change when the optimizer simplifies the lambda, and the nodes above keep the old type.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::Expr;

use crate::helper::Helper;

/// Makes the items of a transformed array nullable, whatever the lambda is.
pub fn keep_items_nullable(mut expr: Expr) -> Transformed<Expr> {
    if let Expr::HigherOrderFunction(call) = &mut expr
        && call.func.name() == "array_transform"
        && let Some(Expr::Lambda(lambda)) = call.args.last_mut()
        && !Helper::Nullable.is_called_by(&lambda.body)
    {
        *lambda.body = Helper::Nullable.call([std::mem::take(&mut *lambda.body)]);
        return Transformed::yes(expr);
    }
    Transformed::no(expr)
}
