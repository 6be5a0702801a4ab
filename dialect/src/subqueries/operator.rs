//! The operator that runs a correlated subquery once for each outer value.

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
use tokio::sync::mpsc::Sender;

use super::template::SubqueryTemplate;
use crate::once::Once;

/// The size past which a stream clears its cache of results. The cache serves outer rows that
/// repeat a value.
const CACHE_BYTES: usize = 8 << 20;

/// Plans and runs the subquery for each outer row, and joins the row with the result.
#[derive(Debug, Clone)]
pub struct ApplyExec {
    template: Arc<SubqueryTemplate>,
    state: Arc<SessionState>,
    /// The outer rows, and then the template's constant parts.
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// The template over the computed rows of those parts, and the memory that the rows take. The
    /// first stream to need it computes it for all.
    prepared: Arc<Once<(LogicalPlan, MemoryReservation)>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ApplyExec {
    pub fn new(
        template: Arc<SubqueryTemplate>,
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

    /// Computes the uncorrelated parts, and puts their rows into the template.
    async fn prepare(&self, context: &Arc<TaskContext>) -> tarn_common::Result<LogicalPlan> {
        let template = Arc::clone(&self.template);
        let inputs = self.inputs[1..].to_vec();
        let context = Arc::clone(context);
        let prepared = self.prepared.get(async move {
            let memory = MemoryConsumer::new("subquery").register(context.memory_pool());
            let mut parts = Vec::new();
            for part in inputs {
                parts.push(collect(part, &context, &memory).await?);
            }
            Ok((template.over(parts.into_iter())?, memory))
        });
        Ok(prepared.await?.0.clone())
    }
}

/// Runs `plan` to its end, and charges the batches to `memory`.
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
struct ApplyStream {
    exec: ApplyExec,
    context: Arc<TaskContext>,
    /// The subquery's result for each list of parameter values.
    cache: HashMap<Vec<ScalarValue>, Vec<RecordBatch>>,
    memory: MemoryReservation,
    runs: Count,
    output: Sender<Result<RecordBatch>>,
}

impl ApplyStream {
    /// Joins one batch of outer rows with their results, and sends the output.
    async fn join(&mut self, outer: &RecordBatch) -> Result<()> {
        // `rows` has the index of the outer row for each row of `results`.
        let mut rows = Vec::new();
        let mut results = Vec::new();
        for row in 0..outer.num_rows() {
            let value =
                |(_, index): &(_, usize)| ScalarValue::try_from_array(outer.column(*index), row);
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

    /// The subquery's rows for these parameter values, from the cache or from a new run.
    async fn results(
        &mut self,
        values: Vec<ScalarValue>,
        outer_width: usize,
    ) -> Result<Vec<RecordBatch>> {
        if let Some(results) = self.cache.get(&values) {
            return Ok(results.clone());
        }
        if self.memory.size() > CACHE_BYTES {
            self.cache.clear();
            self.memory.free();
        }

        // Planning never yields, so give a cancellation the chance to take effect.
        tokio::task::yield_now().await;

        // Plan and run the subquery with the values as constants.
        let ApplyExec {
            template, state, ..
        } = &self.exec;
        let plan = self.exec.prepare(&self.context).await?;
        let plan = state
            .create_physical_plan(&template.bound(plan, &values)?)
            .await?;
        let mut results = collect(plan, &self.context, &self.memory).await?;
        self.memory.try_grow(ScalarValue::size_of_vec(&values))?;
        self.runs.add(1);

        // A left join keeps an outer row that has no match, with NULLs.
        if template.keeps_unmatched && results.iter().all(|result| result.num_rows() == 0) {
            let nulls = template.schema.fields()[outer_width..]
                .iter()
                .map(|field| ("", new_null_array(field.data_type(), 1)));
            results.push(RecordBatch::try_from_iter(nulls)?);
        }
        self.cache.insert(values, results.clone());
        Ok(results)
    }

    /// Sends one batch: the outer rows at the indices `rows`, beside the rows of `results`.
    async fn send(
        &self,
        outer: &RecordBatch,
        rows: Vec<u32>,
        results: &[RecordBatch],
    ) -> Result<()> {
        let schema = self.exec.schema();
        let mut columns = take_arrays(outer.columns(), &UInt32Array::from(rows), None)?;
        for (index, field) in schema.fields()[columns.len()..].iter().enumerate() {
            let parts = results
                .iter()
                .map(|result| cast(result.column(index), field.data_type()));
            let parts = parts.collect::<Result<Vec<ArrayRef>, _>>()?;
            columns.push(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?);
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
        let mut worker = ApplyStream {
            exec: self.clone(),
            memory: MemoryConsumer::new("subquery").register(context.memory_pool()),
            context,
            cache: HashMap::new(),
            runs: MetricBuilder::new(&self.metrics).counter("runs", stream),
            output: output.tx(),
        };
        output.spawn(async move {
            while let Some(rows) = outer.try_next().await? {
                worker.join(&rows).await?;
            }
            Ok(())
        });
        Ok(output.build())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
