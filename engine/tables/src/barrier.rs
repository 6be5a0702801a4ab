//! Keeps filters on columns of certain types out of a scan, and the scan's statistics on them out
//! of the plan.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, FilterDescription, FilterPushdownPhase,
};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

/// Passes a scan's rows through unchanged. A filter is pushed down into the scan only if it
/// mentions no column of a barred type.
#[derive(Debug)]
pub struct BarrierExec {
    is_barred: fn(&DataType) -> bool,
    scan: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl BarrierExec {
    /// Puts a barrier over `scan`, or returns `scan` itself if none of its columns is barred.
    pub fn over(
        scan: Arc<dyn ExecutionPlan>,
        is_barred: fn(&DataType) -> bool,
    ) -> Arc<dyn ExecutionPlan> {
        if !scan
            .schema()
            .fields()
            .iter()
            .any(|field| is_barred(field.data_type()))
        {
            return scan;
        }

        // Forget the orderings and constants that the scan claims.
        let properties = Arc::new(
            PlanProperties::clone(scan.properties())
                .with_eq_properties(EquivalenceProperties::new(scan.schema())),
        );
        Arc::new(Self {
            is_barred,
            scan,
            properties,
        })
    }

    fn unbarred_columns(&self) -> HashSet<usize> {
        self.schema()
            .fields()
            .iter()
            .enumerate()
            .filter(|(_, field)| !(self.is_barred)(field.data_type()))
            .map(|(index, _)| index)
            .collect()
    }
}

impl DisplayAs for BarrierExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if format == DisplayFormatType::TreeRender {
            ""
        } else {
            self.name()
        })
    }
}

impl ExecutionPlan for BarrierExec {
    fn name(&self) -> &str {
        "BarrierExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.scan]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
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
        Ok(Self::over(children.swap_remove(0), self.is_barred))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        Ok(FilterDescription::new().with_child(
            ChildFilterDescription::from_child_with_allowed_indices(
                &filters,
                self.unbarred_columns(),
                &self.scan,
            )?,
        ))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::clone(&inputs[0]);
        let trusted = self.unbarred_columns();
        for (index, column) in statistics.column_statistics.iter_mut().enumerate() {
            if !trusted.contains(&index) {
                *column = ColumnStatistics::new_unknown();
            }
        }
        Ok(Arc::new(statistics))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.scan.execute(partition, context)
    }
}
