//! One execution of the join.

use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::DataFusionError;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, Count, SpillMetrics};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::try_join_all;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future, stream};
use tarn_common::convert::comparable;
use tarn_common::limits::memory_limit;
use tarn_common::threads::{cancelled, locked, on_pool};
use tarn_common::{Error, Result};
use tarn_windows::Frame;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::Sender;

use super::MeasureGroup;
use super::buckets::{BUCKETS, Buckets, Keyed};
use super::demand::{Demand, predicate, span};
use super::group::Join;
use super::keys::{as_key, instants};
use super::tasks::{RunningTask, Sides, Task, size, tasks};
use super::text_ids::{TextIds, with_hashed_texts};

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
        let (mut labels, mut demands, ids) = self.read_labels().await?;
        if let Some(own_labels) = &self.groups()[0].own_labels {
            demands.fill(Demand::of_own_labels(own_labels));
        } else if size(&labels, &(0..BUCKETS)).0 == 0 {
            return Ok(());
        }
        let memory = MemoryConsumer::new("training_set").register(self.context.memory_pool());
        memory.grow(ids.as_ref().map_or(0, |ids| ids.bytes()));
        for (index, events) in self
            .read_events(demands, ids.clone())
            .await?
            .into_iter()
            .enumerate()
        {
            let sides = Sides {
                labels,
                events,
                ids: ids.clone(),
            };
            let mut joined = std::pin::pin!(self.evaluate(index, sides));
            let mut next = self.buckets();
            while let Some(columns) = joined.try_next().await? {
                match self.groups().get(index + 1) {
                    Some(group) => {
                        next.push(&self.keyed_labels(group, &columns)?.0, None, |_, _| true)?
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
    /// Also returns the keys with their texts hashed.
    fn keyed_labels(
        &self,
        group: &MeasureGroup,
        columns: &[ArrayRef],
    ) -> Result<(Keyed, Vec<ArrayRef>)> {
        let events = self.events.schema();
        let keys = group
            .label_keys
            .iter()
            .zip(&group.event_keys)
            .map(|(&label, &event)| as_key(&columns[label], events.field(event).data_type()));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let hashed = with_hashed_texts(&keys)?;
        let times = instants(&columns[group.label_time], false)?;
        Ok((
            Keyed::new(times, keys, &hashed, columns.iter().cloned())?,
            hashed,
        ))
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

    /// Reads all labels. Returns them in buckets by the first group's key, the keys and times that
    /// they need of each group, and ids for their text keys unless there are none or too many.
    async fn read_labels(
        self: &Arc<Self>,
    ) -> Result<(Vec<Buckets>, Vec<Demand>, Option<Arc<TextIds>>)> {
        let no_demands = || vec![Demand::new(); self.groups().len()];
        let ids = Arc::new(Mutex::new(Some(TextIds::default())));
        let shared_ids = Arc::clone(&ids);
        let read = self.read(
            &self.labels,
            || (self.buckets(), no_demands()),
            move |run, (buckets, demands), batch| {
                for (index, (group, demand)) in run.groups().iter().zip(demands).enumerate() {
                    let (keyed, hashed) = run.keyed_labels(group, batch.columns())?;
                    let keys = &keyed.columns()[1..=hashed.len()];
                    let max_bytes = memory_limit(&run.context) / 16;
                    let mut ids = locked(&shared_ids);
                    *ids = ids
                        .take()
                        .and_then(|ids| ids.with(keys, &hashed, max_bytes));
                    drop(ids);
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
        let ids = locked(&ids).take().filter(|ids| ids.bytes() > 0);
        Ok((labels, demands, ids.map(Arc::new)))
    }

    /// For each group, the events that some label may see.
    async fn read_events(
        self: &Arc<Self>,
        demands: Vec<Demand>,
        ids: Option<Arc<TextIds>>,
    ) -> Result<Vec<Vec<Buckets>>> {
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
                let mut keys: Vec<ArrayRef> = group
                    .event_keys
                    .iter()
                    .map(|&column| comparable(batch.column(column)))
                    .collect();
                let hashed = with_hashed_texts(&keys)?;
                if let Some(ids) = &ids {
                    keys = ids.replace(&keys, &hashed)?;
                }
                let carried = group
                    .carried
                    .iter()
                    .map(|&column| Arc::clone(batch.column(column)));
                let keyed = Keyed::new(
                    instants(batch.column(group.event_time), true)?,
                    keys,
                    &hashed,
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

    /// Evaluates the group at `index`, a task at a time. Tasks run ahead of the reader,
    /// as many as fit in the half of the memory that the buckets leave free. They wait for memory
    /// before they enter the pool, so no thread of the pool ever waits.
    fn evaluate(
        self: &Arc<Self>,
        index: usize,
        sides: Sides,
    ) -> impl Stream<Item = Result<Vec<ArrayRef>>> + use<> {
        let limit = memory_limit(&self.context);
        let kibibytes = |bytes: usize| (bytes >> 10).clamp(1, 1 << 28) as u32;
        let memory_budget = Arc::new(Semaphore::new(kibibytes(limit / 2) as usize));
        let run = Arc::clone(self);
        let sides = Arc::new(sides);
        let evaluations =
            stream::iter(tasks(&sides, &self.groups()[index], limit)).map(move |task| {
                let run = Arc::clone(&run);
                let sides = Arc::clone(&sides);
                let memory_budget = Arc::clone(&memory_budget);
                let started = async move {
                    let permit = memory_budget
                        .acquire_many_owned(kibibytes(task.bytes.min(limit / 2)))
                        .await
                        .map_err(|_| cancelled())?;
                    let memory =
                        MemoryConsumer::new("training_set").register(run.context.memory_pool());
                    memory.grow(task.bytes);
                    let steps = run.steps(index, task, sides);
                    Ok::<_, Error>(steps.inspect(move |_| _ = (&permit, &memory)))
                };
                stream::once(started).try_flatten().boxed()
            });
        evaluations.flatten_unordered(self.context.session_config().target_partitions() + 1)
    }

    /// Runs one task of the group at `index` on the pool, with a step for each poll.
    fn steps(
        self: Arc<Self>,
        index: usize,
        task: Task,
        sides: Arc<Sides>,
    ) -> impl Stream<Item = Result<Vec<ArrayRef>>> {
        enum Progress {
            New(Task, Arc<Sides>),
            Running(RunningTask),
            Done,
        }
        stream::try_unfold(Progress::New(task, sides), move |progress| {
            let run = Arc::clone(&self);
            let is_done = matches!(progress, Progress::Done);
            let step = move || {
                let _timer = run.metrics.elapsed_compute().timer();
                let group = &run.groups()[index];
                let mut running = match progress {
                    Progress::New(task, sides) => {
                        task.start(&sides, group, memory_limit(&run.context))?
                    }
                    Progress::Running(running) => running,
                    Progress::Done => return Ok(None),
                };
                let columns = running.step(group)?;
                let next = if running.has_more() {
                    Progress::Running(running)
                } else {
                    Progress::Done
                };
                Ok(columns.map(|columns| (columns, next)))
            };
            // The end of a task must not wait its turn on the pool.
            if is_done {
                future::ready(step()).left_future()
            } else {
                on_pool(&self.context, step).right_future()
            }
        })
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
