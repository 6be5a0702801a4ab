//! Where an expression means something else in Tarn than in stock DataFusion.

mod aggregates;
mod analyzer;
mod casts;
mod dates;
mod decimals;
mod division;
mod filters;
mod intervals;
mod lists;
mod namesakes;
mod nested;
mod overflow;
mod patterns;
mod recursion;
mod sizes;
mod sliding;
mod time;
mod types;
mod zeros;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Volatility};

pub use self::aggregates::corrected;
pub use self::analyzer::{Coercion, settled};
pub use self::casts::{Narrow, shortest_digits};
pub use self::dates::{KeepHours, date_functions};
pub use self::decimals::DecimalLiterals;
pub use self::division::{Divide, Division};
pub use self::filters::PushDownFilters;
pub use self::intervals::{ScaledIntervals, interval_functions};
pub use self::namesakes::AroundNamesakes;
pub use self::nested::FieldCase;
pub use self::overflow::Checked;
pub use self::patterns::similar_to;
pub use self::sizes::bounded;
pub use self::time::{declared_casts, lower_time_zone, time_functions};
pub use self::types::{Types, data_type, type_name};
use crate::{Error, Result};

/// Refuses an expression that needs more than one row to be computed, saying `place` may not.
pub fn row_wise(expr: &Expr, place: &str) -> Result<()> {
    let spans_rows =
        expr.exists(|expr| Ok(matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_))))?;
    if spans_rows {
        return Err(Error::new(format!("{place} cannot hold an aggregate, a window function or unnest")));
    }
    Ok(())
}

/// A call in `expr` whose value depends on when it is made, such as `now()`.
pub fn changing_call(expr: &Expr) -> Option<Expr> {
    let mut found = None;
    let _ = expr.exists(|part| {
        let changes =
            matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable);
        found = changes.then(|| part.clone());
        Ok(changes)
    });
    found
}
