//! Smaller batches for an operator that copies a large value for each row.
//!
//! A function may spread a constant or the result of a subquery over all rows of a batch, and a join
//! without keys does so with each row of its left input. An array of a megabyte then takes gigabytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use tarn_common::batch::batch_bytes;

/// The most that the copies of one value should take.
const MAX_COPIED_BYTES: usize = 16 << 20;
/// A constant of this size may be copied for a whole batch.
const SMALL_BYTES: usize = 2 << 10;

/// The values that one operator repeats.
#[derive(Debug, Default)]
pub struct RepeatedValues {
    subqueries: Vec<Arc<dyn PhysicalExpr>>,
    /// The size of the largest constant, or of the largest row of a left input so far.
    largest: AtomicUsize,
}

/// What an input has to do with the values that its operator repeats.
#[derive(Debug, Clone)]
pub enum Repetition {
    /// Its rows are such values.
    Supplies(Arc<RepeatedValues>),
    /// Each of its rows gets a copy.
    Receives(Arc<RepeatedValues>),
}

/// The part of each input of `operator`. The result is empty if no large value can be repeated.
pub fn repetitions(operator: &dyn ExecutionPlan) -> Result<Vec<Repetition>> {
    let mut values = RepeatedValues::default();
    operator.apply_expressions(&mut |root| {
        root.apply(|expr| {
            if let Some(constant) = expr.downcast_ref::<Literal>() {
                values.include(constant.value().size());
            } else if expr.is::<ScalarSubqueryExpr>() {
                values.subqueries.push(Arc::clone(expr));
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    let is_join = operator.is::<CrossJoinExec>() || operator.is::<NestedLoopJoinExec>();
    let has_large_constant = *values.largest.get_mut() > SMALL_BYTES;
    let may_be_large = has_large_constant || !values.subqueries.is_empty();

    let values = Arc::new(values);
    let receives = Repetition::Receives(Arc::clone(&values));
    Ok(match operator.children().len() {
        2 if is_join => vec![Repetition::Supplies(values), receives],
        1 if may_be_large => vec![receives],
        _ => Vec::new(),
    })
}

impl RepeatedValues {
    fn include(&self, bytes: usize) {
        self.largest.fetch_max(bytes, Ordering::Relaxed);
    }

    /// How many rows of `batch` may get their copies at once.
    fn max_rows(&self, batch: &RecordBatch) -> usize {
        for subquery in &self.subqueries {
            if let Ok(ColumnarValue::Scalar(value)) = subquery.evaluate(batch) {
                self.include(value.size());
            }
        }
        let largest = self.largest.load(Ordering::Relaxed);
        (MAX_COPIED_BYTES / largest.max(1)).max(1)
    }
}

impl Repetition {
    /// Measures or divides the batches of the input. A join reads its left input first.
    pub fn apply(self, batches: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let schema = batches.schema();
        let parts = batches.map_ok(move |batch| {
            let rows = batch.num_rows();
            let step = match &self {
                Self::Supplies(values) => {
                    values.include(batch_bytes(&batch) / rows.max(1));
                    rows.max(1)
                }
                Self::Receives(values) => values.max_rows(&batch),
            };
            let starts = (0..rows).step_by(step);
            stream::iter(starts.map(move |start| Ok(batch.slice(start, step.min(rows - start)))))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, parts.try_flatten()))
    }
}
