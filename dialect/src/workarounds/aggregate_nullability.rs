//! A check that the logical and the physical plan agree on which inputs of an aggregate can be
//! NULL. Each works that out in its own way, so the check fails for valid queries.
//!
//! ```text
//! SELECT count(DISTINCT c), count(*) FROM (
//! SELECT CASE WHEN x IS NULL THEN 0 WHEN x + 1 > 1 THEN x ELSE 0 END AS c
//! FROM (VALUES (1), (NULL)) AS t(x))
//! DataFusion: error: nullability
//! Tarn: 2, 2
//! ```

use datafusion::common::config::ConfigOptions;

/// Turns the check off.
pub fn skip_nullability_check(options: &mut ConfigOptions) {
    options.execution.skip_physical_aggregate_schema_check = true;
}
