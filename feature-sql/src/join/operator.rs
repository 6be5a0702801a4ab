//! The join in the physical plan.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase,
    FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};

use super::group::Join;
use super::run::{JoinRun, TimeRange};

/// Reads all streams of both inputs itself and works on the session's threads, so that one scan
/// can serve entities that would partition it in different ways.
#[derive(Debug, Clone)]
pub struct PointInTimeExec {
    pub join: Arc<Join>,
    pub labels: Arc<dyn ExecutionPlan>,
    pub events: Arc<dyn ExecutionPlan>,
    /// Narrowed to the times that the labels need before the events are read, if all groups go by
    /// one time column. The scan skips the files and pages outside it.
    pub time_range: Option<TimeRange>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl PointInTimeExec {
    pub fn new(
        join: Arc<Join>,
        labels: Arc<dyn ExecutionPlan>,
        events: Arc<dyn ExecutionPlan>,
    ) -> Self {
        let time = join
            .groups
            .first()
            .map(|group| group.event_time)
            .filter(|&time| join.groups.iter().all(|group| group.event_time == time));
        let time_range = time.map(|time| {
            let column = Column::new(events.schema().field(time).name(), time);
            (
                column.clone(),
                Arc::new(DynamicFilterPhysicalExpr::new(
                    vec![Arc::new(column)],
                    lit(true),
                )),
            )
        });
        let equivalences = EquivalenceProperties::new(Arc::clone(join.schema.inner()));
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            join,
            labels,
            events,
            time_range,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl DisplayAs for PointInTimeExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            return write!(f, "groups={}", self.join.groups.len());
        }
        write!(f, "PointInTimeExec: {}", self.join.description)?;
        if let Some((column, filter)) = &self.time_range {
            write!(f, ", time_range({})={filter}", column.name())?;
        }
        Ok(())
    }
}

impl ExecutionPlan for PointInTimeExec {
    fn name(&self) -> &str {
        "PointInTimeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.labels, &self.events]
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
        let labels = Arc::clone(&children[0]);
        let events = Arc::clone(&children[1]);
        Ok(Arc::new(Self {
            labels,
            events,
            metrics: ExecutionPlanMetricsSet::new(),
            ..Self::clone(&self)
        }))
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        above: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        // No filter from above passes the join. Only its own time range goes down, to the events.
        let time_filter = self
            .time_range
            .iter()
            .filter(|_| phase == FilterPushdownPhase::Post)
            .map(|(_, filter)| Arc::clone(filter) as _);
        let nothing = || ChildFilterDescription::all_unsupported(&above);
        Ok(FilterDescription::new()
            .with_child(nothing())
            .with_child(nothing().with_self_filters(time_filter.collect())))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        Ok(FilterPushdownPropagation::all_unsupported(result))
    }

    fn execute(
        &self,
        stream: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut output = RecordBatchReceiverStream::builder(self.schema(), 2);
        let run = JoinRun {
            join: Arc::clone(&self.join),
            labels: Arc::clone(&self.labels),
            events: Arc::clone(&self.events),
            time_range: self.time_range.clone(),
            context,
            metrics: BaselineMetrics::new(&self.metrics, stream),
            spills: SpillMetrics::new(&self.metrics, stream),
            events_read: MetricBuilder::new(&self.metrics).counter("events_read", stream),
        };
        let sender = output.tx();
        output.spawn(async move { Ok(Arc::new(run).join(sender).await?) });
        Ok(output.build())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
