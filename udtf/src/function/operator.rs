//! The operator behind every table function.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr, PhysicalSortExpr,
};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};
use futures::StreamExt;
use tarn_common::threads::on_thread;
use tokio::sync::mpsc;

use super::partition::{BoundCall, Partition};

/// Runs a table function once for each partition of its input. It requires its input hashed and
/// sorted by the keys, so that DataFusion brings each partition's rows together and in order.
#[derive(Debug)]
pub struct TableFunctionExec {
    call: Arc<BoundCall>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl TableFunctionExec {
    pub fn new(call: Arc<BoundCall>, input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&call.binding.schema)),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            call,
            input,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    fn column(&self, index: usize) -> Arc<dyn PhysicalExpr> {
        Arc::new(Column::new(self.input.schema().field(index).name(), index))
    }
}

impl DisplayAs for TableFunctionExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "function={}", self.call.function),
            _ => write!(f, "TableFunctionExec: {}", self.call),
        }
    }
}

impl ExecutionPlan for TableFunctionExec {
    fn name(&self) -> &str {
        "TableFunctionExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match &self.call.layout.partition_by[..] {
            [] => Distribution::SinglePartition,
            keys => {
                Distribution::KeyPartitioned(keys.iter().map(|&key| self.column(key)).collect())
            }
        }])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let keys = self
            .call
            .layout
            .partition_by
            .iter()
            .map(|&key| (key, SortOptions::default()));
        let order = keys.chain(self.call.layout.order_by.iter().copied());
        vec![
            LexOrdering::new(
                order.map(|(column, options)| PhysicalSortExpr::new(self.column(column), options)),
            )
            .map(Into::into),
        ]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(
            Arc::clone(&self.call),
            children.swap_remove(0),
        )))
    }

    fn execute(
        &self,
        stream: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut input = self.input.execute(stream, Arc::clone(&context))?;
        let mut output = RecordBatchReceiverStream::builder(self.schema(), 2);
        let (feed, batches) = mpsc::channel(2);

        // One task feeds the input to the function's thread. It sends the end too, so that the
        // function cannot mistake a cancelled input for a complete one.
        output.spawn(async move {
            loop {
                let batch = input.next().await.transpose();
                let more = matches!(batch, Ok(Some(_)));
                if feed.send(batch).await.is_err() || !more {
                    return Ok(());
                }
            }
        });

        // Another waits for that thread, which runs the function on one partition after another.
        let metrics = BaselineMetrics::new(&self.metrics, stream);
        let partitions = MetricBuilder::new(&self.metrics).counter("partitions", stream);
        let call = Arc::clone(&self.call);
        let mut partition =
            Partition::new(Arc::clone(&call), context, batches, output.tx(), metrics);
        output.spawn(async move {
            let run = on_thread(move || {
                while partition.advance()? {
                    partitions.add(1);
                    partition.timed(&call.binding.run)?;
                }
                partition.flush()
            });
            Ok(run.await?)
        });
        Ok(output.build())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
