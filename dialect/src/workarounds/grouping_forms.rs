//! Forms of `GROUP BY` that DataFusion refuses or misreads.
//!
//! It takes a position in a grouping set for a constant:
//!
//! ```text
//! SELECT x FROM (VALUES (7)) AS t(x) GROUP BY ROLLUP (1) ORDER BY x
//! DataFusion: error: must appear in the GROUP BY
//! Tarn: 7; NULL
//! ```
//!
//! And an item of a `CUBE` or a `ROLLUP` may neither repeat a key nor have several:
//!
//! ```text
//! SELECT count(*) FROM (VALUES (1)) AS t(x) GROUP BY ROLLUP (x, t.x)
//! DataFusion: error: duplicate
//! Tarn: 1; 1; 1
//! ```

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, Select, SelectItem, Spanned, Value};
use tarn_common::{Error, Position, Result, same_name};

use super::group_by_all::keys_of_all;
use super::grouping_names::name;
use crate::syntax::{first_of, has_aggregate, numbered_items};

/// Rewrites such a `GROUP BY` as plain keys and `GROUPING SETS`.
pub fn simplify_grouping(select: &mut Select, aggregates: &HashSet<String>) -> Result<()> {
    let GroupByExpr::Expressions(groups, _) = &mut select.group_by else {
        if let Some(keys) = keys_of_all(&select.projection, aggregates) {
            select.group_by = GroupByExpr::Expressions(keys, Vec::new());
        }
        return Ok(());
    };
    for mut group in std::mem::take(groups) {
        hide_named_number(&group, &mut select.projection);
        if let Expr::Cube(sets) | Expr::Rollup(sets) | Expr::GroupingSets(sets) = &mut group {
            for key in sets.iter_mut().flatten() {
                resolve_position(key, &select.projection, aggregates)?;
            }
        } else if matches!(group, Expr::Value(_))
            && numbered_items(&select.projection).count() == select.projection.len()
        {
            // DataFusion resolves this position, but takes an aggregate for a repeated name.
            resolve_position(&mut group.clone(), &select.projection, aggregates)?;
        }
        match group {
            Expr::Tuple(keys) if keys.is_empty() => groups.push(Expr::GroupingSets(vec![keys])),
            Expr::Tuple(keys) => groups.extend(keys),
            other => groups.push(listed_sets(&other).map_or(other, Expr::GroupingSets)),
        }
    }
    Ok(())
}

/// If `key` is the alias of a number, keeps DataFusion from taking that number for a position.
fn hide_named_number(key: &Expr, items: &mut [SelectItem]) {
    fn is_number(value: &Expr) -> bool {
        match value {
            Expr::Nested(expr) | Expr::UnaryOp { expr, .. } => is_number(expr),
            other => {
                matches!(other, Expr::Value(literal) if matches!(literal.value, Value::Number(..)))
            }
        }
    }
    for item in items {
        if let (Expr::Identifier(name), SelectItem::ExprWithAlias { expr, alias }) = (key, item)
            && same_name(&name.value, &alias.value)
            && is_number(expr)
        {
            *expr = first_of(expr.clone(), expr.clone());
        }
    }
}

/// If `key` is a position, replaces it with that item of the select list.
fn resolve_position(
    key: &mut Expr,
    items: &[SelectItem],
    aggregates: &HashSet<String>,
) -> Result<()> {
    if let Expr::Value(literal) = &*key
        && let Value::Number(digits, _) = &literal.value
        && let Ok(position) = digits.parse::<usize>()
    {
        let mut values = numbered_items(items);
        let Some(value) = position.checked_sub(1).and_then(|index| values.nth(index)) else {
            let error = Error::new(format!(
                "the select list has no item {position} to group by"
            ));
            return Err(error.at(Position::of(key.span())));
        };
        let mut value = value.clone();
        if has_aggregate(&mut value, aggregates) {
            let error = Error::new(format!(
                "cannot group by item {position} of the select list, which has an aggregate"
            ));
            return Err(error.at(Position::of(key.span())));
        }
        *key = value;
    }
    Ok(())
}

/// The sets of a `CUBE` or a `ROLLUP`, unless DataFusion can list them itself.
fn listed_sets(group: &Expr) -> Option<Vec<Vec<Expr>>> {
    let (Expr::Cube(items) | Expr::Rollup(items)) = group else {
        return None;
    };
    let mut names = HashSet::new();
    if items
        .iter()
        .all(|item| matches!(&item[..], [key] if names.insert(name(key))))
    {
        return None;
    }
    let mut sets = vec![Vec::new()];
    for item in items {
        // A cube adds the item to every set so far, and a rollup only to the longest.
        let first = if matches!(group, Expr::Cube(_)) {
            0
        } else {
            sets.len() - 1
        };
        let longer = Vec::from_iter(
            sets[first..]
                .iter()
                .map(|set| [&set[..], &item[..]].concat()),
        );
        sets.extend(longer);
    }
    Some(sets)
}
