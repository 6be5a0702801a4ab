//! A step: a logical plan that a task runs on its own part of each input.
//!
//! Its columns go by position. DataFusion's serialized plans lose qualifiers that hold a dot, as a
//! file's name does, so the caller's names stay behind.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use tarn_common::{Error, Result};
use tarn_tables::Divisible;

use crate::route::Route;
use crate::slot::{Reads, Slot};

#[derive(Debug)]
pub struct Step {
    /// Its leaves are [`Slot`]s, and its columns are named by [`at`].
    pub plan: LogicalPlan,
    pub inputs: Vec<Input>,
}

/// What fills a [`Slot`].
#[derive(Debug)]
pub enum Input {
    Files(Divisible),
    /// Rows that the caller computes and sends, and why they are not computed by executors.
    Sent(LogicalPlan, Error),
    /// Rows shuffled by their last column, which is their [`Route`].
    Shuffled(Step),
    Union(Vec<Step>),
}

/// The column at `index` of a step.
pub fn at(index: usize) -> Expr {
    Expr::Column(Column::from_name(name(index)))
}

/// Not one that a lambda's parameter would have.
fn name(index: usize) -> String {
    format!("#{index}")
}

/// Columns of these types, as they travel between steps.
pub fn by_position(fields: &Fields) -> SchemaRef {
    let fields = fields
        .iter()
        .enumerate()
        .map(|(index, own)| Field::new(name(index), own.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

/// `expr`, which is written for the columns of `schema`, for those of a step.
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
    let slot = Slot::empty(Reads::Rows(input), by_position(fields));
    Ok(LogicalPlanBuilder::scan(
        format!("input{input}"),
        provider_as_source(Arc::new(slot)),
        None,
    )?
    .build()?)
}

impl Step {
    pub fn scanning(scan: &TableScan, files: Divisible) -> Result<Self> {
        let source = provider_as_source(Arc::new(Slot::empty(Reads::Share, scan.source.schema())));
        let filters = unnormalize_cols(scan.filters.iter().cloned());
        let plan = LogicalPlanBuilder::scan_with_filters(
            "files",
            source,
            scan.projection.clone(),
            filters,
        )?;
        Ok(Self {
            plan: renumbered(plan.build()?, 0)?,
            inputs: vec![Input::Files(files)],
        })
    }

    /// The columns that it returns.
    pub fn schema(&self) -> SchemaRef {
        by_position(self.plan.schema().fields())
    }

    /// A step that passes on the rows of `input`.
    pub fn reading(input: Input, fields: &Fields) -> Result<Self> {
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

    /// Its rows, with all those in one partition whose `keys` are equal as values of `types`.
    pub fn shuffled(self, keys: Vec<Expr>, types: &[DataType]) -> Result<Input> {
        let columns = (0..self.width())
            .map(at)
            .chain([Route::function(types).call(keys)]);
        self.then(|plan| Ok(plan.project(numbered(columns, 0))?.build()?))
            .map(Input::Shuffled)
    }

    pub fn width(&self) -> usize {
        self.plan.schema().fields().len()
    }

    /// How many steps lie on the longest way from a table to its end.
    pub fn depth(&self) -> usize {
        1 + self
            .inputs
            .iter()
            .flat_map(Input::steps)
            .map(Self::depth)
            .max()
            .unwrap_or(0)
    }

    /// The inputs of it and of the steps before it, in the order in which a job takes them.
    pub fn all_inputs(&self) -> Vec<&Input> {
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

impl Input {
    fn steps(&self) -> &[Step] {
        match self {
            Self::Files(_) | Self::Sent(..) => &[],
            Self::Shuffled(step) => std::slice::from_ref(step),
            Self::Union(steps) => steps,
        }
    }
}
