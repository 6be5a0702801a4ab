//! A plan that treats each row alone, compiled once and then run on batches as they come.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::TableReference;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;

use crate::{Error, Result};

/// A plan that reads `batches`. Its columns have no qualifiers.
pub fn scan_of(schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<LogicalPlan> {
    let table = provider_as_source(Arc::new(MemTable::try_new(schema, vec![batches])?));
    let scan = LogicalPlanBuilder::scan(TableReference::bare("rows"), table, None)?;
    let columns = scan.schema().columns().into_iter().map(|column| {
        let name = column.name.clone();
        Expr::Column(column).alias(name)
    });
    Ok(scan.project(columns.collect::<Vec<_>>())?.build()?)
}

/// A chain of filters and projections that runs without a planner or an async runtime.
#[derive(Debug)]
pub struct Pipeline(Vec<PipelineStep>);

/// One step of a [`Pipeline`]. A schema is that of the step's output.
#[derive(Debug)]
enum PipelineStep {
    /// Keeps the columns at these indices.
    Select(Vec<usize>, SchemaRef),
    /// Keeps the rows for which the condition is true.
    Filter(Arc<dyn PhysicalExpr>),
    /// Computes one column from each expression.
    Project(Vec<Arc<dyn PhysicalExpr>>, SchemaRef),
    /// Returns no rows, since the optimizer found that none can pass.
    Nothing(SchemaRef),
}

impl Pipeline {
    /// Compiles an optimized plan. Batches take the place of its one scan, which must not apply
    /// filters itself.
    pub fn compile(state: &SessionState, optimized: &LogicalPlan) -> Result<Self> {
        // Walk from the root down to the scan, which meets the steps in reverse order.
        let mut steps = Vec::new();
        let mut next = Some(optimized);
        while let Some(plan) = next {
            let fields = plan
                .schema()
                .fields()
                .iter()
                .map(|field| Field::clone(field).with_nullable(true));
            let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            next = plan.inputs().first().copied();
            let input = next.unwrap_or(plan).schema();
            let exprs = || -> Result<Vec<_>> {
                plan.expressions()
                    .into_iter()
                    .map(|expr| Ok(state.create_physical_expr(expr, input)?))
                    .collect()
            };
            match plan {
                LogicalPlan::SubqueryAlias(_) => {}
                LogicalPlan::Projection(_) => steps.push(PipelineStep::Project(exprs()?, schema)),
                LogicalPlan::Filter(_) => {
                    steps.extend(exprs()?.into_iter().map(PipelineStep::Filter))
                }
                LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => {
                    steps.push(PipelineStep::Nothing(schema))
                }
                LogicalPlan::TableScan(scan) if scan.filters.is_empty() => {
                    let all = || (0..schema.fields().len()).collect();
                    steps.push(PipelineStep::Select(
                        scan.projection.clone().unwrap_or_else(all),
                        Arc::clone(&schema),
                    ));
                }
                _ => {
                    return Err(Error::new(
                        "it does more than filter and project rows one by one",
                    ));
                }
            }
        }
        steps.reverse();

        // A look-up of one row spends its time on the overhead of each step, and most plans only
        // select and rename columns. Fuse such a scan and projection into one step.
        if let [
            PipelineStep::Select(chosen, _),
            PipelineStep::Project(exprs, schema),
        ] = &steps[..]
        {
            let picked = exprs
                .iter()
                .map(|expr| Some(chosen[expr.downcast_ref::<Column>()?.index()]));
            if let Some(picked) = picked.collect() {
                steps = vec![PipelineStep::Select(picked, Arc::clone(schema))];
            }
        }
        Ok(Self(steps))
    }

    /// The result for `rows`, which have the columns of the scan.
    pub fn run(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        self.0.iter().try_fold(rows.clone(), |rows, step| {
            let evaluate = |expr: &Arc<dyn PhysicalExpr>| {
                Ok(expr.evaluate(&rows)?.into_array(rows.num_rows())?)
            };
            let (columns, schema): (Result<Vec<ArrayRef>>, _) = match step {
                PipelineStep::Nothing(schema) => {
                    return Ok(RecordBatch::new_empty(Arc::clone(schema)));
                }
                PipelineStep::Filter(condition) => {
                    return Ok(filter_record_batch(
                        &rows,
                        evaluate(condition)?.as_boolean(),
                    )?);
                }
                PipelineStep::Select(chosen, schema) => {
                    (Ok(rows.project(chosen)?.into_parts().1), schema)
                }
                PipelineStep::Project(exprs, schema) => {
                    (exprs.iter().map(evaluate).collect(), schema)
                }
            };

            // Cast any column whose type differs from the one that the plan declared.
            let columns = columns?
                .into_iter()
                .zip(schema.fields())
                .map(|(column, field)| {
                    if column.data_type() == field.data_type() {
                        Ok(column)
                    } else {
                        cast(&column, field.data_type())
                    }
                });
            let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(schema),
                columns.collect::<Result<_, _>>()?,
                &options,
            )?)
        })
    }
}
