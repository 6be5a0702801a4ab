//! A `RANGE` frame that ends before its row is computed without waiting for the next batch. But the
//! frame of a NULL has all NULLs:
//!
//! ```text
//! SET datafusion.execution.batch_size = 2;
//! SELECT count(*) OVER (ORDER BY nullif(x, x) RANGE BETWEEN 1 PRECEDING AND 1 PRECEDING) AS n
//! FROM range(3) AS t(x) ORDER BY n
//! DataFusion: 2; 2; 3
//! Tarn: 3; 3; 3
//! ```

use datafusion::sql::sqlparser::ast::{Expr, WindowFrameBound, WindowFrameUnits, WindowType};

use crate::syntax::if_else;

/// Gives the rows whose key is NULL a frame that ends at the current row, and so at their last peer.
pub fn wait_for_null_peers(expr: &mut Expr) {
    let Expr::Function(call) = expr else {
        return;
    };
    let Some(WindowType::WindowSpec(window)) = &call.over else {
        return;
    };
    let (Some(frame), [key]) = (&window.window_frame, &window.order_by[..]) else {
        return;
    };
    let ends_early = matches!(frame.end_bound, Some(WindowFrameBound::Preceding(Some(_))));
    if frame.units != WindowFrameUnits::Range || !ends_early {
        return;
    }

    let mut whole = window.clone();
    if let Some(frame) = &mut whole.window_frame {
        frame.end_bound = Some(WindowFrameBound::CurrentRow);
    }
    let mut of_nulls = call.clone();
    of_nulls.over = Some(WindowType::WindowSpec(whole));
    let is_null = Expr::IsNull(Box::new(key.expr.clone()));
    *expr = if_else(is_null, Expr::Function(of_nulls), expr.clone());
}
