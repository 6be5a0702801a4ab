//! A subquery that runs once for each value that it refers to, in the physical plan.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::{cast, concat, take_arrays};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream,
};
use futures::TryStreamExt;
use tarn_common::batch::batch_bytes;
use tarn_common::threads::cancelled;
use tokio::sync::OnceCell;
use tokio::sync::mpsc::Sender;

use super::template::Template;

/// Results are remembered up to this size, for outer rows that repeat a value.
const REMEMBERED_BYTES: usize = 8 << 20;

#[derive(Debug, Clone)]
pub struct ApplyExec {
    template: Arc<Template>,
    state: Arc<SessionState>,
    /// The outer rows, and then the template's constant parts.
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// The template over those parts, which all streams share.
    prepared: Arc<OnceCell<Result<(LogicalPlan, MemoryReservation), tarn_common::Error>>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ApplyExec {
    pub fn new(
        template: Arc<Template>,
        state: Arc<SessionState>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(template.schema.inner())),
            Partitioning::UnknownPartitioning(inputs[0].output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Self {
            template,
            state,
            inputs,
            prepared: Arc::default(),
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    async fn prepare(
        &self,
        context: &Arc<TaskContext>,
    ) -> tarn_common::Result<(LogicalPlan, MemoryReservation)> {
        let (memory, mut parts) = (
            MemoryConsumer::new("subquery").register(context.memory_pool()),
            Vec::new(),
        );
        for part in &self.inputs[1..] {
            parts.push(collect(Arc::clone(part), context, &memory).await?);
        }
        Ok((self.template.over(parts.into_iter())?, memory))
    }
}

async fn collect(
    plan: Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
    memory: &MemoryReservation,
) -> Result<Vec<RecordBatch>> {
    let batches = execute_stream(plan, Arc::clone(context))?;
    batches
        .and_then(async |batch| memory.try_grow(batch_bytes(&batch)).map(|()| batch))
        .try_collect()
        .await
}

/// The work on one stream of outer rows.
struct Run {
    exec: ApplyExec,
    context: Arc<TaskContext>,
    remembered: HashMap<Vec<ScalarValue>, Vec<RecordBatch>>,
    memory: MemoryReservation,
    runs: Count,
    output: Sender<Result<RecordBatch>>,
}

impl Run {
    async fn join(&mut self, outer: &RecordBatch) -> Result<()> {
        let (mut rows, mut results) = (Vec::new(), Vec::new());
        for row in 0..outer.num_rows() {
            let value =
                |(_, place): &(_, usize)| ScalarValue::try_from_array(outer.column(*place), row);
            let values = self
                .exec
                .template
                .parameters
                .iter()
                .map(value)
                .collect::<Result<_>>()?;
            for result in self.results(values, outer.num_columns()).await? {
                rows.extend(std::iter::repeat_n(row as u32, result.num_rows()));
                results.push(result);
                if rows.len() >= self.context.session_config().batch_size() {
                    self.send(
                        outer,
                        std::mem::take(&mut rows),
                        &std::mem::take(&mut results),
                    )
                    .await?;
                }
            }
        }
        if rows.is_empty() {
            Ok(())
        } else {
            self.send(outer, rows, &results).await
        }
    }

    async fn results(
        &mut self,
        values: Vec<ScalarValue>,
        outer_width: usize,
    ) -> Result<Vec<RecordBatch>> {
        if let Some(results) = self.remembered.get(&values) {
            return Ok(results.clone());
        }
        if self.memory.size() > REMEMBERED_BYTES {
            self.remembered.clear();
            self.memory.free();
        }
        // Planning never waits, and a cancellation needs a place to take effect.
        tokio::task::yield_now().await;
        let ApplyExec {
            template,
            state,
            prepared,
            ..
        } = &self.exec;
        let (plan, _) = prepared
            .get_or_init(|| self.exec.prepare(&self.context))
            .await
            .as_ref()
            .map_err(Clone::clone)?;
        let plan = state
            .create_physical_plan(&template.bound(plan.clone(), &values)?)
            .await?;
        let mut results = collect(plan, &self.context, &self.memory).await?;
        self.memory.try_grow(ScalarValue::size_of_vec(&values))?;
        self.runs.add(1);
        if template.keeps_unmatched && results.iter().all(|result| result.num_rows() == 0) {
            let nulls = template.schema.fields()[outer_width..]
                .iter()
                .map(|own| ("", new_null_array(own.data_type(), 1)));
            results.push(RecordBatch::try_from_iter(nulls)?);
        }
        self.remembered.insert(values, results.clone());
        Ok(results)
    }

    async fn send(
        &self,
        outer: &RecordBatch,
        rows: Vec<u32>,
        results: &[RecordBatch],
    ) -> Result<()> {
        let (schema, mut columns) = (
            self.exec.schema(),
            take_arrays(outer.columns(), &UInt32Array::from(rows), None)?,
        );
        for (place, field) in schema.fields()[columns.len()..].iter().enumerate() {
            let parts = results
                .iter()
                .map(|result| cast(result.column(place), field.data_type()));
            columns.push(concat(&Vec::from_iter(
                parts
                    .collect::<Result<Vec<ArrayRef>, _>>()?
                    .iter()
                    .map(AsRef::as_ref),
            ))?);
        }
        Ok(self
            .output
            .send(Ok(RecordBatch::try_new(schema, columns)?))
            .await
            .map_err(|_| cancelled())?)
    }
}

impl DisplayAs for ApplyExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ApplyExec: {}", self.template)
    }
}

impl ExecutionPlan for ApplyExec {
    fn name(&self) -> &str {
        "ApplyExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(
            Arc::clone(&self.template),
            Arc::clone(&self.state),
            children,
        )))
    }

    fn execute(
        &self,
        stream: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut outer = self.inputs[0].execute(stream, Arc::clone(&context))?;
        let mut output = RecordBatchReceiverStream::builder(self.schema(), 2);
        let mut run = Run {
            exec: self.clone(),
            memory: MemoryConsumer::new("subquery").register(context.memory_pool()),
            context,
            remembered: HashMap::new(),
            runs: MetricBuilder::new(&self.metrics).counter("runs", stream),
            output: output.tx(),
        };
        output.spawn(async move {
            while let Some(rows) = outer.try_next().await? {
                run.join(&rows).await?;
            }
            Ok(())
        });
        Ok(output.build())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
