//! `DISTINCT ON`, which DataFusion turns into an aggregate only after subqueries have been planned.
//!
//! ```text
//! SELECT DISTINCT ON (x) x IN (SELECT 1) FROM (VALUES (1), (1)) AS t(x)
//! DataFusion: error: subquery can only be used
//! Tarn: true
//! ```
//!
//! It also requires the keys to be written in the order of the `ORDER BY`.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::sql::sqlparser::ast::{self, OrderByKind, Query, Select, SelectItem, SetExpr};
use tarn_common::Error;

use crate::syntax::{number, numbered_items, plain_form};

/// The item of the select list at the position `key`, by its alias if it has one.
fn item_at(items: &[SelectItem], key: &ast::Expr) -> Option<ast::Expr> {
    let mut numbered = items.iter().zip(numbered_items(items)).zip(1..);
    match numbered.find(|(_, position)| *key == number(*position))?.0 {
        (SelectItem::ExprWithAlias { alias, .. }, _) => Some(ast::Expr::Identifier(alias.clone())),
        (_, value) => Some(value.clone()),
    }
}

/// Writes out the keys that are positions, which DataFusion takes for constants.
pub fn resolve_distinct_positions(select: &mut Select) -> tarn_common::Result<()> {
    let Some(ast::Distinct::On(keys)) = &mut select.distinct else {
        return Ok(());
    };
    for key in keys {
        let plain = plain_form(key);
        if plain.to_string().parse::<usize>().is_ok() {
            *key = item_at(&select.projection, &plain).ok_or_else(|| {
                let error = Error::new(format!(
                    "DISTINCT ON finds no item {plain} in the select list"
                ));
                error.with_help(["after a *, name the column"])
            })?;
        }
    }
    Ok(())
}

/// Puts the keys in the order that the `ORDER BY` has them in.
pub fn order_distinct_keys(query: &mut Query) {
    if let SetExpr::Select(select) = &mut *query.body
        && let Some(ast::Distinct::On(keys)) = &mut select.distinct
        && let Some(OrderByKind::Expressions(order)) =
            query.order_by.as_mut().map(|by| &mut by.kind)
    {
        for sorted in order.iter_mut() {
            if let Some(item) = item_at(&select.projection, &sorted.expr)
                .filter(|item| keys.contains(item) && !matches!(item, ast::Expr::Value(_)))
            {
                sorted.expr = item;
            }
        }
        let place = |key: &ast::Expr| {
            let exact = order.iter().position(|sorted| sorted.expr == *key);
            exact.or_else(|| {
                order
                    .iter()
                    .position(|sorted| plain_form(&sorted.expr) == plain_form(key))
            })
        };
        if keys.iter().all(|key| place(key).is_some()) {
            keys.sort_by_key(place);
        }
    }
}

/// Replaces a `DISTINCT ON` with the first value of each column in each group.
pub fn lower_distinct_on(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Distinct(Distinct::On(distinct)) = plan else {
        return Ok(Transformed::no(plan));
    };
    let bare = |expr: &Expr| expr.clone().unalias();
    let key_name = |index: usize| format!("#on{index}");
    let value_name = |index: usize| format!("#first{index}");

    // The order starts with the keys, and its other terms order the rows of a group.
    let order = distinct.sort_expr.unwrap_or_default();
    let (of_groups, of_rows) = order.split_at(distinct.on_expr.len().min(order.len()));
    let of_rows = Vec::from_iter(of_rows.iter().map(|key| key.with_expr(bare(&key.expr))));
    let keys = distinct.on_expr.iter().enumerate();
    let keys = keys.map(|(index, key)| bare(key).alias(key_name(index)));
    let values = distinct.select_expr.iter().enumerate();
    let values = values
        .map(|(index, value)| first_value(bare(value), of_rows.clone()).alias(value_name(index)));
    let mut rows = LogicalPlanBuilder::new_from_arc(distinct.input).aggregate(keys, values)?;
    if !of_groups.is_empty() {
        let order = of_groups.iter().enumerate();
        rows = rows.sort(order.map(|(index, key)| key.with_expr(ident(key_name(index)))))?;
    }

    let columns = distinct.schema.iter().enumerate();
    let columns = columns.map(|(index, (qualifier, field))| {
        ident(value_name(index)).alias_qualified(qualifier.cloned(), field.name())
    });
    rows.project(columns)?.build().map(Transformed::yes)
}
