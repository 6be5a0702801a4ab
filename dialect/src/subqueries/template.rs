//! A correlated subquery, ready to be run with the values of each outer row.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, Result, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use tarn_common::Error;
use tarn_common::batch::with_columns;

use super::extend::as_columns_of;
use crate::columns::columns_of;
use crate::scope::{outer_columns, substituted};

/// The plan of a correlated subquery, whose outer columns are parameters.
#[derive(Debug)]
pub struct SubqueryTemplate {
    pub plan: LogicalPlan,
    /// The outer columns that the plan refers to, each with its index in the outer rows.
    pub parameters: Vec<(Column, usize)>,
    /// Whether an outer row is kept, with NULLs, when the subquery returns no rows for it.
    pub keeps_unmatched: bool,
    /// The outer columns, followed by the subquery's.
    pub schema: DFSchemaRef,
}

impl SubqueryTemplate {
    /// Returns the plan with `replace` applied to each largest part that refers to no outer column.
    /// Such a part is computed once, as a further input of the node.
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
            // Its work table changes with each iteration, though it refers to no outer column.
            LogicalPlan::RecursiveQuery(_) => {
                Ok(Transformed::new(plan, false, TreeNodeRecursion::Jump))
            }
            _ => Ok(Transformed::no(plan)),
        });
        Ok(replaced?.data)
    }

    /// Returns the plan with each uncorrelated part replaced by a scan of its computed rows.
    /// `parts` has those rows, in the order that [`Self::map_constant_parts`] visits them.
    pub fn over(&self, mut parts: impl Iterator<Item = Vec<RecordBatch>>) -> Result<LogicalPlan> {
        self.map_constant_parts(|part| {
            let batches = parts.next().unwrap_or_default();
            let fields = batches
                .first()
                .map_or(part.schema().fields(), |batch| batch.schema_ref().fields());
            let fields = fields.iter().enumerate().map(|(index, field)| {
                Field::new(format!("#{index}"), field.data_type().clone(), true)
            });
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

            // Scan them under positional names, and then restore the names that the plan expects.
            let rows =
                LogicalPlanBuilder::scan("#part", provider_as_source(Arc::new(table)), None)?;
            let columns = as_columns_of(&part, columns_of(rows.plan()));
            rows.project(columns)?.build()
        })
    }

    /// Substitutes `values` for the parameters, in a plan that came from [`Self::over`].
    pub fn bound(&self, plan: LogicalPlan, values: &[ScalarValue]) -> Result<LogicalPlan> {
        let index_of = |column: &Column| {
            self.parameters
                .iter()
                .position(|(parameter, _)| parameter == column)
        };
        substituted(plan, &mut |column| {
            index_of(column).map(|index| lit(values[index].clone()))
        })
    }
}

impl fmt::Display for SubqueryTemplate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = Vec::from_iter(self.parameters.iter().map(|(column, _)| column.flat_name()));
        write!(f, "a subquery for each value of [{}]", names.join(", "))
    }
}
