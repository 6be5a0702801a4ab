//! A name in `HAVING` or `QUALIFY` that is both a column and an alias of the select list.
//!
//! If the column's table has no name, DataFusion takes the alias, even inside an aggregate:
//!
//! ```text
//! SELECT count(*) FROM (SELECT s * 100 AS s FROM (SELECT 5 AS s) GROUP BY s HAVING sum(s) > 50)
//! DataFusion: 1
//! Tarn: 0
//! ```
//!
//! Otherwise it takes the column, even where that is not grouped:
//!
//! ```text
//! SELECT sum(s) AS s FROM (VALUES (5)) AS t(s) HAVING s > 1
//! DataFusion: error: must appear in the GROUP BY
//! Tarn: 5
//! ```

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, Select, SelectItem, TableFactor, Value};
use tarn_common::same_name;

use super::grouping_names::keys;
use super::join_using::has_using_join;
use crate::syntax::{
    each_expr_from_outside, each_expr_in_scope, has_alias, is_aggregate, plain_form,
};

/// Stands for an aggregate or a key while the names around it are replaced.
const SET_ASIDE: &str = "#grouped";

/// In `HAVING`, writes out each alias that is outside the aggregates and the keys.
pub fn expand_having_aliases(select: &mut Select, aggregates: &HashSet<String>) {
    let has_aliases = has_alias_in_conditions(select);
    let Some(mut condition) = select.having.take_if(|_| has_aliases) else {
        return;
    };
    let keys = Vec::from_iter(keys(select).iter().map(plain_form));
    let mut grouped = Vec::new();
    each_expr_from_outside(&mut condition, &mut |part| {
        let is_key = || !keys.is_empty() && keys.contains(&plain_form(part));
        if is_aggregate(part, aggregates) || is_key() {
            grouped.push(std::mem::replace(
                part,
                Expr::value(Value::Placeholder(SET_ASIDE.into())),
            ));
        }
    });

    let meaning = |word: &str| {
        select.projection.iter().find_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if same_name(&alias.value, word) => {
                Some(expr.clone())
            }
            _ => None,
        })
    };
    let mut grouped = grouped.into_iter();
    each_expr_in_scope(&mut condition, &mut |part| {
        let replacement = match part {
            Expr::Identifier(word) => {
                meaning(&word.value).map(|value| Expr::Nested(Box::new(value)))
            }
            Expr::Value(mark) if mark.value == Value::Placeholder(SET_ASIDE.into()) => {
                grouped.next()
            }
            _ => None,
        };
        if let Some(replacement) = replacement {
            *part = replacement;
        }
    });
    select.having = Some(condition);
}

/// Whether `HAVING` or `QUALIFY` has the name of an alias. The tables then need names, so that a
/// column comes first.
pub fn has_alias_in_conditions(select: &Select) -> bool {
    let mut found = false;
    for mut condition in select.having.iter().chain(&select.qualify).cloned() {
        each_expr_in_scope(&mut condition, &mut |part| {
            found |= matches!(part, Expr::Identifier(word) if has_alias(select, &word.value.to_lowercase()));
        });
    }
    found
}

/// Whether a table of `select` may have a column that is named like one of its aliases, and that no
/// table's name qualifies.
pub fn has_unqualified_alias(select: &Select) -> bool {
    tables(select).any(|table| match table {
        TableFactor::Derived {
            subquery,
            alias: None,
            ..
        } => {
            let Some(inner) = subquery
                .body
                .as_select()
                .filter(|_| subquery.pipe_operators.is_empty())
            else {
                return true;
            };
            let is_reused = |item: &SelectItem| match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    has_alias(select, &alias.value.to_lowercase())
                }
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    options.opt_replace.is_some()
                }
                _ => false,
            };
            inner.projection.iter().any(is_reused)
                || !tables(inner).all(is_named)
                || inner.from.clone().iter_mut().any(has_using_join)
        }
        other => !is_named(other),
    })
}

fn tables(select: &Select) -> impl Iterator<Item = &TableFactor> {
    select.from.iter().flat_map(|from| {
        from.joins
            .iter()
            .map(|join| &join.relation)
            .chain([&from.relation])
    })
}

fn is_named(table: &TableFactor) -> bool {
    matches!(
        table,
        TableFactor::Table { .. } | TableFactor::Derived { alias: Some(_), .. }
    )
}
