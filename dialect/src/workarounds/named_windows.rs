//! Windows that a `WINDOW` clause names.

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, NamedWindowDefinition, NamedWindowExpr, OrderByKind, Query, Select, SetExpr,
    WindowSpec, WindowType,
};
use tarn_common::same_name;

use crate::syntax::{each_expr_of, each_own_expr};

/// Writes out each use of a `WINDOW` clause. DataFusion finds only `OVER w` in the select list, and
/// ignores the name in `OVER (w ORDER BY x)`.
pub fn inline_windows(select: &mut Select) {
    let windows = select.named_window.clone();
    each_own_expr(select, &mut |expr| inline_window(expr, &windows));
}

/// The same for `ORDER BY`.
pub fn inline_windows_of_order(query: &mut Query) {
    let windows = if let SetExpr::Select(select) = &*query.body {
        &select.named_window[..]
    } else {
        &[]
    };
    if let Some(OrderByKind::Expressions(keys)) =
        query.order_by.as_mut().map(|order| &mut order.kind)
    {
        keys.iter_mut()
            .for_each(|key| each_expr_of(&mut key.expr, &mut |expr| inline_window(expr, windows)));
    }
}

fn inline_window(expr: &mut Expr, windows: &[NamedWindowDefinition]) {
    let Expr::Function(function) = expr else {
        return;
    };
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
        let base = own.window_name.as_ref().and_then(|name| {
            windows
                .iter()
                .find(|own| same_name(&own.0.value, &name.value))
        });
        let base = match base.map(|definition| &definition.1) {
            Some(NamedWindowExpr::WindowSpec(base)) => base.clone(),
            Some(NamedWindowExpr::NamedWindow(name)) => only(name),
            None => break,
        };
        own = WindowSpec {
            window_name: base.window_name,
            partition_by: if own.partition_by.is_empty() {
                base.partition_by
            } else {
                own.partition_by
            },
            order_by: if own.order_by.is_empty() {
                base.order_by
            } else {
                own.order_by
            },
            window_frame: own.window_frame.or(base.window_frame),
        };
    }
    function.over = Some(match own.window_name {
        // DataFusion reports it.
        Some(name) => WindowType::NamedWindow(name),
        None => WindowType::WindowSpec(own),
    });
}
