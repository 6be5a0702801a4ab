//! Keeps one of DataFusion's physical rules from moving anything past certain operators.
//!
//! A fence is an operator that no rule knows, so no filter, sort or projection is pushed through
//! it. It stands in the plan only while the rule runs. A forgetful fence stays, and hides what is
//! known about its input's order and constants.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

/// Tests that say whether a fence goes between an operator, the first argument, and an input of it.
pub type Fences = &'static [fn(&dyn ExecutionPlan, &dyn ExecutionPlan) -> bool];

/// The operator with which the Delta library reads a table. It counts rows to apply deletion
/// vectors, so it refuses any operator below it that it does not know.
const DELTA_SCAN: &str = "DeltaScanExec";

/// Rewrites `plan` from the bottom up, wherever a fence may stand.
pub fn add_fences(
    plan: Arc<dyn ExecutionPlan>,
    fence: &impl Fn(Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    if plan.name() == DELTA_SCAN {
        return Ok(Transformed::no(plan));
    }
    plan.map_children(|input| add_fences(input, fence))?
        .transform_data(fence)
}

/// A rule that runs with fences in the plan.
#[derive(Debug)]
pub struct Fenced {
    pub rule: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
    pub fences: Fences,
}

impl PhysicalOptimizerRule for Fenced {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let fenced = add_fences(plan, &|parent| {
            Arc::clone(&parent).map_children(|input| {
                Ok(
                    if self.fences.iter().any(|needs| needs(&*parent, &*input)) {
                        Transformed::yes(FenceExec::plain(input))
                    } else {
                        Transformed::no(input)
                    },
                )
            })
        })?;
        let optimized = self.rule.optimize(fenced.data, config)?;
        if !fenced.transformed {
            return Ok(optimized);
        }
        let unfenced = optimized.transform_up(|plan| match plan.downcast_ref::<FenceExec>() {
            Some(fence) if !fence.is_forgetful => Ok(Transformed::yes(Arc::clone(&fence.input))),
            _ => Ok(Transformed::no(plan)),
        });
        Ok(unfenced?.data)
    }
}

/// Passes rows through.
#[derive(Debug)]
pub struct FenceExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    is_forgetful: bool,
}

impl FenceExec {
    fn plain(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            properties: Arc::clone(input.properties()),
            input,
            is_forgetful: false,
        })
    }

    /// A fence that claims no order and no constants for its rows, and lets filters through.
    pub fn forgetful(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let nothing = EquivalenceProperties::new(input.schema());
        let properties = PlanProperties::clone(input.properties()).with_eq_properties(nothing);
        Arc::new(Self {
            input,
            properties: Arc::new(properties),
            is_forgetful: true,
        })
    }
}

impl DisplayAs for FenceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for FenceExec {
    fn name(&self) -> &str {
        "FenceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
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
        let around = if self.is_forgetful {
            Self::forgetful
        } else {
            Self::plain
        };
        Ok(around(children.swap_remove(0)))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        if self.is_forgetful {
            FilterDescription::from_children(filters, &self.children())
        } else {
            Ok(FilterDescription::all_unsupported(
                &filters,
                &self.children(),
            ))
        }
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
