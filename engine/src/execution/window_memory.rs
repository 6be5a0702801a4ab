//! Counts the rows that a window over whole partitions holds against the memory limit. DataFusion's
//! operator keeps all of its input, and reserves nothing for it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use tarn_common::batch::batch_bytes;

/// Puts a [`ReserveExec`] below each `WindowAggExec`. It runs after the rules that move operators.
#[derive(Debug)]
pub struct ReserveForWindows;

impl PhysicalOptimizerRule for ReserveForWindows {
    fn name(&self) -> &str {
        "reserve_for_windows"
    }

    fn schema_check(&self) -> bool {
        false
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let reserve = |node: Arc<dyn ExecutionPlan>| {
            if node.downcast_ref::<WindowAggExec>().is_some() {
                node.map_children(|input| Ok(Transformed::yes(Arc::new(ReserveExec(input)) as _)))
            } else {
                Ok(Transformed::no(node))
            }
        };
        Ok(plan.transform_up(reserve)?.data)
    }
}

/// Passes rows through, and reserves memory for all of them until its stream is dropped.
#[derive(Debug)]
struct ReserveExec(Arc<dyn ExecutionPlan>);

impl DisplayAs for ReserveExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if format == DisplayFormatType::TreeRender {
            ""
        } else {
            self.name()
        })
    }
}

impl ExecutionPlan for ReserveExec {
    fn name(&self) -> &str {
        "ReserveExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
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
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let memory = MemoryConsumer::new("a window function").register(context.memory_pool());

        // Reserve twice the size, since the window copies its batches into one before it frees
        // them.
        let batches = self.0.execute(partition, context)?.map(move |batch| {
            batch.and_then(|batch| memory.try_grow(2 * batch_bytes(&batch)).map(|()| batch))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
