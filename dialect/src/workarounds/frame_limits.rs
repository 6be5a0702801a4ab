//! A `LIMIT` above two windows that look ahead. DataFusion reads enough rows for only one of them.
//!
//! ```text
//! SELECT sum(s) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) FROM (
//! SELECT id, sum(id) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS s
//! FROM (VALUES (1), (2), (3)) AS t(id)) ORDER BY id LIMIT 1
//! DataFusion: 5
//! Tarn: 8
//! ```

use datafusion::logical_expr::WindowFrameBound;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::windows::BoundedWindowAggExec;

/// Keeps a limit out of a window whose frame ends after the current row.
pub fn above_following_frames(_: &dyn ExecutionPlan, input: &dyn ExecutionPlan) -> bool {
    input
        .downcast_ref::<BoundedWindowAggExec>()
        .is_some_and(|window| {
            let mut calls = window.window_expr().iter();
            calls.any(|call| {
                matches!(
                    call.get_window_frame().end_bound,
                    WindowFrameBound::Following(_)
                )
            })
        })
}
