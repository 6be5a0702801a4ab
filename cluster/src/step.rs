//! A step: a logical plan that a task runs on its own part of each input.
//!
//! A step's columns are named by position, and the caller's names are not sent. DataFusion's
//! serialized plans lose qualifiers that hold a dot, as a file's name does.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use tarn_common::{Error, Result};
use tarn_tables::DivisibleTable;

use crate::route::Route;
use crate::slot::{InputSlot, SlotSource};

/// A logical plan whose result is correct for any one partition of its inputs.
#[derive(Debug)]
pub struct Step {
    /// Its leaves are [`InputSlot`]s, and its columns are named by [`at`].
    pub plan: LogicalPlan,
    pub inputs: Vec<StepInput>,
}

/// What fills a [`InputSlot`].
#[derive(Debug)]
pub enum StepInput {
    /// A table's files, of which each task scans a share.
    Files(DivisibleTable),
    /// Rows that the caller computes and sends, and why they are not computed by executors.
    Sent(LogicalPlan, Error),
    /// Rows shuffled by their last column, which is their [`Route`].
    Shuffled(Step),
    /// The partitions of all of these steps.
    Union(Vec<Step>),
}

/// The column at `index` of a step.
pub fn at(index: usize) -> Expr {
    Expr::Column(Column::from_name(name(index)))
}

/// The name of the column at `index`. It cannot clash with a lambda's parameter.
fn name(index: usize) -> String {
    format!("#{index}")
}

/// The schema in which `fields` travel between steps: named by position, and all nullable.
pub fn by_position(fields: &Fields) -> SchemaRef {
    let fields = fields
        .iter()
        .enumerate()
        .map(|(index, field)| Field::new(name(index), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

/// Rewrites `expr` to refer to the columns of `schema` by position.
pub fn positional(expr: &Expr, schema: &DFSchema) -> Result<Expr> {
    let renamed = expr
        .clone()
        .unalias_nested()
        .data
        .transform_up(|expr| match expr {
            Expr::Column(column) => Ok(Transformed::yes(at(schema.index_of_column(&column)?))),
            other => Ok(Transformed::no(other)),
        });
    Ok(renamed?.data)
}

/// Names `exprs` as the columns from `first` on.
pub fn numbered(exprs: impl IntoIterator<Item = Expr>, first: usize) -> Vec<Expr> {
    exprs
        .into_iter()
        .zip(first..)
        .map(|(expr, index)| expr.alias(name(index)))
        .collect()
}

/// `plan` with its columns named from `first` on.
pub fn renumbered(plan: LogicalPlan, first: usize) -> Result<LogicalPlan> {
    let columns = numbered(plan.schema().columns().into_iter().map(Expr::Column), first);
    Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
}

/// The rows of a step's input number `input`.
pub fn slot(input: usize, fields: &Fields) -> Result<LogicalPlan> {
    let slot = InputSlot::empty(SlotSource::Rows(input), by_position(fields));
    Ok(LogicalPlanBuilder::scan(
        format!("input{input}"),
        provider_as_source(Arc::new(slot)),
        None,
    )?
    .build()?)
}

impl Step {
    /// A step that does `scan` on its share of `files`.
    pub fn scanning(scan: &TableScan, files: DivisibleTable) -> Result<Self> {
        let source = provider_as_source(Arc::new(InputSlot::empty(
            SlotSource::Share,
            scan.source.schema(),
        )));
        let filters = unnormalize_cols(scan.filters.iter().cloned());
        let plan = LogicalPlanBuilder::scan_with_filters(
            "files",
            source,
            scan.projection.clone(),
            filters,
        )?;
        Ok(Self {
            plan: renumbered(plan.build()?, 0)?,
            inputs: vec![StepInput::Files(files)],
        })
    }

    /// The columns that it returns.
    pub fn schema(&self) -> SchemaRef {
        by_position(self.plan.schema().fields())
    }

    /// A step that passes on the rows of `input`.
    pub fn reading(input: StepInput, fields: &Fields) -> Result<Self> {
        Ok(Self {
            plan: slot(0, fields)?,
            inputs: vec![input],
        })
    }

    /// Adds to the plan. `more` must leave the columns named by position.
    pub fn then(
        self,
        more: impl FnOnce(LogicalPlanBuilder) -> Result<LogicalPlan>,
    ) -> Result<Self> {
        Ok(Self {
            plan: more(self.plan.into())?,
            ..self
        })
    }

    /// Shuffles the step's rows, so that those whose `keys` are equal as values of `types` end up
    /// in the same partition.
    pub fn shuffled(self, keys: Vec<Expr>, types: &[DataType]) -> Result<StepInput> {
        let columns = (0..self.width())
            .map(at)
            .chain([Route::function(types).call(keys)]);
        self.then(|plan| Ok(plan.project(numbered(columns, 0))?.build()?))
            .map(StepInput::Shuffled)
    }

    /// How many columns the step returns.
    pub fn width(&self) -> usize {
        self.plan.schema().fields().len()
    }

    /// The length of the longest chain of steps that ends with this one.
    pub fn depth(&self) -> usize {
        1 + self
            .inputs
            .iter()
            .flat_map(StepInput::steps)
            .map(Self::depth)
            .max()
            .unwrap_or(0)
    }

    /// The inputs of this step and of all the steps before it, depth first. A job takes them in the
    /// same order.
    pub fn all_inputs(&self) -> Vec<&StepInput> {
        self.inputs
            .iter()
            .flat_map(|input| {
                [input]
                    .into_iter()
                    .chain(input.steps().iter().flat_map(Self::all_inputs))
            })
            .collect()
    }
}

impl StepInput {
    /// The steps that produce this input.
    fn steps(&self) -> &[Step] {
        match self {
            Self::Files(_) | Self::Sent(..) => &[],
            Self::Shuffled(step) => std::slice::from_ref(step),
            Self::Union(steps) => steps,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_travel_by_position_and_are_nullable() {
        let fields = Fields::from(vec![Field::new("a.b", DataType::Int64, false)]);
        assert_eq!(
            by_position(&fields).field(0),
            &Field::new("#0", DataType::Int64, true)
        );
    }
}
