//! The function library: what Tarn adds to DataFusion's scalar functions, and what it replaces.

mod at_time_zone;
mod coalesce;
mod concat;
mod date_bin;
mod date_pattern;
mod now;
mod size_limit;
mod substr;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;

pub use self::at_time_zone::lower_time_zone;
pub use self::date_pattern::java_pattern_as_strftime;
pub use self::size_limit::with_size_limit;
pub use self::substr::SubstringSyntax;

/// Each function of the library. One that has the name or an alias of DataFusion's replaces it.
pub fn all() -> [Arc<ScalarUDF>; 7] {
    [
        at_time_zone::function(),
        coalesce::function(),
        concat::function(),
        date_bin::function(),
        date_pattern::function(),
        now::function(),
        substr::function(),
    ]
    .map(Arc::new)
}
