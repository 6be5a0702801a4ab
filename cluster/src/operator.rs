//! The caller's physical operators: one runs a job on the cluster, and one marks local work.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::{TryFutureExt, TryStreamExt};
use tarn_common::batch::{batch_bytes, compacted};

use crate::client::Client;
use crate::job::Job;
use crate::network::{MAX_MESSAGE, SchedulerUrl};
use crate::step::StepInput;
use crate::task::conformed;

/// The most that the caller sends of rows that it has computed.
const MAX_SENT_BYTES: usize = 256 << 20;

/// Runs a job, and returns its rows. Its inputs are the rows that the job is sent.
#[derive(Debug, Clone)]
pub struct ClusterExec {
    remote: Arc<Remote>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    state: Arc<SessionState>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ClusterExec {
    pub fn new(
        remote: Arc<Remote>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        state: SessionState,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(remote.plan.schema().inner())),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        let state = Arc::new(state);
        let properties = Arc::new(properties);
        Self {
            remote,
            inputs,
            state,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// Runs the job on the cluster, or its plan locally if the job is too large to send.
    async fn run(self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let memory = MemoryConsumer::new("rows for the cluster").register(context.memory_pool());
        let job = match self.rows_to_send(&context, &memory).await? {
            Some(sent) => Some(self.remote.job.encode(sent)?),
            None => None,
        };
        match job.filter(|job| job.len() < MAX_MESSAGE / 2) {
            Some(job) => {
                let client = Client::connect(&self.remote.scheduler).await?;
                Ok(client
                    .run(job, &self.remote.job.schema(), &context, &self.metrics)
                    .await?)
            }
            None => {
                drop(memory);
                MetricBuilder::new(&self.metrics)
                    .global_counter("ran_locally")
                    .add(1);

                // Plan the operator again, with placement switched off.
                let mut state = SessionState::clone(&self.state);
                state.config_mut().set_extension(Arc::new(AllLocal));
                execute_stream(
                    state
                        .query_planner()
                        .create_physical_plan(&self.remote.plan, &state)
                        .await?,
                    context,
                )
            }
        }
    }

    /// The rows of each input, or `None` if they exceed the limit on sent rows or the memory.
    async fn rows_to_send(
        &self,
        context: &Arc<TaskContext>,
        memory: &MemoryReservation,
    ) -> Result<Option<Vec<Vec<RecordBatch>>>> {
        let mut all = Vec::new();
        let mut bytes = 0;
        for input in &self.inputs {
            let mut batches = execute_stream(Arc::clone(input), Arc::clone(context))?;
            let mut rows = Vec::new();
            while let Some(batch) = batches.try_next().await? {
                let batch = compacted(&batch)?;
                let size = batch_bytes(&batch);
                bytes += size;

                // Reserve three times the size: the encoded job is a second copy, and the gRPC
                // message a third.
                if bytes > MAX_SENT_BYTES || memory.try_grow(3 * size).is_err() {
                    return Ok(None);
                }
                rows.push(batch);
            }
            all.push(rows);
        }
        Ok(Some(all))
    }

    /// Names the operators and tables that executors work on, for `EXPLAIN`.
    fn work(&self) -> Result<Vec<String>> {
        let inputs = self.remote.job.last.all_inputs();
        let mut work = Vec::new();
        self.remote.plan.apply(|node| {
            // Skip the subtrees whose rows the caller computes.
            if inputs
                .iter()
                .any(|input| matches!(input, StepInput::Sent(rows, _) if rows == node))
            {
                return Ok(TreeNodeRecursion::Jump);
            }
            match node {
                LogicalPlan::Extension(_) => work.push(node.display().to_string()),
                LogicalPlan::TableScan(scan) => {
                    work.push(format!("TableScan: {}", scan.table_name))
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(work)
    }
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Remote { scheduler, job, .. } = &*self.remote;
        let work = self.work().map_err(|_| fmt::Error)?.join("; ");
        match format {
            DisplayFormatType::TreeRender => {
                write!(f, "scheduler={scheduler}\npartitions={}", job.partitions)
            }
            _ => write!(
                f,
                "ClusterExec: scheduler={scheduler}, partitions={}, runs=[{work}]",
                job.partitions
            ),
        }
    }
}

impl ExecutionPlan for ClusterExec {
    fn name(&self) -> &str {
        "ClusterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            inputs,
            metrics: ExecutionPlanMetricsSet::new(),
            ..Self::clone(&self)
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let batches = self
            .clone()
            .run(context)
            .try_flatten_stream()
            .and_then(move |batch| {
                rows.add(batch.num_rows());
                std::future::ready(conformed(&batch, Arc::clone(&schema)))
            });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

/// Passes rows on unchanged. It exists so that `EXPLAIN` can say why the caller computes them.
#[derive(Debug)]
pub struct LocalExec {
    pub reason: String,
    pub input: Arc<dyn ExecutionPlan>,
}

impl DisplayAs for LocalExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if format == DisplayFormatType::TreeRender {
            ""
        } else {
            "LocalExec: "
        };
        write!(f, "{name}runs locally, because {}", self.reason)
    }
}

impl ExecutionPlan for LocalExec {
    fn name(&self) -> &str {
        "LocalExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            reason: self.reason.clone(),
            input: inputs.swap_remove(0),
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}

/// An operator that runs on a cluster.
#[derive(Debug)]
pub struct Remote {
    pub scheduler: SchedulerUrl,
    pub job: Job,
    /// The operator and all that it reads, as the caller would run it.
    pub plan: LogicalPlan,
}

/// An extension of a session's settings that keeps all of its work off the cluster.
pub struct AllLocal;
