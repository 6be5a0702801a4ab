//! A call of a table function, as the planner hands it to [`Names`](super::Names).

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tarn_common::{Name, Position, Result, column_index};

use crate::helper::Helper;
use crate::interval_lengths::holds_intervals;

/// A call as it was written, with its arguments evaluated.
#[derive(Debug, Clone)]
pub struct Call {
    /// The function.
    pub name: Name,
    /// In the order written.
    pub arguments: Vec<Argument>,
}

/// One argument of a [`Call`].
#[derive(Debug, Clone)]
pub struct Argument {
    /// The name before `=>`.
    pub name: Option<String>,
    /// What was passed.
    pub value: Value,
    /// Where the argument stands in the statement.
    pub position: Option<Position>,
}

/// What an [`Argument`] passes.
#[derive(Debug, Clone)]
pub enum Value {
    /// `TABLE(...)`
    Table(TableArgument),
    /// A constant.
    Scalar(ScalarValue),
}

/// `TABLE(...)` with its clauses.
#[derive(Debug, Clone)]
pub struct TableArgument {
    /// The columns of `schema`, then the computed keys.
    pub plan: Arc<LogicalPlan>,
    /// The columns that the function sees.
    pub schema: SchemaRef,
    /// The keys of `PARTITION BY`, as columns of `plan`.
    pub partition_by: Vec<usize>,
    /// The keys of `ORDER BY`, as columns of `plan`.
    pub order_by: Vec<(usize, SortOptions)>,
}

impl TableArgument {
    /// The function sees the first `visible` columns of `plan`. The rest are computed keys.
    pub(crate) fn new(
        plan: LogicalPlan,
        visible: usize,
        partition_by: Vec<usize>,
        order_by: Vec<(usize, SortOptions)>,
    ) -> Self {
        let fields = plan.schema().fields()[..visible]
            .iter()
            .map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self {
            plan: Arc::new(plan),
            schema,
            partition_by,
            order_by,
        }
    }

    /// `TABLE(rows)`, with no clauses.
    pub fn of(rows: LogicalPlan) -> Self {
        let width = rows.schema().fields().len();
        Self::new(rows, width, Vec::new(), Vec::new())
    }

    /// Its columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The index of the column called `name`, in any letter case.
    pub fn column(&self, name: &str) -> Result<usize> {
        column_index(&self.schema, name)
    }

    /// The columns that it is partitioned by, each once, without the computed keys.
    pub fn partition_columns(&self) -> Vec<usize> {
        let keys = self.partition_by.iter().enumerate();
        keys.filter(|&(index, key)| {
            *key < self.schema.fields().len() && !self.partition_by[..index].contains(key)
        })
        .map(|(_, key)| *key)
        .collect()
    }

    /// What stands for a column of `plan` as a key, if Arrow would sort or split its values in another
    /// way than a query does.
    pub fn key_for(&self, column: usize) -> Option<Expr> {
        let (qualifier, field) = self.plan.schema().qualified_field(column);
        let helper = match field.data_type() {
            other if other.is_floating() => Helper::Canonical,
            other if other.is_nested() || holds_intervals(other) => Helper::SortKey,
            _ => return None,
        };
        Some(helper.call([Expr::from((qualifier, field))]))
    }

    /// Its rows as a plan, for a function that treats each row alone and so ignores the clauses.
    pub fn rows(&self) -> Result<LogicalPlan> {
        Ok(LogicalPlanBuilder::from(Arc::clone(&self.plan))
            .select(0..self.schema.fields().len())?
            .build()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partition_columns_leave_out_repeats_and_computed_keys() {
        use datafusion::logical_expr::lit;

        let columns = [lit(1).alias("a"), lit(2).alias("b"), lit(3).alias("key")];
        let plan = LogicalPlanBuilder::empty(true)
            .project(columns)
            .unwrap()
            .build()
            .unwrap();
        let table = TableArgument::new(plan, 2, vec![1, 2, 0, 1], Vec::new());
        assert_eq!(table.partition_columns(), [1, 0]);
    }
}
