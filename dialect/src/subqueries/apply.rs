//! A subquery that runs once for each value that it refers to, in the logical plan.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::datasource::MemTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, JoinType, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use tarn_common::Shared;

use super::extend::Extended;
use super::operator::ApplyExec;
use super::scope::outer_columns;
use super::template::Template;

/// Joins `outer` with the rows that `subquery` has for each of its own.
pub fn apply(
    outer: &LogicalPlan,
    subquery: &LogicalPlan,
    kind: JoinType,
    names: &AliasGenerator,
) -> Result<Extended> {
    let own = subquery.schema().fields().iter();
    let own = own.map(|field| Field::new(names.next("#subquery"), field.data_type().clone(), true));
    let own = DFSchema::try_from(Schema::new(Vec::from_iter(own)))?;
    let place = |column| {
        outer
            .schema()
            .index_of_column(&column)
            .map(|place| (column, place))
    };
    let template = Template {
        plan: subquery.clone(),
        parameters: outer_columns(subquery)?
            .into_iter()
            .map(place)
            .collect::<Result<_>>()?,
        keeps_unmatched: kind == JoinType::Left,
        schema: Arc::new(outer.schema().join(&own)?),
    };
    let mut inputs = vec![outer.clone()];
    template.map_constant_parts(|part| {
        inputs.push(part.clone());
        Ok(part)
    })?;
    let node = Arc::new(ApplyNode {
        template: Shared(Arc::new(template)),
        inputs,
    });
    Ok(Extended {
        rows: LogicalPlan::Extension(Extension { node }),
        columns: own.iter().map(Expr::from).collect(),
    })
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct ApplyNode {
    template: Shared<Template>,
    inputs: Vec<LogicalPlan>,
}

impl UserDefinedLogicalNodeCore for ApplyNode {
    fn name(&self) -> &str {
        "Apply"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.template.0.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Apply: {}", self.template.0)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            template: self.template.clone(),
            inputs,
        })
    }
}

pub struct ApplyPlanner;

#[async_trait]
impl ExtensionPlanner for ApplyPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some((node, state)) = node
            .as_any()
            .downcast_ref::<ApplyNode>()
            .zip(session.as_any().downcast_ref())
        else {
            return Ok(None);
        };
        // The outer rows are spread over the threads already.
        let mut state = SessionState::clone(state);
        state.config_mut().options_mut().execution.target_partitions = 1;
        Ok(Some(Arc::new(ApplyExec::new(
            Arc::clone(&node.template.0),
            Arc::new(state),
            inputs.to_vec(),
        ))))
    }
}
