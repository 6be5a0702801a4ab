//! Two items of a select list that DataFusion gives one name.
//!
//! ```text
//! SELECT x, CAST(x AS TEXT) FROM (VALUES (1)) AS t(x)
//! DataFusion: error: Projections require unique expression names
//! Tarn: 1, 1
//! ```
//!
//! DataFusion refuses two columns of one name. It gives every subquery the same name, and a cast
//! the name of its operand.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/4478>

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, Select, SelectItem, SelectItemQualifiedWildcardKind, TableFactor,
    TableWithJoins, Value, WildcardAdditionalOptions,
};

use crate::syntax::each_expr_in_scope;

/// Gives an alias to each select item whose name would repeat another's. The alias ends in the
/// item's position, so in `SELECT 0, 0` the second column is `0_2`.
pub fn alias_repeated_names(items: &mut [SelectItem]) {
    let aliases = items.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.to_lowercase()),
        _ => None,
    });
    let aliases: HashSet<_> = aliases.collect();
    let columns = items.iter().filter_map(|item| match item {
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last(),
        SelectItem::UnnamedExpr(Expr::Identifier(column)) => Some(column),
        _ => None,
    });
    let columns: HashSet<_> = columns.map(|column| column.value.to_lowercase()).collect();
    let mut seen = HashSet::new();
    let normalize = |text: &str| text.replace(['(', ')', '"'], "").to_lowercase();
    for (item, position) in items.iter_mut().zip(1..) {
        let SelectItem::UnnamedExpr(expr) = item else {
            continue;
        };

        // Work out the name that DataFusion would give the item, closely enough to find repeats.
        let mut bare = expr.clone();
        each_expr_in_scope(&mut bare, &mut |part| {
            if let Expr::Cast { expr, .. } | Expr::Nested(expr) = part {
                *part = std::mem::replace(&mut **expr, Expr::value(Value::Null));
            } else if let Expr::TypedString(typed) = part {
                *part = Expr::Value(typed.value.clone());
            }
        });
        let named = &bare;
        let text = match named {
            Expr::Subquery(_) => "subquery".into(),
            Expr::Exists { .. } => "exists".into(),
            Expr::InSubquery { expr, .. } => format!("{expr} in").to_lowercase(),
            other => normalize(&other.to_string()),
        };
        let column = if let Expr::CompoundIdentifier(parts) = named {
            parts.last()
        } else {
            None
        };
        let column = column.map(|column| column.value.to_lowercase());

        // A subquery may also be named after its own first column.
        let inner = if let Expr::Subquery(query) = named {
            query.body.as_select()
        } else {
            None
        };
        let inner = inner
            .and_then(|select| select.projection.first())
            .map(|item| normalize(&item.to_string()));

        // Record both names, even if the first is a repeat already.
        let is_new = seen.insert(text.clone());
        let is_inner_new = inner.is_none_or(|inner| {
            let unqualified = inner.rsplit('.').next().unwrap_or_default();
            !columns.contains(unqualified) && seen.insert(inner)
        });
        let clashes_with_alias = column
            .as_ref()
            .is_some_and(|column| aliases.contains(column));
        if !is_new || !is_inner_new || clashes_with_alias {
            let alias = Ident::with_quote('"', format!("{}_{position}", column.unwrap_or(text)));
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias,
            };
        }
    }
}

/// Gives an alias to each column that a `*` of the select list has too, as in `SELECT x, * FROM t`.
/// The query must be the outermost, so that every column comes from its own tables.
pub fn alias_beside_wildcard(select: &mut Select) {
    let tables = Vec::from_iter(select.from.iter().flat_map(table_names));
    let is_whole = |options: &WildcardAdditionalOptions| options.to_string().is_empty();
    let has_all = select
        .projection
        .iter()
        .any(|item| matches!(item, SelectItem::Wildcard(options) if is_whole(options)));
    let starred = select.projection.iter().filter_map(|item| match item {
        SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(table),
            options,
        ) if is_whole(options) => last_part(table),
        _ => None,
    });
    let starred = if has_all { tables } else { starred.collect() };
    let is_only_table = matches!(&select.from[..], [from] if from.joins.is_empty());

    for (item, position) in select.projection.iter_mut().zip(1..) {
        let SelectItem::UnnamedExpr(expr) = item else {
            continue;
        };
        let column = match &*expr {
            Expr::Identifier(column) if has_all || is_only_table && !starred.is_empty() => column,
            Expr::CompoundIdentifier(parts)
                if let [table, column] = &parts[..]
                    && starred.contains(&table.value.to_lowercase()) =>
            {
                column
            }
            _ => continue,
        };
        *item = SelectItem::ExprWithAlias {
            alias: Ident::with_quote('"', format!("{}_{position}", column.value)),
            expr: expr.clone(),
        };
    }
}

/// The names by which a query can qualify the columns of `from`.
fn table_names(from: &TableWithJoins) -> impl Iterator<Item = String> {
    let joined = from.joins.iter().map(|join| &join.relation);
    joined
        .chain([&from.relation])
        .filter_map(|table| match table {
            TableFactor::Table {
                alias: Some(alias), ..
            }
            | TableFactor::Derived {
                alias: Some(alias), ..
            } => Some(alias.name.value.to_lowercase()),
            TableFactor::Table { name, .. } => last_part(name),
            _ => None,
        })
}

fn last_part(name: &ObjectName) -> Option<String> {
    Some(name.0.last()?.as_ident()?.value.to_lowercase())
}
