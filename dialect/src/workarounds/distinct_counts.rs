//! DataFusion answers `count(DISTINCT x)` from statistics that count one value where there may be none.
//!
//! ```text
//! SELECT count(DISTINCT x), count(DISTINCT g) FROM (VALUES (1, 'a'), (2, 'b')) AS t(x, g)
//! WHERE x = 2 AND g = 'a'
//! DataFusion: 1, 1
//! Tarn: 0, 0
//! ```

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

/// Puts a fence below a `DISTINCT` aggregate. Above a fence, numbers of distinct values are estimates.
pub fn below_distinct_counts(parent: &dyn ExecutionPlan, _: &dyn ExecutionPlan) -> bool {
    let aggregate = parent.downcast_ref::<AggregateExec>();
    aggregate.is_some_and(|aggregate| aggregate.aggr_expr().iter().any(|call| call.is_distinct()))
}
