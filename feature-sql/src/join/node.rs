//! The join in the logical plan.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use tarn_common::Shared;

use super::MeasureGroup;
use super::group::Join;
use super::operator::PointInTimeExec;

/// One row for each row of `labels`: its columns, then the measures of each group.
pub fn join(
    labels: LogicalPlan,
    events: LogicalPlan,
    groups: Vec<MeasureGroup>,
) -> Result<LogicalPlan> {
    extension(labels, events, groups).map(LogicalPlan::Extension)
}

/// The node of [`join`], not yet wrapped in a plan.
pub fn extension(
    labels: LogicalPlan,
    events: LogicalPlan,
    groups: Vec<MeasureGroup>,
) -> Result<Extension> {
    let label_fields = labels
        .schema()
        .fields()
        .iter()
        .map(|field| Arc::new(field.as_ref().clone().with_nullable(true)));
    let fields: Vec<_> = label_fields
        .chain(
            groups
                .iter()
                .flat_map(|group| &group.measures)
                .map(|measure| Arc::clone(&measure.field)),
        )
        .collect();
    let describe = |group: &MeasureGroup| {
        let name = |&column: &usize| labels.schema().field(column).name().as_str();
        let entity = group
            .label_keys
            .iter()
            .map(name)
            .collect::<Vec<_>>()
            .join(", ");
        format!(
            "[entity=({entity}), time={}, features={}]",
            name(&group.label_time),
            group.measures.len()
        )
    };
    let description = groups.iter().map(describe).collect::<Vec<_>>().join(", ");
    let join = Shared(Arc::new(Join {
        groups,
        schema: Arc::new(DFSchema::try_from(Schema::new(fields))?),
        description,
    }));
    Ok(Extension {
        node: Arc::new(PointInTimeNode {
            join,
            inputs: vec![labels, events],
        }),
    })
}

/// The logical node of the point-in-time join.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct PointInTimeNode {
    pub join: Shared<Join>,
    /// The labels and the events.
    inputs: Vec<LogicalPlan>,
}

impl UserDefinedLogicalNodeCore for PointInTimeNode {
    fn name(&self) -> &str {
        "PointInTime"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.join.0.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PointInTime: {}", self.join.0.description)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            join: self.join.clone(),
            inputs,
        })
    }
}

/// Turns a [`PointInTimeNode`] into a [`PointInTimeExec`].
pub struct JoinPlanner;

#[async_trait]
impl ExtensionPlanner for JoinPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let node = node.as_any().downcast_ref::<PointInTimeNode>();
        Ok(node.map(|node| {
            Arc::new(PointInTimeExec::new(
                Arc::clone(&node.join.0),
                Arc::clone(&inputs[0]),
                Arc::clone(&inputs[1]),
            )) as _
        }))
    }
}
