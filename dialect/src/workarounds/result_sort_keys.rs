//! `ORDER BY` a column of the result, which DataFusion takes for something inside the select list.
//!
//! It does not find a computed item of a grouped query by its position:
//!
//! ```text
//! SELECT max(x) + 1 FROM (VALUES (1)) AS t(x) GROUP BY x ORDER BY 1
//! DataFusion: error: must appear in the GROUP BY
//! Tarn: 2
//! ```
//!
//! And where the result's column has the name of an input that another item selects, it sorts by that
//! item:
//!
//! ```text
//! SELECT -a AS a, a AS k FROM (SELECT unnest([1, 2]) AS a) ORDER BY a LIMIT 1
//! DataFusion: -1, 1
//! Tarn: -2, 2
//! ```

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, Ident, OrderByKind, PipeOperator, Query, Select, SelectItem, SetExpr, Value,
    WildcardAdditionalOptions,
};
use tarn_common::same_name;

use super::grouping_names::is_column;
use super::hidden_sort_keys::drop_after_sort;
use super::order_by_expressions::uses_alias;
use crate::syntax::{number, numbered_items, plain_form};

/// Prepares a query that is sorted by the position of a computed item without an alias, so that
/// `SELECT * FROM (its body)` can be sorted instead. Returns whether it did.
pub fn sort_by_result(query: &mut Query) -> bool {
    let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &mut query.order_by) else {
        return false;
    };
    let OrderByKind::Expressions(keys) = &mut order.kind else {
        return false;
    };
    if matches!(select.distinct, Some(Distinct::On(_)))
        || !keys
            .iter()
            .any(|key| is_computed_position(select, &key.expr))
    {
        return false;
    }

    // Each key becomes an alias or a position. One that is not selected gets a hidden column.
    let has_wildcard = numbered_items(&select.projection).count() < select.projection.len();
    let has_replacement = select.projection.iter().any(|item| match item {
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            options.opt_replace.is_some()
        }
        _ => false,
    });
    let mut outer_keys = Vec::new();
    let mut hidden = Vec::new();
    for key in keys.iter().map(|key| &key.expr) {
        let uses_alias = uses_alias(select, &mut key.clone());
        let is_distinct = select.distinct == Some(Distinct::Distinct);
        let is_key = |item: &Expr| {
            item == key
                || is_distinct
                    && !matches!(key, Expr::CompoundIdentifier(_))
                    && plain_form(item) == plain_form(key)
        };
        outer_keys.push(match key {
            Expr::Value(_) => key.clone(),
            Expr::Identifier(_) if uses_alias => key.clone(),
            _ if uses_alias => return false,
            _ if let Some(index) = numbered_items(&select.projection).position(is_key) => {
                number(index + 1)
            }
            // The name may be that of a column behind a `*`, or of a computed one.
            Expr::Identifier(name)
                if has_wildcard
                    || name.quote_style.is_some() && name.value.contains(['(', ' ']) =>
            {
                return false;
            }
            _ if is_distinct || has_replacement => return false,
            _ => {
                let alias = Ident::with_quote('"', format!("#order{}", hidden.len()));
                hidden.push((key.clone(), alias.clone()));
                Expr::Identifier(alias)
            }
        });
    }

    for (key, outer) in keys.iter_mut().zip(outer_keys) {
        key.expr = outer;
    }
    let items = hidden
        .iter()
        .cloned()
        .map(|(expr, alias)| SelectItem::ExprWithAlias { expr, alias });
    select.projection.extend(items);
    drop_after_sort(query, hidden.into_iter().map(|(_, alias)| alias).collect());
    true
}

fn is_computed_position(select: &Select, key: &Expr) -> bool {
    let Expr::Value(literal) = key else {
        return false;
    };
    let Value::Number(digits, _) = &literal.value else {
        return false;
    };
    let is_computed =
        |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(value) if !is_column(value));
    let numbered = numbered_items(&select.projection).count();
    match digits
        .parse::<usize>()
        .ok()
        .and_then(|position| position.checked_sub(1))
    {
        Some(index) if index < numbered => is_computed(&select.projection[index]),
        // After a `*`, it may be any item.
        _ => select.projection[numbered..].iter().any(is_computed),
    }
}

/// Whether an item renames a column whose name is another item's alias. The tables then need names,
/// so that the two differ.
pub fn reuses_renamed_name(items: &[SelectItem]) -> bool {
    let aliased = || {
        items.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } => Some((expr, &alias.value)),
            _ => None,
        })
    };
    aliased().any(|(value, new_name)| match value {
        Expr::Identifier(column) if !same_name(&column.value, new_name) => {
            aliased().any(|(_, alias)| same_name(alias, &column.value))
        }
        _ => false,
    })
}

/// Puts `|> SELECT *` between such a select list and a `|> ORDER BY`, which then finds no expression to
/// take a name for.
pub fn separate_piped_sorts(query: &mut Query) {
    for operator in std::mem::take(&mut query.pipe_operators) {
        if let (Some(PipeOperator::Select { exprs }), PipeOperator::OrderBy { .. }) =
            (query.pipe_operators.last(), &operator)
            && reuses_renamed_name(exprs)
        {
            let exprs = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
            query.pipe_operators.push(PipeOperator::Select { exprs });
        }
        query.pipe_operators.push(operator);
    }
}
