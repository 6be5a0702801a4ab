//! Reads the input of an operator in its place, and gives it back if it is too large.

use std::fmt;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, stream};
use tarn_common::limits::memory_limit;
use tarn_common::threads::locked;

/// The most that one partition holds. A column of text cannot be longer than 2 GiB.
const MAX_BYTES: usize = 2 << 30;

/// One partition of an operator that has one input.
pub struct OperatorRun {
    pub operator: Arc<dyn ExecutionPlan>,
    pub input: SendableRecordBatchStream,
    pub context: Arc<TaskContext>,
    pub metrics: BaselineMetrics,
    /// The batches of the input that have been read, and have no result yet.
    pub held: Vec<RecordBatch>,
    pub memory: MemoryReservation,
    partition: usize,
}

impl OperatorRun {
    pub fn start(
        operator: &Arc<dyn ExecutionPlan>,
        partition: usize,
        context: &Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        Ok(Self {
            operator: Arc::clone(operator),
            input: operator.children()[0].execute(partition, Arc::clone(context))?,
            context: Arc::clone(context),
            metrics: BaselineMetrics::new(metrics, partition),
            held: Vec::new(),
            memory: MemoryConsumer::new(operator.name()).register(context.memory_pool()),
            partition,
        })
    }

    /// Reserves `bytes` more, unless the operator's partitions would take over a quarter of the limit.
    pub fn reserve(&self, bytes: usize) -> bool {
        let partitions = self.operator.output_partitioning().partition_count();
        let budget = (memory_limit(&self.context) / 4 / partitions).min(MAX_BYTES);
        self.memory.size() + bytes <= budget && self.memory.try_grow(bytes).is_ok()
    }

    /// Lets the operator itself work on the held batches, and then on the rest of the input.
    pub fn hand_back(self) -> Result<SendableRecordBatchStream> {
        let schema = self.input.schema();
        let batches = stream::iter(self.held).map(Ok).chain(self.input);
        let replay = Replay {
            properties: Arc::clone(self.operator.children()[0].properties()),
            batches: Mutex::new(Some(Box::pin(RecordBatchStreamAdapter::new(
                schema, batches,
            )))),
        };
        replace_children_if_necessary(self.operator, vec![Arc::new(replay)])?
            .execute(self.partition, self.context)
    }
}

/// Stands for an input, of which one partition has been started.
struct Replay {
    properties: Arc<PlanProperties>,
    batches: Mutex<Option<SendableRecordBatchStream>>,
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Replay {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Replay {
    fn name(&self) -> &str {
        "Replay"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        locked(&self.batches)
            .take()
            .ok_or_else(|| internal_datafusion_err!("an input was replayed twice"))
    }
}
