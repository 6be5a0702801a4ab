//! Standard SQL that DataFusion's planner refuses or misreads, put in words that it takes.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{
    DataType, Distinct, Expr, GroupByExpr, Ident, LimitClause, NamedWindowDefinition, NamedWindowExpr, Offset,
    OffsetRows, OrderByKind, Query, Select, SelectItem, SetExpr, UnaryOperator, Value, WindowSpec, WindowType,
};

use crate::same_name;
use crate::syntax::{call, each_expr, each_expr_of, each_own_expr};

fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub fn has_alias(select: &Select, name: &str) -> bool {
    select.projection.iter().any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == name))
}

/// DataFusion refuses two columns of one name. It calls every subquery the same, and a cast what its
/// operand is called. So in `SELECT 0, 0` the second gets a name of its own.
pub fn name_repeats(items: &mut [SelectItem]) {
    let aliases = items.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.to_lowercase()),
        _ => None,
    });
    let (aliases, mut seen): (HashSet<_>, _) = (aliases.collect(), HashSet::new());
    let plain = |text: &str| text.replace(['(', ')', '"'], "").to_lowercase();
    for (item, place) in items.iter_mut().zip(1..) {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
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
        let column = if let Expr::CompoundIdentifier(parts) = named { parts.last() } else { None };
        let column = column.map(|column| column.value.to_lowercase());
        // Or it goes by the name of its own column.
        let inner = if let Expr::Subquery(query) = named { query.body.as_select() } else { None };
        let inner = inner.and_then(|select| select.projection.first()).map(|item| plain(&item.to_string()));
        if !(seen.insert(text.clone()) & inner.is_none_or(|inner| seen.insert(inner)))
            || column.as_ref().is_some_and(|column| aliases.contains(column))
        {
            let alias = Ident::with_quote('"', format!("{}_{place}", column.unwrap_or(text)));
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }
}

/// Writes out each use of a `WINDOW` clause. DataFusion finds only `OVER w` in the select list, and
/// ignores the name in `OVER (w ORDER BY x)`.
pub fn inline_windows(select: &mut Select) {
    let windows = select.named_window.clone();
    each_own_expr(select, &mut |expr| inline_window(expr, &windows));
}

/// The same for `ORDER BY`.
pub fn inline_windows_of_order(query: &mut Query) {
    let windows = if let SetExpr::Select(select) = &*query.body { &select.named_window[..] } else { &[] };
    if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
        keys.iter_mut().for_each(|key| each_expr_of(&mut key.expr, &mut |expr| inline_window(expr, windows)));
    }
}

fn inline_window(expr: &mut Expr, windows: &[NamedWindowDefinition]) {
    let Expr::Function(function) = expr else { return };
    let only = |name: &Ident| WindowSpec {
        window_name: Some(name.clone()),
        partition_by: Vec::new(),
        order_by: Vec::new(),
        window_frame: None,
    };
    let mut own = match function.over.take() {
        Some(WindowType::WindowSpec(own)) => own,
        Some(WindowType::NamedWindow(name)) => only(&name),
        None => return,
    };
    // As many steps as there are definitions, so that a circle of them ends.
    for _ in windows {
        let base =
            own.window_name.as_ref().and_then(|name| windows.iter().find(|own| same_name(&own.0.value, &name.value)));
        let base = match base.map(|definition| &definition.1) {
            Some(NamedWindowExpr::WindowSpec(base)) => base.clone(),
            Some(NamedWindowExpr::NamedWindow(name)) => only(name),
            None => break,
        };
        own = WindowSpec {
            window_name: base.window_name,
            partition_by: if own.partition_by.is_empty() { base.partition_by } else { own.partition_by },
            order_by: if own.order_by.is_empty() { base.order_by } else { own.order_by },
            window_frame: own.window_frame.or(base.window_frame),
        };
    }
    function.over = Some(match own.window_name {
        // DataFusion reports it.
        Some(name) => WindowType::NamedWindow(name),
        None => WindowType::WindowSpec(own),
    });
}

/// `FETCH FIRST n ROWS ONLY` as `LIMIT n`.
pub fn fetch_as_limit(query: &mut Query) {
    let offset = match &query.limit_clause {
        Some(LimitClause::LimitOffset { limit: None, offset, limit_by }) if limit_by.is_empty() => offset.clone(),
        None => None,
        Some(_) => return,
    };
    if let Some(fetch) = query.fetch.take_if(|fetch| !fetch.percent && !fetch.with_ties) {
        let limit = Some(fetch.quantity.unwrap_or_else(|| number(1)));
        query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
    }
}

/// DataFusion drops the `ORDER BY` of a subquery that has no `LIMIT` or `OFFSET`.
pub fn keep_order(query: &mut Query) {
    if let LimitClause::LimitOffset { offset, .. } =
        query.limit_clause.get_or_insert(LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() })
    {
        offset.get_or_insert_with(|| Offset { value: number(0), rows: OffsetRows::None });
    }
}

/// Inside `[a, b]`, DataFusion does not see the columns of an outer query.
pub fn array_as_call(expr: &mut Expr) {
    if let Expr::Array(array) = expr
        && array.elem.iter().any(|item| !matches!(item, Expr::Value(_) | Expr::Array(_)))
    {
        *expr = call("make_array", std::mem::take(&mut array.elem));
    }
}

/// A number that is cast to a decimal keeps all its digits, of which a float has room for 17.
pub fn keep_digits(cast: &mut Expr) {
    let Expr::Cast { expr, data_type: DataType::Decimal(_) | DataType::Numeric(_) | DataType::Dec(_), .. } = cast
    else {
        return;
    };
    let unsigned = if let Expr::UnaryOp { op: UnaryOperator::Minus, expr } = &**expr { expr } else { &*expr };
    if let Expr::Value(literal) = &**unsigned
        && matches!(&literal.value, Value::Number(digits, _) if digits.len() > 15 && !digits.contains(['e', 'E', '_']))
    {
        **expr = Expr::value(Value::SingleQuotedString(expr.to_string()));
    }
}

/// Sorts by the position of an expression of the select list, where DataFusion would not find it: after
/// `DISTINCT`, and in `SELECT sum(x) AS x ... ORDER BY sum(x)`. Names must be in lower case already.
pub fn order_by_position(query: &mut Query) {
    let (SetExpr::Select(select), Some(order_by)) = (&*query.body, &mut query.order_by) else { return };
    let OrderByKind::Expressions(keys) = &mut order_by.kind else { return };
    let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(groups, _) if groups.is_empty());
    // Positions are unknown after a `*`.
    let items = select.projection.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Value(_))) {
        // In ORDER BY an alias hides a column, so the same words may mean something else there.
        let mut uses_alias = false;
        each_expr(&mut key.expr, &mut |part| {
            uses_alias |= matches!(part, Expr::Identifier(name) if has_alias(select, &name.value))
        });
        let is_needed = match uses_alias {
            true => is_grouped && matches!(key.expr, Expr::Function(_)),
            false => select.distinct == Some(Distinct::Distinct),
        };
        if let Some(index) = items.clone().position(|item| *item == key.expr).filter(|_| is_needed) {
            key.expr = number(index + 1);
        }
    }
}
