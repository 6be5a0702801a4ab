//! `ORDER BY t.x`, where the select list calls something else `x`, or has a cast of it.
//!
//! ```text
//! SELECT -x AS x FROM (VALUES (2), (1)) AS t(x) ORDER BY t.x
//! DataFusion: error: ambiguous
//! Tarn: -1; -2
//! ```
//!
//! DataFusion adds `t.x` to the select list, which may not have both names. It does not add the
//! columns that a subquery refers to:
//!
//! ```text
//! SELECT k FROM (VALUES (1, 2), (2, 1)) AS t(k, x) ORDER BY (SELECT t.x)
//! DataFusion: error: subquery
//! Tarn: 2; 1
//! ```
//!
//! A selected subquery has the name of its own column, and is taken for a key of that name:
//!
//! ```text
//! SELECT k, (SELECT sum(x) FROM (VALUES (0)) AS t(x)) FROM (VALUES (1, 1), (2, 5)) AS t(k, x)
//! GROUP BY k ORDER BY sum(x) DESC, k LIMIT 1
//! DataFusion: 1, 0
//! Tarn: 2, 0
//! ```

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{
    Distinct, ExceptSelectItem, Expr, Ident, OrderByKind, PipeOperator, Query, Select, SelectItem,
    SetExpr, WildcardAdditionalOptions,
};

use super::grouping_names::name;
use crate::syntax::{
    each_expr, each_expr_from_outside, each_expr_in_scope, has_alias, is_aggregate,
};

/// Selects each such key under a hidden name, and drops it again after the sort.
pub fn select_hidden_keys(query: &mut Query, aggregates: &HashSet<String>) {
    let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &mut query.order_by) else {
        return;
    };
    let OrderByKind::Expressions(keys) = &mut order.kind else {
        return;
    };
    if matches!(select.distinct, Some(Distinct::Distinct | Distinct::On(_))) {
        return;
    }

    // A key that also uses an alias cannot be selected whole, so its largest other parts are.
    let mut hidden = Vec::new();
    let mut items = Vec::new();
    for key in keys {
        each_expr_from_outside(&mut key.expr, &mut |part| {
            if needs_hidden_column(select, part, aggregates) {
                let alias = Ident::with_quote('"', format!("#order{}", hidden.len()));
                let expr = std::mem::replace(part, Expr::Identifier(alias.clone()));
                hidden.push(alias.clone());
                items.push(SelectItem::ExprWithAlias { expr, alias });
            }
        });
    }
    select.projection.extend(items);

    drop_after_sort(query, hidden);
}

/// Takes the `hidden` columns out of the result of `query`.
pub(super) fn drop_after_sort(query: &mut Query, mut hidden: Vec<Ident>) {
    if let Some(first_element) = hidden.pop() {
        let others = SelectItem::Wildcard(WildcardAdditionalOptions {
            opt_except: Some(ExceptSelectItem {
                first_element,
                additional_elements: hidden,
            }),
            ..WildcardAdditionalOptions::default()
        });
        let exprs = vec![others];
        query
            .pipe_operators
            .insert(0, PipeOperator::Select { exprs });
    }
}

/// Whether DataFusion cannot sort by `key`, and the select list can compute it.
fn needs_hidden_column(select: &Select, key: &mut Expr, aggregates: &HashSet<String>) -> bool {
    let mut clashes =
        !matches!(key, Expr::Identifier(_) | Expr::Value(_)) && has_unnamed_subquery(select);
    let mut has_subquery = false;
    let mut uses_alias = false;
    each_expr_in_scope(key, &mut |part| clashes |= has_cast(select, part));
    each_expr_in_scope(key, &mut |part| match part {
        Expr::CompoundIdentifier(parts) => {
            clashes |= parts
                .last()
                .is_some_and(|name| has_alias(select, &name.value));
        }
        Expr::Identifier(name) => uses_alias |= has_alias(select, &name.value),
        Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => {
            has_subquery = true;
            each_expr(part, &mut |inner| {
                uses_alias |=
                    matches!(inner, Expr::Identifier(name) if has_alias(select, &name.value));
            });
        }
        _ => {}
    });
    // A name in an aggregate or a window is never an alias.
    let is_window = matches!(key, Expr::Function(call) if call.over.is_some());
    if uses_alias {
        is_window || is_aggregate(key, aggregates)
    } else {
        clashes || has_subquery
    }
}

/// Whether an item of the select list has a scalar subquery, and no alias.
fn has_unnamed_subquery(select: &Select) -> bool {
    let mut found = false;
    for item in &select.projection {
        if let SelectItem::UnnamedExpr(item) = item {
            each_expr_in_scope(&mut item.clone(), &mut |part| {
                found |= matches!(part, Expr::Subquery(_))
            });
        }
    }
    found
}

/// Whether an item of the select list has a cast, and is named like `value`. A name leaves casts out.
fn has_cast(select: &Select, value: &Expr) -> bool {
    select.projection.iter().any(|item| {
        let SelectItem::UnnamedExpr(item) = item else {
            return false;
        };
        let mut is_cast = false;
        each_expr_in_scope(&mut item.clone(), &mut |part| {
            is_cast |= matches!(part, Expr::Cast { .. })
        });
        is_cast && name(item).eq_ignore_ascii_case(&name(value))
    })
}
