//! One execution of the join.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, human_readable_size};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, Count, SpillMetrics};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::try_join_all;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tarn_common::convert::comparable;
use tarn_common::limits::memory_limit;
use tarn_common::threads::{cancelled, on_pool};
use tarn_common::{Error, ErrorKind, Result};
use tarn_windows::Frame;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::Sender;

use super::MeasureGroup;
use super::buckets::{BUCKETS, Buckets, Keyed, gather};
use super::demand::{Demand, predicate, span};
use super::evaluate::evaluate;
use super::group::Join;
use super::keys::{as_key, instants};

/// Neighbouring buckets are evaluated together up to this many rows.
const TASK_ROWS: usize = 1 << 15;

/// Evaluating rows takes about this many times their size.
const WORKING_COPIES: usize = 2;

/// The time column of the events, and a filter on it that their scan follows.
pub type TimeRange = (Column, Arc<DynamicFilterPhysicalExpr>);

/// The inputs, context and metrics of one execution of the join.
pub struct JoinRun {
    pub join: Arc<Join>,
    pub labels: Arc<dyn ExecutionPlan>,
    pub events: Arc<dyn ExecutionPlan>,
    pub time_range: Option<TimeRange>,
    pub context: Arc<TaskContext>,
    pub metrics: BaselineMetrics,
    pub spills: SpillMetrics,
    pub events_read: Count,
}

impl JoinRun {
    /// Runs the join, and sends its rows to `output`. The groups are evaluated one after another,
    /// and the output of each is the labels of the next.
    pub async fn join(
        self: Arc<Self>,
        output: Sender<Result<RecordBatch, DataFusionError>>,
    ) -> Result<()> {
        let (mut labels, demands) = self.read_labels().await?;
        if size(&labels, &(0..BUCKETS)).0 == 0 {
            return Ok(());
        }
        for (index, events) in self.read_events(demands).await?.into_iter().enumerate() {
            let mut joined = std::pin::pin!(self.evaluate(index, labels, events));
            let mut next = self.buckets();
            while let Some(columns) = joined.try_next().await? {
                match self.groups().get(index + 1) {
                    Some(group) => {
                        next.push(&self.keyed_labels(group, &columns)?, None, |_, _| true)?
                    }
                    None => self.send(columns, &output).await?,
                }
            }
            next.settle()?;
            labels = vec![next];
        }
        Ok(())
    }

    fn groups(&self) -> &[MeasureGroup] {
        &self.join.groups
    }

    fn buckets(&self) -> Buckets {
        Buckets::new(&self.context, &self.spills)
    }

    /// Prepares label rows for the buckets of `group`, with their keys in the events' types.
    fn keyed_labels(&self, group: &MeasureGroup, columns: &[ArrayRef]) -> Result<Keyed> {
        let events = self.events.schema();
        let keys = group
            .label_keys
            .iter()
            .zip(&group.event_keys)
            .map(|(&label, &event)| as_key(&columns[label], events.field(event).data_type()));
        Keyed::new(
            instants(&columns[group.label_time], false)?,
            keys.collect::<Result<_>>()?,
            columns.iter().cloned(),
        )
    }

    /// Folds each stream of `input` on a task of its own.
    async fn read<S: Send + 'static>(
        self: &Arc<Self>,
        input: &Arc<dyn ExecutionPlan>,
        start: impl Fn() -> S,
        add: impl Fn(&Self, &mut S, &RecordBatch) -> Result<()> + Clone + Send + 'static,
    ) -> Result<Vec<S>> {
        let mut tasks = Vec::new();
        for index in 0..input.output_partitioning().partition_count() {
            let mut batches = input.execute(index, Arc::clone(&self.context))?;
            let run = Arc::clone(self);
            let mut state = start();
            let add = add.clone();
            let task = SpawnedTask::spawn(async move {
                while let Some(batch) = batches.try_next().await? {
                    let _timer = run.metrics.elapsed_compute().timer();
                    add(&run, &mut state, &batch)?;
                }
                Ok::<_, Error>(state)
            });
            tasks.push(async { task.await? });
        }
        try_join_all(tasks).await
    }

    /// Reads all labels. Returns them in buckets by the first group's key, and the keys and times
    /// that they need of each group.
    async fn read_labels(self: &Arc<Self>) -> Result<(Vec<Buckets>, Vec<Demand>)> {
        let no_demands = || vec![Demand::new(); self.groups().len()];
        let read = self.read(
            &self.labels,
            || (self.buckets(), no_demands()),
            |run, (buckets, demands), batch| {
                for (index, (group, demand)) in run.groups().iter().zip(demands).enumerate() {
                    let keyed = run.keyed_labels(group, batch.columns())?;
                    demand.add(&keyed);
                    if index == 0 {
                        buckets.push(&keyed, None, |_, _| true)?;
                    }
                }
                Ok(())
            },
        );
        let mut labels = Vec::new();
        let mut demands = no_demands();
        for (mut buckets, task_demands) in read.await? {
            buckets.settle()?;
            labels.push(buckets);
            for (demand, task_demand) in demands.iter_mut().zip(&task_demands) {
                demand.merge(task_demand);
            }
        }
        Ok((labels, demands))
    }

    /// For each group, the events that some label may see.
    async fn read_events(self: &Arc<Self>, demands: Vec<Demand>) -> Result<Vec<Vec<Buckets>>> {
        let frames = demands
            .iter()
            .zip(self.groups())
            .map(|(demand, group)| demand.frame(group))
            .collect::<Vec<_>>();

        // Tell the scan which times matter before it starts, so that it can skip the rest.
        if let Some((column, filter)) = &self.time_range {
            let data_type = self
                .events
                .schema()
                .field(column.index())
                .data_type()
                .clone();
            filter.update(predicate(
                &(Arc::new(column.clone()) as _),
                &data_type,
                span(frames.iter().copied()),
            ))?;
            filter.mark_complete();
        }

        // Keep the events whose key and time are not NULL, and may be wanted by some label.
        let wanted: Arc<Vec<(Demand, Frame)>> = Arc::new(demands.into_iter().zip(frames).collect());
        let start = || {
            self.groups()
                .iter()
                .map(|_| self.buckets())
                .collect::<Vec<_>>()
        };
        let read = self.read(&self.events, start, move |run, all_buckets, batch| {
            run.events_read.add(batch.num_rows());
            for ((group, buckets), (demand, frame)) in
                run.groups().iter().zip(all_buckets).zip(wanted.iter())
            {
                let keys = group
                    .event_keys
                    .iter()
                    .map(|&column| comparable(batch.column(column)))
                    .collect();
                let carried = group
                    .carried
                    .iter()
                    .map(|&column| Arc::clone(batch.column(column)));
                let keyed = Keyed::new(
                    instants(batch.column(group.event_time), true)?,
                    keys,
                    carried,
                )?;
                let identifying = &keyed.columns()[..=group.event_keys.len()];
                let known = identifying.iter().fold(None, |known, column| {
                    NullBuffer::union(known.as_ref(), column.nulls())
                });
                let keys = demand.keys();
                let Frame { start, end } = *frame;
                buckets.push(&keyed, known, move |hash, time| {
                    keys.may_hold(hash) & (start <= time) & (time < end)
                })?;
            }
            Ok(())
        });

        // Each task has buckets for every group. Collect those of each group from all tasks.
        let mut by_group: Vec<Vec<Buckets>> = self.groups().iter().map(|_| Vec::new()).collect();
        for all_buckets in read.await? {
            for (parts, mut buckets) in by_group.iter_mut().zip(all_buckets) {
                buckets.settle()?;
                parts.push(buckets);
            }
        }
        Ok(by_group)
    }

    /// Evaluates the group at `index`, a range of buckets at a time. Tasks run ahead of the reader,
    /// as many as fit in the half of the memory that the buckets leave free. They wait for memory
    /// before they enter the pool, so no thread of the pool ever waits.
    fn evaluate(
        self: &Arc<Self>,
        index: usize,
        labels: Vec<Buckets>,
        events: Vec<Buckets>,
    ) -> impl Stream<Item = Result<Vec<ArrayRef>>> + use<> {
        let limit = memory_limit(&self.context);
        let kibibytes = |bytes: usize| (bytes >> 10).clamp(1, 1 << 28) as u32;
        let memory_budget = Arc::new(Semaphore::new(kibibytes(limit / 2) as usize));
        let run = Arc::clone(self);
        let tasks = tasks(&labels, &events);
        let sides = Arc::new((labels, events));
        let evaluations = stream::iter(tasks).map(move |buckets| {
            let run = Arc::clone(&run);
            let sides = Arc::clone(&sides);
            let memory_budget = Arc::clone(&memory_budget);
            let bytes = WORKING_COPIES * (size(&sides.0, &buckets).1 + size(&sides.1, &buckets).1);
            async move {
                if bytes > limit {
                    return Err(too_large(bytes));
                }
                let permit = memory_budget
                    .acquire_many_owned(kibibytes(bytes.min(limit / 2)))
                    .await
                    .map_err(|_| cancelled())?;
                let memory =
                    MemoryConsumer::new("training_set").register(run.context.memory_pool());
                memory.grow(bytes);
                let evaluation = on_pool(&Arc::clone(&run.context), move || {
                    let _held = (permit, memory, run.metrics.elapsed_compute().timer());
                    let labels = gather(&sides.0, &buckets)?;
                    labels
                        .map(|labels| {
                            evaluate(&run.groups()[index], &labels, gather(&sides.1, &buckets)?)
                        })
                        .transpose()
                });
                evaluation.await
            }
        });
        evaluations
            .buffer_unordered(self.context.session_config().target_partitions() + 1)
            .try_filter_map(futures::future::ok)
    }

    async fn send(
        &self,
        columns: Vec<ArrayRef>,
        output: &Sender<Result<RecordBatch, DataFusionError>>,
    ) -> Result<()> {
        let rows = RecordBatch::try_new(Arc::clone(self.join.schema.inner()), columns)?;
        let size = self.context.session_config().batch_size();
        self.metrics.record_output(rows.num_rows());
        for start in (0..rows.num_rows()).step_by(size) {
            output
                .send(Ok(rows.slice(start, size.min(rows.num_rows() - start))))
                .await
                .map_err(|_| cancelled())?;
        }
        Ok(())
    }
}

/// The rows and bytes that all `parts` have in these buckets.
fn size(parts: &[Buckets], buckets: &Range<usize>) -> (usize, usize) {
    parts
        .iter()
        .map(|part| part.size(buckets))
        .fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1))
}

/// Splits the buckets into ranges to evaluate, and leaves out those without labels. The largest
/// come first, so that a hot key does not finish alone.
fn tasks(labels: &[Buckets], events: &[Buckets]) -> Vec<Range<usize>> {
    let rows = |buckets: &Range<usize>| size(labels, buckets).0 + size(events, buckets).0;
    let mut tasks: Vec<Range<usize>> = Vec::new();
    for bucket in 0..BUCKETS {
        match tasks.last_mut() {
            Some(last) if rows(&(last.start..bucket + 1)) <= TASK_ROWS => last.end += 1,
            _ => tasks.push(bucket..bucket + 1),
        }
    }
    tasks.retain(|buckets| size(labels, buckets).0 > 0);
    tasks.sort_by_cached_key(|buckets| Reverse(rows(buckets)));
    tasks
}

fn too_large(bytes: usize) -> Error {
    let message = format!(
        "training_set needs {} at once for its largest entities, which is past the memory limit",
        human_readable_size(bytes)
    );
    Error::of_kind(ErrorKind::Resources, message).with_help(["raise the limit (--memory-limit)"])
}
