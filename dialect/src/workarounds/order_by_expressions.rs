//! `ORDER BY` an expression of the select list.
//!
//! DataFusion does not find the expression after `DISTINCT`:
//!
//! ```text
//! SELECT DISTINCT x + 1 AS y FROM (VALUES (1), (1)) AS t(x) ORDER BY x + 1
//! DataFusion: error: must appear in select list
//! Tarn: 2
//! ```
//!
//! Nor does it find an aggregate whose alias hides its argument:
//!
//! ```text
//! SELECT sum(x) AS x FROM (VALUES (1, 2)) AS t(k, x) GROUP BY k ORDER BY sum(x)
//! DataFusion: error: duplicate unqualified field name
//! Tarn: 2
//! ```
//!
//! If two joined tables have a column of one name, it prefers a column of the outer query to the one
//! that is selected:
//!
//! ```text
//! SELECT (SELECT max(n) FROM (SELECT a.n FROM (VALUES (1), (2)) AS a(n), (VALUES (0)) AS b(n)
//! ORDER BY n DESC LIMIT 1)) FROM (VALUES (0)) AS o(n)
//! DataFusion: error: ScalarSubquery
//! Tarn: 2
//! ```

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, OrderByKind, Query, Select, SelectItem, SetExpr,
};

use crate::syntax::{each_expr, has_alias, has_group_by, has_join, number, numbered_items};

/// Replaces a sort key with its position in the select list, where DataFusion would not find it
/// there. Names must be in lower case already.
pub fn order_by_position(query: &mut Query) {
    let (SetExpr::Select(select), Some(order_by)) = (&*query.body, &mut query.order_by) else {
        return;
    };
    let OrderByKind::Expressions(keys) = &mut order_by.kind else {
        return;
    };
    let is_grouped = has_group_by(select);
    let items = numbered_items(&select.projection);
    for key in keys
        .iter_mut()
        .filter(|key| !matches!(key.expr, Expr::Value(_)))
    {
        // A position may be in parentheses.
        if let Expr::Nested(inner) = &key.expr
            && inner.to_string().parse::<usize>().is_ok()
        {
            key.expr = (**inner).clone();
            continue;
        }
        if let Some(index) = joined_column(select, &key.expr) {
            key.expr = number(index + 1);
            continue;
        }

        // In ORDER BY an alias hides a column, so the same words may mean something else there.
        let is_needed = if uses_alias(select, &mut key.expr) {
            is_grouped && matches!(key.expr, Expr::Function(_))
        } else {
            select.distinct == Some(Distinct::Distinct)
        };
        if is_needed && let Some(index) = items.clone().position(|item| *item == key.expr) {
            key.expr = number(index + 1);
        }
    }
}

/// The index of the one item that is called `key`, if it is `table.key` and there are several tables.
fn joined_column(select: &Select, key: &Expr) -> Option<usize> {
    let Expr::Identifier(name) = key else {
        return None;
    };
    let is_column = |value: &Expr| match value {
        Expr::CompoundIdentifier(parts) => {
            parts.last().is_some_and(|last| last.value == name.value)
        }
        _ => false,
    };
    let named = select
        .projection
        .iter()
        .enumerate()
        .filter(|(_, item)| match item {
            SelectItem::ExprWithAlias { alias, .. } => alias.value == name.value,
            SelectItem::UnnamedExpr(value) => is_column(value),
            _ => false,
        });
    let [(index, _)] = Vec::from_iter(named)[..] else {
        return None;
    };
    let value = numbered_items(&select.projection).nth(index)?;
    (has_join(select) && is_column(value)).then_some(index)
}

/// Whether `key` has the name of an alias of the select list.
pub(super) fn uses_alias(select: &Select, key: &mut Expr) -> bool {
    let mut found = false;
    each_expr(key, &mut |part| {
        found |= matches!(part, Expr::Identifier(name) if has_alias(select, &name.value));
    });
    found
}
