//! A join sends its scan a filter with the least and the greatest key. DataFusion cannot find those
//! among maps, and fails:
//!
//! ```text
//! COPY (SELECT value AS k FROM range(3)) TO 'nested_join_keys.parquet';
//! CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'nested_join_keys.parquet';
//! SELECT count(*) FROM (SELECT k FROM t LIMIT 1) AS a JOIN t AS b ON MAP {a.k: 1} = MAP {b.k: 1}
//! DataFusion: error: Min/Max accumulator not implemented
//! Tarn: 1
//! ```

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

/// Stops filters below a join that has a nested key.
pub fn below_nested_keys(parent: &dyn ExecutionPlan, _: &dyn ExecutionPlan) -> bool {
    parent.downcast_ref::<HashJoinExec>().is_some_and(|join| {
        let schema = join.left().schema();
        let mut types = join.on().iter().flat_map(|(key, _)| key.data_type(&schema));
        types.any(|data_type| data_type.is_nested())
    })
}
