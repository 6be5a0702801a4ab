//! Keeps a filter on the column that it was written for.
//!
//! ```text
//! COPY (SELECT 1 AS k, 2 AS next) TO 'ambiguous_a.parquet';
//! COPY (SELECT 2 AS k) TO 'ambiguous_b.parquet';
//! CREATE EXTERNAL TABLE a STORED AS PARQUET LOCATION 'ambiguous_a.parquet';
//! CREATE EXTERNAL TABLE b STORED AS PARQUET LOCATION 'ambiguous_b.parquet';
//! SELECT a.k, b.k FROM a JOIN b ON a.next = b.k JOIN b AS c ON c.k = b.k
//! DataFusion: (no rows)
//! Tarn: 1, 2
//! ```
//!
//! In a physical plan, columns have no table qualifier, and DataFusion pushes a filter down by the
//! names of its columns. Above a join of two tables that both have a `k`, it may pick the wrong
//! one. Here the filter that the second join derives for `b.k` skips the file of `a`.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/25244>

use std::collections::HashSet;

use datafusion::physical_plan::ExecutionPlan;

/// Stops filters above every operator whose input or output has two columns of one name.
pub fn above_ambiguous_columns(_: &dyn ExecutionPlan, operator: &dyn ExecutionPlan) -> bool {
    let inputs = operator.children();
    has_ambiguous_columns(operator) || inputs.iter().any(|input| has_ambiguous_columns(&***input))
}

fn has_ambiguous_columns(plan: &dyn ExecutionPlan) -> bool {
    let schema = plan.schema();
    let mut names = HashSet::new();
    !schema
        .fields()
        .iter()
        .all(|field| names.insert(field.name()))
}
