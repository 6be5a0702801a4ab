//! Smaller batches for an operator that copies a large value for each row.
//!
//! A function may spread a constant or the result of a subquery over all rows of a batch. A join
//! without keys does so with each row of its left input, and `unnest` with the columns beside an array.
//! A value of a megabyte then takes gigabytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, human_readable_size};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::batch::{batch_bytes, copy_bytes};

/// The most that the copies of one value should take.
const MAX_COPIED_BYTES: usize = 4 << 20;
/// A constant of this size may be copied for a whole batch.
const SMALL_BYTES: usize = 512;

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
    /// Each of its rows is copied for the items of the arrays in these columns.
    Unnested(Vec<usize>),
}

/// The part of each input of `operator`. The result is empty if no large value can be repeated.
pub fn repetitions(operator: &dyn ExecutionPlan) -> Result<Vec<Repetition>> {
    if let Some(unnest) = operator.downcast_ref::<UnnestExec>() {
        let arrays = unnest.list_column_indices().iter();
        let arrays = arrays.map(|array| array.index_in_input_schema);
        return Ok(vec![Repetition::Unnested(arrays.collect())]);
    }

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

    /// The size of the largest value. The subqueries have run before there is a `batch`.
    fn largest(&self, batch: &RecordBatch) -> usize {
        for subquery in &self.subqueries {
            if let Ok(ColumnarValue::Scalar(value)) = subquery.evaluate(batch) {
                self.include(value.size());
            }
        }
        self.largest.load(Ordering::Relaxed)
    }
}

impl Repetition {
    /// Measures or divides the batches of the input. It is an error if the copies of one row take
    /// more than `max_bytes`.
    pub fn apply(
        self,
        batches: SendableRecordBatchStream,
        max_bytes: usize,
    ) -> SendableRecordBatchStream {
        let schema = batches.schema();
        let parts = batches.map(move |batch| {
            let parts = self.parts(batch?, max_bytes)?;
            Result::<_>::Ok(stream::iter(parts).map(Ok))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, parts.try_flatten()))
    }

    fn parts(&self, batch: RecordBatch, max_bytes: usize) -> Result<Vec<RecordBatch>> {
        match self {
            // A join reads all of its left input first.
            Self::Supplies(values) => {
                values.include(batch_bytes(&batch) / batch.num_rows().max(1));
                Ok(vec![batch])
            }
            Self::Receives(values) => {
                let largest = values.largest(&batch);
                divide(batch, &|part| Ok(largest.saturating_mul(part.num_rows())))
            }
            Self::Unnested(arrays) => divide(batch, &|part| {
                let copied = copied_by_unnest(part, arrays);
                if part.num_rows() == 1 && copied > max_bytes {
                    let size = human_readable_size(copied);
                    let message = format!("the rows that unnest makes of one array take {size}");
                    return Err(DataFusionError::ResourcesExhausted(message));
                }
                Ok(copied)
            }),
        }
    }
}

/// Halves `batch` until few bytes are `copied` for each part, or it has one row.
fn divide(
    batch: RecordBatch,
    copied: &dyn Fn(&RecordBatch) -> Result<usize>,
) -> Result<Vec<RecordBatch>> {
    let rows = batch.num_rows();
    if copied(&batch)? <= MAX_COPIED_BYTES || rows <= 1 {
        return Ok(vec![batch]);
    }
    let half = rows / 2;
    let mut parts = divide(batch.slice(0, half), copied)?;
    parts.extend(divide(batch.slice(half, rows - half), copied)?);
    Ok(parts)
}

/// About how many bytes the other columns take once the `arrays` are unnested.
fn copied_by_unnest(batch: &RecordBatch, arrays: &[usize]) -> usize {
    let rows = batch.num_rows();
    let mut items = 0;
    let mut bytes = 0;
    for (index, column) in batch.columns().iter().enumerate() {
        if arrays.contains(&index) {
            let offsets = column.as_list_opt::<i32>().map(|list| list.value_offsets());
            items = items.max(offsets.map_or(0, |offsets| offsets[rows] - offsets[0]));
        } else {
            bytes += copy_bytes(column);
        }
    }
    (bytes / rows.max(1)).saturating_mul(items as usize)
}
