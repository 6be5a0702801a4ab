//! Keys of a `GROUP BY` that differ only in a cast, a subquery or parentheses, and so get one name.
//!
//! ```text
//! SELECT CAST(x AS TEXT) AS s FROM (VALUES (1)) AS t(x) GROUP BY x, CAST(x AS TEXT)
//! DataFusion: error: have the same name
//! Tarn: 1
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/5672>
//!
//! The keys of grouping sets lose their names if coercion changes one:
//!
//! ```text
//! SELECT k FROM (VALUES (1, DATE '2024-01-31')) AS t(k, d) GROUP BY ROLLUP (k, d - 1) ORDER BY k
//! DataFusion: error: No field named
//! Tarn: 1; 1; NULL
//! ```

use std::collections::HashMap;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, OrderByExpr, OrderByKind, Query, Select, SelectItem, SetExpr, Value,
};
use tarn_common::same_name;

use crate::syntax::{
    each_expr, each_expr_in_scope, each_select_expr, first_of, number, plain_form,
};

/// Wraps each key whose name repeats another's in a numbered call, wherever `query` uses it.
pub fn tell_keys_apart(query: &mut Query) {
    let order = match query.order_by.as_mut().map(|order| &mut order.kind) {
        Some(OrderByKind::Expressions(keys)) => &mut keys[..],
        _ => &mut [],
    };
    in_body(&mut query.body, order);
}

/// Gives each computed key of grouping sets its name as an alias.
pub fn keep_key_names(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Aggregate(_)) {
        return Ok(Transformed::no(plan));
    }
    let named = |key: logical::Expr| match key {
        logical::Expr::Column(_) | logical::Expr::Alias(_) => Ok(Transformed::no(key)),
        computed => {
            let (qualifier, name) = computed.qualified_name();
            Ok(Transformed::yes(computed.alias_qualified(qualifier, name)))
        }
    };
    plan.map_expressions(|expr| match expr {
        logical::Expr::GroupingSet(_) => expr.map_children(named),
        other => Ok(Transformed::no(other)),
    })
}

fn in_body(body: &mut SetExpr, order: &mut [OrderByExpr]) {
    match body {
        SetExpr::Select(select) => in_select(select, order),
        SetExpr::SetOperation { left, right, .. } => {
            in_body(left, &mut []);
            in_body(right, &mut []);
        }
        _ => {}
    }
}

fn in_select(select: &mut Select, order: &mut [OrderByExpr]) {
    let mut by_name: HashMap<String, Vec<Expr>> = HashMap::new();
    let mut repeats = Vec::new();
    let mut keys = keys(select);
    // A column has to stay one, so it goes first. And a key goes before a cast of it.
    keys.sort_by_cached_key(|key| (!is_column(key), plain_form(key).to_string().len()));
    for key in keys {
        let alike = by_name.entry(name(&key)).or_default();
        let plain = plain_form(&key);
        if !alike.contains(&plain) {
            if !alike.is_empty() && !is_column(&key) {
                repeats.push(plain.clone());
            }
            alike.push(plain);
        }
    }

    // A longer key may hold a shorter, which is wrapped only afterwards.
    repeats.sort_by_cached_key(|key| std::cmp::Reverse(key.to_string().len()));
    for (index, key) in repeats.iter().enumerate() {
        let mut wrap = |expr: &mut Expr| {
            if plain_form(expr) == *key {
                *expr = first_of(expr.clone(), number(index + 2));
            }
        };
        each_select_expr(select, &mut wrap);
        for sorted in order.iter_mut() {
            each_expr_in_scope(&mut sorted.expr, &mut wrap);
        }
    }
}

pub(super) fn is_column(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
}

/// The expressions that `select` groups by, also through a position or an alias.
pub(super) fn keys(select: &Select) -> Vec<Expr> {
    let item = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) => Some((expr.clone(), None)),
        SelectItem::ExprWithAlias { expr, alias } => {
            Some((expr.clone(), Some(alias.value.clone())))
        }
        _ => None,
    };
    let items = || select.projection.iter().filter_map(item);
    let written = match &select.group_by {
        GroupByExpr::All(_) => return items().map(|(expr, _)| unnested(expr)).collect(),
        GroupByExpr::Expressions(written, _) => written,
    };
    let written = written.iter().flat_map(|key| match key {
        Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
            sets.iter().flatten().collect()
        }
        other => vec![other],
    });
    let mut keys = Vec::new();
    for key in written {
        match key {
            Expr::Value(value) if let Value::Number(digits, _) = &value.value => {
                let index = digits.parse::<usize>().ok().and_then(|n| n.checked_sub(1));
                keys.extend(
                    index
                        .and_then(|index| items().nth(index))
                        .map(|(expr, _)| expr),
                );
            }
            Expr::Identifier(name) => {
                let aliased = items().find(|(_, alias)| {
                    alias
                        .as_ref()
                        .is_some_and(|alias| same_name(alias, &name.value))
                });
                keys.extend(
                    aliased
                        .map(|(expr, _)| expr)
                        .into_iter()
                        .chain([key.clone()]),
                );
            }
            other => keys.push(other.clone()),
        }
    }
    keys.into_iter().map(unnested).collect()
}

fn unnested(expr: Expr) -> Expr {
    match expr {
        Expr::Nested(inner) => unnested(*inner),
        other => other,
    }
}

/// The name that DataFusion would give `key`, closely enough to find repeats.
pub(super) fn name(key: &Expr) -> String {
    let mut key = key.clone();
    each_expr(&mut key, &mut |part| match part {
        Expr::Cast { expr, .. } | Expr::Nested(expr) => *part = (**expr).clone(),
        Expr::CompoundIdentifier(parts) if let Some(last) = parts.last() => {
            *part = Expr::Identifier(last.clone());
        }
        Expr::Subquery(_) | Expr::Exists { .. } => *part = Expr::Identifier(Ident::new("?")),
        Expr::InSubquery { expr, .. } => *part = Expr::IsTrue(expr.clone()),
        _ => {}
    });
    key.to_string().replace(['(', ')', '"', '`'], "")
}
