//! Two items of a select list that DataFusion gives one name.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem};

/// DataFusion refuses two columns of one name. It calls every subquery the same, and a cast what
/// its operand is called. So in `SELECT 0, 0` the second gets a name of its own.
pub fn name_repeats(items: &mut [SelectItem]) {
    let aliases = items.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.to_lowercase()),
        _ => None,
    });
    let (aliases, mut seen): (HashSet<_>, _) = (aliases.collect(), HashSet::new());
    let plain = |text: &str| text.replace(['(', ')', '"'], "").to_lowercase();
    for (item, place) in items.iter_mut().zip(1..) {
        let SelectItem::UnnamedExpr(expr) = item else {
            continue;
        };
        let mut named = &*expr;
        while let Expr::Cast { expr, .. } | Expr::Nested(expr) = named {
            named = expr;
        }
        let text = match named {
            Expr::Subquery(_) => "subquery".into(),
            Expr::Exists { .. } => "exists".into(),
            Expr::InSubquery { expr, .. } => format!("{expr} in").to_lowercase(),
            other => plain(&other.to_string()),
        };
        let column = if let Expr::CompoundIdentifier(parts) = named {
            parts.last()
        } else {
            None
        };
        let column = column.map(|column| column.value.to_lowercase());
        // Or it goes by the name of its own column.
        let inner = if let Expr::Subquery(query) = named {
            query.body.as_select()
        } else {
            None
        };
        let inner = inner
            .and_then(|select| select.projection.first())
            .map(|item| plain(&item.to_string()));
        if !(seen.insert(text.clone()) & inner.is_none_or(|inner| seen.insert(inner)))
            || column
                .as_ref()
                .is_some_and(|column| aliases.contains(column))
        {
            let alias = Ident::with_quote('"', format!("{}_{place}", column.unwrap_or(text)));
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias,
            };
        }
    }
}
