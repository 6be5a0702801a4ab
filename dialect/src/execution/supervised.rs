//! An invisible wrapper around each operator, which makes it yield and checks what it returns.
//!
//! DataFusion yields only after a number of batches from a scan. A join can make millions of rows
//! of one such batch, and an aggregate above it takes them without ever returning. The task could
//! then be neither cancelled nor made to share its thread.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, Statistics, human_readable_size};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, future, stream};
use tarn_common::batch::{batch_bytes, compacted};
use tarn_common::limits::memory_limit;
use tarn_common::settings::Cancellation;
use tarn_common::times::check_range;

use super::in_memory;
use super::loop_joins::context_for;
use super::nested_text::with_few_buffers;
use super::repeated_values::{Repetition, repetitions};

/// How long an operator returns batches before it lets other tasks run.
const TIME_SLICE: Duration = Duration::from_millis(20);

/// How far past the memory limit one batch may go. The limit does not count batches on their way.
const UNCOUNTED_BYTES: usize = 128 << 20;

/// Fails if `batch` takes more than `max_bytes`, before the next operator makes a copy of it.
fn check_size(batch: &RecordBatch, max_bytes: usize) -> Result<()> {
    // The first measure is quicker, and never less.
    if batch.get_array_memory_size() > max_bytes && batch_bytes(batch) > max_bytes {
        let size = human_readable_size(batch_bytes(batch));
        let message = format!("{} rows take {size}", batch.num_rows());
        return Err(DataFusionError::ResourcesExhausted(message));
    }
    Ok(())
}

/// Splits long batches into copies of `batch_size` rows. A window may return a whole partition as one
/// batch, and the next operator would compute its columns for all rows at once.
fn in_small_batches(
    batches: SendableRecordBatchStream,
    batch_size: usize,
) -> SendableRecordBatchStream {
    let schema = batches.schema();
    let split = batches.map_ok(move |batch| {
        let rows = batch.num_rows();
        let size = if rows < 2 * batch_size {
            2 * batch_size
        } else {
            batch_size
        };
        stream::iter((0..rows).step_by(size)).map(move |start| {
            if rows <= size {
                return Ok(batch.clone());
            }
            // A slice would count as large as the whole, wherever it is kept.
            let indices = start as u64..rows.min(start + size) as u64;
            let part = take_record_batch(&batch, &UInt64Array::from_iter_values(indices))?;
            Ok(compacted(&part)?)
        })
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, split.try_flatten()))
}

/// Wraps every operator of `plan`.
pub fn supervise(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap = |operator, is_result, repetition| {
        Arc::new(Supervised {
            operator,
            is_result,
            repetition,
            metrics: ExecutionPlanMetricsSet::new(),
        }) as _
    };
    let wrapped = plan.transform_up(|parent| {
        let is_result = parent.is::<DataSinkExec>();
        let mut repetitions = repetitions(&*parent)?.into_iter();
        parent
            .map_children(|input| Ok(Transformed::yes(wrap(input, is_result, repetitions.next()))))
    });
    Ok(wrap(wrapped?.data, true, None))
}

#[derive(Debug)]
struct Supervised {
    operator: Arc<dyn ExecutionPlan>,
    /// Whether the rows leave the plan, to be shown or stored.
    is_result: bool,
    repetition: Option<Repetition>,
    /// What has been done [`in_memory`] in the operator's place.
    metrics: ExecutionPlanMetricsSet,
}

impl Supervised {
    fn around(&self, operator: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            operator,
            is_result: self.is_result,
            repetition: self.repetition.clone(),
            metrics: self.metrics.clone(),
        })
    }
}

impl DisplayAs for Supervised {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for Supervised {
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let cancellation = Cancellation::of(context.session_config().options());
        let max_bytes = memory_limit(&context).saturating_add(UNCOUNTED_BYTES);
        let batch_size = context.session_config().batch_size();
        let context = context_for(&*self.operator, context)?;
        let mut batches =
            match in_memory::execute(&self.operator, partition, &context, &self.metrics)? {
                Some(batches) => batches,
                None => self.operator.execute(partition, context)?,
            };
        if self.operator.is::<WindowAggExec>() || self.operator.is::<BoundedWindowAggExec>() {
            batches = in_small_batches(batches, batch_size);
        }
        if let Some(repetition) = self.repetition.clone() {
            batches = repetition.apply(batches, max_bytes);
        }
        let schema = batches.schema();

        // The slice starts with the first poll after a wait.
        let mut slice_start = None;
        let yielding = stream::poll_fn(move |task| {
            if slice_start.get_or_insert_with(Instant::now).elapsed() > TIME_SLICE {
                slice_start = None;
                cancellation.check()?;
                task.waker().wake_by_ref();
                return Poll::Pending;
            }
            let polled = batches
                .poll_next_unpin(task)
                .map(|next| next.map(|batch| with_few_buffers(batch?)));
            match &polled {
                Poll::Pending => slice_start = None,
                Poll::Ready(Some(Ok(batch))) => check_size(batch, max_bytes)?,
                Poll::Ready(_) => {}
            }
            polled
        });
        if !self.is_result {
            return Ok(Box::pin(RecordBatchStreamAdapter::new(schema, yielding)));
        }

        // Arithmetic and files can hold dates that would panic a writer.
        let checked = yielding.and_then(|batch| {
            let checked = batch.columns().iter().try_for_each(check_range);
            future::ready(checked.map(|()| batch).map_err(Into::into))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, checked)))
    }

    // All else is the operator's.

    fn name(&self) -> &str {
        self.operator.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.operator)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.operator.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.apply_expressions(visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let operator = replace_children_if_necessary(Arc::clone(&self.operator), children)?;
        Ok(self.around(operator))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.around(Arc::clone(&self.operator).reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Arc<dyn ExecutionPlan>> {
        Some(self.around(self.operator.with_new_state(state)?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = self.operator.metrics()?;
        self.metrics
            .clone_inner()
            .iter()
            .for_each(|metric| all.push(Arc::clone(metric)));
        Some(all)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.operator.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.operator.statistics_from_inputs(inputs, arguments)
    }
}
