//! Windows that a `WINDOW` clause names.
//!
//! DataFusion ignores the name in `OVER (w ORDER BY x)`:
//!
//! ```text
//! SELECT count(*) OVER (w ORDER BY x) FROM (VALUES (1), (2)) AS t(x)
//! WINDOW w AS (PARTITION BY x) ORDER BY x
//! DataFusion: 1; 2
//! Tarn: 1; 1
//! ```
//!
//! And it resolves `OVER w` only in the select list:
//!
//! ```text
//! SELECT x FROM (VALUES (1), (2)) AS t(x) WINDOW w AS (ORDER BY x DESC) ORDER BY rank() OVER w
//! DataFusion: error: Invalid function 'rank'
//! Tarn: 2; 1
//! ```

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, NamedWindowDefinition, NamedWindowExpr, OrderByKind, Query, Select, SetExpr,
    WindowSpec, WindowType,
};
use tarn_common::same_name;

use crate::syntax::{each_expr_in_scope, each_select_expr};

/// Replaces each use of a named window in `select` with its definition.
pub fn inline_windows(select: &mut Select) {
    let windows = select.named_window.clone();
    each_select_expr(select, &mut |expr| inline_window(expr, &windows));
}

/// Replaces each use of a named window in the `ORDER BY` of `query` with its definition.
pub fn inline_windows_of_order(query: &mut Query) {
    let windows = if let SetExpr::Select(select) = &*query.body {
        &select.named_window[..]
    } else {
        &[]
    };
    if let Some(OrderByKind::Expressions(keys)) =
        query.order_by.as_mut().map(|order| &mut order.kind)
    {
        for key in keys {
            each_expr_in_scope(&mut key.expr, &mut |expr| inline_window(expr, windows));
        }
    }
}

fn inline_window(expr: &mut Expr, windows: &[NamedWindowDefinition]) {
    let Expr::Function(function) = expr else {
        return;
    };
    let reference_to = |name: &Ident| WindowSpec {
        window_name: Some(name.clone()),
        partition_by: Vec::new(),
        order_by: Vec::new(),
        window_frame: None,
    };
    let mut spec = match function.over.take() {
        Some(WindowType::WindowSpec(spec)) => spec,
        Some(WindowType::NamedWindow(name)) => reference_to(&name),
        None => return,
    };

    // A definition may build on another, so follow the chain and inherit each clause that is
    // missing. There are at most as many steps as definitions, so that a cycle ends.
    for _ in windows {
        let base = spec.window_name.as_ref().and_then(|name| {
            windows
                .iter()
                .find(|definition| same_name(&definition.0.value, &name.value))
        });
        let base = match base.map(|definition| &definition.1) {
            Some(NamedWindowExpr::WindowSpec(base)) => base.clone(),
            Some(NamedWindowExpr::NamedWindow(name)) => reference_to(name),
            None => break,
        };
        spec = WindowSpec {
            window_name: base.window_name,
            partition_by: if spec.partition_by.is_empty() {
                base.partition_by
            } else {
                spec.partition_by
            },
            order_by: if spec.order_by.is_empty() {
                base.order_by
            } else {
                spec.order_by
            },
            window_frame: spec.window_frame.or(base.window_frame),
        };
    }
    function.over = Some(match spec.window_name {
        // The name is undefined or part of a cycle. DataFusion reports the error.
        Some(name) => WindowType::NamedWindow(name),
        None => WindowType::WindowSpec(spec),
    });
}
