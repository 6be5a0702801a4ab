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

use datafusion::sql::sqlparser::ast::{Expr, Select, SelectItem, Value};
use tarn_common::same_name;

use super::grouping_names::keys;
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
