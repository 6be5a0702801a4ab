//! Window functions over many partitions at once. DataFusion sets up state for each partition, and
//! makes arrays for each row's frame.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat_batches, partition};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::batch::batch_bytes;

use super::frames::Groups;
use super::replay::OperatorRun;
use super::window_calls::WindowCall;

/// The most rows of one partition. They are computed in one step, which cannot be cancelled.
const MAX_ROWS: usize = 1 << 23;
/// What a call takes for each row, for its frame, its state and its result.
const CALL_BYTES: usize = 80;

/// The calls of an operator whose input is sorted by partition.
pub struct Window {
    partition_by: Vec<Arc<dyn PhysicalExpr>>,
    calls: Vec<WindowCall>,
}

impl Window {
    /// Returns `None` unless `operator` is a window, and every call has a kernel here.
    pub fn of(operator: &dyn ExecutionPlan) -> Option<Self> {
        let bounded = operator.downcast_ref::<BoundedWindowAggExec>();
        let bounded = bounded.filter(|window| window.input_order_mode == InputOrderMode::Sorted);
        // Over rows that come in their order, DataFusion's operator streams, and a LIMIT can end it.
        let bounded =
            bounded.filter(|window| window.input().pipeline_behavior() == EmissionType::Final);
        let whole = operator.downcast_ref().map(WindowAggExec::window_expr);
        let exprs = whole.or(bounded.map(BoundedWindowAggExec::window_expr))?;
        let partition_by = exprs.first()?.partition_by();
        let input = operator.children().first()?.schema();
        let calls = exprs.iter().map(|expr| {
            WindowCall::of(expr, &input).filter(|_| expr.partition_by() == partition_by)
        });
        Some(Self {
            calls: calls.collect::<Option<_>>()?,
            partition_by: partition_by.to_vec(),
        })
    }

    pub fn computed(self, run: OperatorRun) -> SendableRecordBatchStream {
        let schema = run.operator.schema();
        let parts = stream::try_unfold((self, Some(run)), |(window, run)| async move {
            let Some(mut run) = run else {
                return Result::Ok(None);
            };
            let (batches, run) = match window.read(&mut run).await? {
                Read::Partitions(rows) => (window.results(&rows, &run)?, Some(run)),
                Read::Last(rows) => (window.results(&rows, &run)?, None),
                Read::TooMuch => (run.hand_back()?.boxed(), None),
            };
            Result::<_>::Ok(Some((batches, (window, run))))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, parts.try_flatten()))
    }

    /// Reads up to the start of the last partition of some batch.
    async fn read(&self, run: &mut OperatorRun) -> Result<Read> {
        let schema = run.input.schema();
        run.memory.free();
        let mut rows: usize = run.held.iter().map(RecordBatch::num_rows).sum();
        while let Some(batch) = run.input.try_next().await? {
            let last_start = self.last_start(run.held.last(), &batch)?;
            if let Some(start) = last_start {
                let rest = batch.slice(start, batch.num_rows() - start);
                let whole = std::mem::replace(&mut run.held, vec![rest]);
                let whole = concat_batches(&schema, whole.iter().chain([&batch.slice(0, start)]))?;
                return Ok(Read::Partitions(whole));
            }
            rows += batch.num_rows();
            let bytes = 2 * batch_bytes(&batch) + batch.num_rows() * CALL_BYTES * self.calls.len();
            run.held.extend((batch.num_rows() > 0).then_some(batch));
            if rows > MAX_ROWS || !run.reserve(bytes) {
                return Ok(Read::TooMuch);
            }
        }
        Ok(Read::Last(concat_batches(
            &schema,
            &std::mem::take(&mut run.held),
        )?))
    }

    /// Where the last partition of `batch` starts, unless that is the partition which `before` ends in.
    fn last_start(
        &self,
        before: Option<&RecordBatch>,
        batch: &RecordBatch,
    ) -> Result<Option<usize>> {
        if self.partition_by.is_empty() || batch.num_rows() == 0 {
            return Ok(None);
        }
        let runs = partition(&evaluate_expressions_to_arrays(&self.partition_by, batch)?)?;
        if let [.., _, last] = &runs.ranges()[..] {
            return Ok(Some(last.start));
        }
        let Some(before) = before else {
            return Ok(None);
        };
        let pair = [before.slice(before.num_rows() - 1, 1), batch.slice(0, 1)];
        let pair = concat_batches(batch.schema_ref(), &pair)?;
        let keys = evaluate_expressions_to_arrays(&self.partition_by, &pair)?;
        Ok((partition(&keys)?.len() > 1).then_some(0))
    }

    /// `rows`, which are whole partitions, with a column for each call.
    fn results(
        &self,
        rows: &RecordBatch,
        run: &OperatorRun,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let count = rows.num_rows();
        if count == 0 {
            return Ok(stream::empty().boxed());
        }
        let _timer = run.metrics.elapsed_compute().timer();
        let keys = evaluate_expressions_to_arrays(&self.partition_by, rows)?;
        let partitions = Groups::of(&keys, count)?;
        let mut columns = rows.columns().to_vec();
        for call in &self.calls {
            columns.push(call.evaluate(rows, &keys, &partitions)?);
        }
        run.metrics.record_output(count);
        let results = RecordBatch::try_new(run.operator.schema(), columns)?;
        Ok(stream::iter([Ok(results)]).boxed())
    }
}

/// What a step has read of the input.
enum Read {
    Partitions(RecordBatch),
    /// The partition that the input ends with.
    Last(RecordBatch),
    /// A partition that does not fit.
    TooMuch,
}
