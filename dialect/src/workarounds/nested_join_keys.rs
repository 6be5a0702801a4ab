//! A join sends its scan a filter with the least and the greatest key. DataFusion cannot find those
//! among maps, and fails.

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
