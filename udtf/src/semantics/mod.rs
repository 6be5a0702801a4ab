//! Where an expression means something else in Tarn than in stock DataFusion.

mod aggregates;
mod dates;
mod division;
mod nested;
mod overflow;
mod recursion;
mod sizes;
mod sliding;
mod time;
mod types;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;

pub use self::aggregates::corrected;
pub use self::dates::{KeepHours, date_functions};
pub use self::division::{Divide, Division};
pub use self::nested::FieldCase;
pub use self::overflow::{Checked, checked};
pub use self::sizes::bounded;
pub use self::time::{Microseconds, declared_casts, lower_time_zone, time_functions};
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
