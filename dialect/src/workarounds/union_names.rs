//! A union of which all inputs but one turn out to be empty. DataFusion then looks for the union's
//! column names in that input.
//!
//! ```text
//! (SELECT 1 AS a LIMIT 0) UNION ALL (SELECT x FROM (VALUES (2)) AS t(x) ORDER BY x LIMIT 1)
//! DataFusion: error: No field named a
//! Tarn: 2
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{LogicalPlan, Projection};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::columns::columns_of;

/// Gives each input of a union the union's column names.
pub fn name_union_inputs(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Union(union) = &mut plan else {
        return Ok(Transformed::no(plan));
    };
    for input in &mut union.inputs {
        if !is_empty(input) && input.schema().columns() != union.schema.columns() {
            let columns = columns_of(input).into_iter().zip(union.schema.iter());
            let columns = columns.map(|(column, (qualifier, field))| {
                column.alias_qualified(qualifier.cloned(), field.name())
            });
            let projection = Projection::try_new(columns.collect(), Arc::clone(input))?;
            *input = Arc::new(LogicalPlan::Projection(projection));
        }
    }
    Ok(Transformed::yes(plan))
}

/// Runs DataFusion's rule that drops empty inputs. The others are named again first, since the
/// optimizer drops an alias that only takes away a qualifier.
pub fn name_last_input(
    stock: &dyn OptimizerRule,
    mut plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    if matches!(&plan, LogicalPlan::Union(union) if union.inputs.iter().any(|input| is_empty(input)))
    {
        plan = name_union_inputs(plan)?.data;
    }
    stock.rewrite(plan, config)
}

fn is_empty(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::EmptyRelation(rows) if !rows.produce_one_row)
}
