//! `ORDER BY` an expression of the select list.

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, GroupByExpr, OrderByKind, Query, SelectItem, SetExpr,
};

use crate::syntax::{each_expr, has_alias, number};

/// Sorts by the position of an expression of the select list, where DataFusion would not find it:
/// after `DISTINCT`, and in `SELECT sum(x) AS x ... ORDER BY sum(x)`. Names must be in lower case
/// already.
pub fn order_by_position(query: &mut Query) {
    let (SetExpr::Select(select), Some(order_by)) = (&*query.body, &mut query.order_by) else {
        return;
    };
    let OrderByKind::Expressions(keys) = &mut order_by.kind else {
        return;
    };
    let is_grouped =
        !matches!(&select.group_by, GroupByExpr::Expressions(groups, _) if groups.is_empty());
    // Positions are unknown after a `*`.
    let items = select.projection.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    for key in keys
        .iter_mut()
        .filter(|key| !matches!(key.expr, Expr::Value(_)))
    {
        // In ORDER BY an alias hides a column, so the same words may mean something else there.
        let mut uses_alias = false;
        each_expr(
            &mut key.expr,
            &mut |part| {
                uses_alias |=
                    matches!(part, Expr::Identifier(name) if has_alias(select, &name.value))
            },
        );
        let is_needed = match uses_alias {
            true => is_grouped && matches!(key.expr, Expr::Function(_)),
            false => select.distinct == Some(Distinct::Distinct),
        };
        if let Some(index) = items
            .clone()
            .position(|item| *item == key.expr)
            .filter(|_| is_needed)
        {
            key.expr = number(index + 1);
        }
    }
}
