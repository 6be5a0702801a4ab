//! Which columns of a table argument a call reads, partitions by and sorts by.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tarn_common::{Error, ErrorKind, Result};
use tarn_dialect::planner::TableArgument;

/// What the columns of a call's input are for, by index.
#[derive(Debug, Default)]
pub struct Layout {
    /// The columns that the function sees, in the order that it asked for.
    pub visible: Vec<usize>,
    pub partition_by: Vec<usize>,
    /// The order is kept here because DataFusion drops a sort below a relation.
    pub order_by: Vec<(usize, SortOptions)>,
    /// The two clauses as `EXPLAIN` shows them after the function's name.
    pub description: String,
}

impl Layout {
    /// Returns the plan of the table argument cut down to the columns in use, and the layout of
    /// that plan. DataFusion would not prune columns below an extension node.
    pub fn of(table: &TableArgument, reads: Option<&[usize]>) -> Result<(LogicalPlan, Self)> {
        let width = table.schema().fields().len();
        let reads = reads.map_or_else(|| (0..width).collect(), <[_]>::to_vec);
        if reads.iter().any(|&column| column >= width) {
            return Err(Error::of_kind(
                ErrorKind::Internal,
                "the function reads a column that its table does not have",
            ));
        }

        // Keep the columns that are read, partitioned by or sorted by, in the table's order.
        let sorted_by = table.order_by.iter().map(|(column, _)| column);
        let mut used: Vec<usize> = reads
            .iter()
            .chain(&table.partition_by)
            .chain(sorted_by)
            .copied()
            .collect();
        used.sort_unstable();
        used.dedup();
        let pruned_index = |column: &usize| used.partition_point(|other| other < column);

        // A key that needs another form to be compared gets a further column.
        let schema = table.plan.schema();
        let mut columns = Vec::from_iter(
            used.iter()
                .map(|&column| Expr::from(schema.qualified_field(column))),
        );
        let mut key_index = |column: &usize| match table.key_for(*column) {
            Some(key) => {
                columns.push(key.alias(format!("#compared{}", columns.len())));
                columns.len() - 1
            }
            None => pruned_index(column),
        };

        // Restate the clauses in terms of the columns that are kept.
        let name = |column: &usize| table.plan.schema().field(*column).name().clone();
        let order = table
            .order_by
            .iter()
            .map(|(column, options)| format!("{} {options}", name(column)));
        let layout = Self {
            visible: reads.iter().map(pruned_index).collect(),
            partition_by: table.partition_by.iter().map(&mut key_index).collect(),
            order_by: table
                .order_by
                .iter()
                .map(|(column, options)| (key_index(column), *options))
                .collect(),
            description: format!(
                ", partition_by=[{}], order_by=[{}]",
                table
                    .partition_by
                    .iter()
                    .map(name)
                    .collect::<Vec<_>>()
                    .join(", "),
                order.collect::<Vec<_>>().join(", ")
            ),
        };
        Ok((
            LogicalPlanBuilder::from(Arc::clone(&table.plan))
                .project(columns)?
                .build()?,
            layout,
        ))
    }
}
