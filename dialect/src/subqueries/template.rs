//! A correlated subquery, ready to be run with the values of each outer row.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, JoinType, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore, lit,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use tarn_common::Error;
use tarn_common::batch::with_columns;

use super::extend::as_columns_of;
use super::scope::{outer_columns, substituted};
use crate::columns::columns_of;

/// What runs for each outer row.
#[derive(Debug)]
pub struct Template {
    pub plan: LogicalPlan,
    /// The outer columns that it refers to, and their places in the outer rows.
    pub parameters: Vec<(Column, usize)>,
    /// Whether an outer row for which it has no rows stays, with NULLs.
    pub keeps_unmatched: bool,
    /// The outer columns, and then its own.
    pub schema: DFSchemaRef,
}

impl Template {
    /// The largest parts that refer to nothing outside are computed once, as the node's further
    /// inputs.
    pub fn map_constant_parts(
        &self,
        mut replace: impl FnMut(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let replaced = self.plan.clone().transform_down(|plan| match plan {
            _ if outer_columns(&plan)?.is_empty() => Ok(Transformed::new(
                replace(plan)?,
                true,
                TreeNodeRecursion::Jump,
            )),
            // What it reads of itself changes with each round.
            LogicalPlan::RecursiveQuery(_) => {
                Ok(Transformed::new(plan, false, TreeNodeRecursion::Jump))
            }
            _ => Ok(Transformed::no(plan)),
        });
        Ok(replaced?.data)
    }

    /// Its plan, over the rows of its constant parts.
    pub fn over(&self, mut parts: impl Iterator<Item = Vec<RecordBatch>>) -> Result<LogicalPlan> {
        self.map_constant_parts(|part| {
            let batches = parts.next().unwrap_or_default();
            let fields = batches
                .first()
                .map_or(part.schema().fields(), |batch| batch.schema_ref().fields());
            let fields = fields
                .iter()
                .enumerate()
                .map(|(at, own)| Field::new(format!("#{at}"), own.data_type().clone(), true));
            let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
            let renamed = batches.iter().map(|rows| {
                with_columns(
                    Arc::clone(&schema),
                    rows.columns().to_vec(),
                    rows.num_rows(),
                )
            });
            let table = MemTable::try_new(
                Arc::clone(&schema),
                vec![renamed.collect::<Result<_, Error>>()?],
            )?;
            let rows =
                LogicalPlanBuilder::scan("#part", provider_as_source(Arc::new(table)), None)?;
            let columns = as_columns_of(&part, columns_of(rows.plan()));
            rows.project(columns)?.build()
        })
    }

    /// A plan from [`Self::over`], with these values for the parameters.
    pub fn bound(&self, plan: LogicalPlan, values: &[ScalarValue]) -> Result<LogicalPlan> {
        let place = |column: &Column| self.parameters.iter().position(|(own, _)| own == column);
        substituted(plan, &mut |column| {
            place(column).map(|place| lit(values[place].clone()))
        })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = Vec::from_iter(self.parameters.iter().map(|(column, _)| column.flat_name()));
        write!(f, "a subquery for each value of [{}]", names.join(", "))
    }
}
