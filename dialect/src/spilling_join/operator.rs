//! The operator, and the rule that puts it in the place of a hash join.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties,
};
use futures::{TryFutureExt, TryStreamExt};

use super::run::PartitionJoin;
use super::wide_rows::holds_collections;

/// Replaces each hash join whose build side is not known to be small. It runs before the rules
/// that rely on a join to keep the order of its probe side.
#[derive(Debug)]
pub struct SpillLargeJoins;

impl PhysicalOptimizerRule for SpillLargeJoins {
    fn name(&self) -> &str {
        "spill_large_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let replaced = plan.transform_up(|plan| {
            let join = plan.downcast_ref::<HashJoinExec>();
            let Some(join) = join.filter(|join| !join.null_aware) else {
                return Ok(Transformed::no(plan));
            };

            // On one thread, DataFusion collects the build side whatever its size. With arrays, few
            // rows can be large too.
            if join.mode == PartitionMode::CollectLeft && !holds_collections(&join.left.schema()) {
                let build =
                    StatisticsContext::new().compute(&*join.left, &StatisticsArgs::new())?;
                let small = config.optimizer.hash_join_single_partition_threshold_rows;
                if build
                    .num_rows
                    .get_value()
                    .is_some_and(|&rows| rows <= small)
                {
                    return Ok(Transformed::no(plan));
                }
            }
            let partitioned = join
                .builder()
                .with_partition_mode(PartitionMode::Partitioned);
            let join = partitioned.recompute_properties().build_exec()?;
            Ok(Transformed::yes(SpillingJoinExec::like(join)))
        });
        Ok(replaced?.data)
    }
}

/// Returns the rows of a partitioned hash join, in no order.
#[derive(Debug)]
struct SpillingJoinExec {
    /// The `HashJoinExec`, which is only a description and is never run.
    join: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SpillingJoinExec {
    fn like(join: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let mut unordered = join.equivalence_properties().clone();
        unordered.clear_orderings();
        let properties = PlanProperties::clone(join.properties()).with_eq_properties(unordered);
        Arc::new(Self {
            join,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl DisplayAs for SpillingJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            f.write_str("Spilling")?;
        }
        self.join.fmt_as(format, f)
    }
}

impl ExecutionPlan for SpillingJoinExec {
    fn name(&self) -> &str {
        "SpillingHashJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.join.children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.join.input_distribution_requirements()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.apply_expressions(visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        replace_children_if_necessary(Arc::clone(&self.join), children).map(Self::like)
    }

    /// Lets the join drop the columns that the projection does not use.
    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let wrap = |plan: Arc<dyn ExecutionPlan>| Ok(Transformed::yes(Self::like(plan)));
        let swapped = match self.join.try_swapping_with_projection(projection)? {
            Some(join) if join.is::<HashJoinExec>() => wrap(join)?,
            Some(projection) => projection.map_children(wrap)?,
            None => return Ok(None),
        };
        Ok(Some(swapped.data))
    }

    /// Passes on the filters from above. The join makes none of its own, since it may never hold
    /// all of its keys at once.
    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterDescription> {
        self.join
            .gather_filters_for_pushdown(FilterPushdownPhase::Pre, filters, config)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.join.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.join.statistics_from_inputs(inputs, arguments)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let join = self.join.downcast_ref::<HashJoinExec>();
        let join = join.ok_or_else(|| internal_datafusion_err!("the join is no hash join"))?;
        let build = join.left.execute(partition, Arc::clone(&context))?;
        let probe = join.right.execute(partition, Arc::clone(&context))?;
        let run = PartitionJoin {
            join: Arc::new(join.builder().build()?),
            context,
            spills: SpillMetrics::new(&self.metrics, partition),
            depth: 0,
        };
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let batches = run.start(build, probe).try_flatten_stream();
        let batches = batches.inspect_ok(move |batch| output_rows.add(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
