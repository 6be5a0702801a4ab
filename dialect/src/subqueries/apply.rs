//! The logical node that runs a correlated subquery once for each outer value, and its planner.
//!
//! This is the fallback for a subquery that no join can compute.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, JoinType, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use tarn_common::Shared;

use super::extend::Extended;
use super::operator::ApplyExec;
use super::template::SubqueryTemplate;
use crate::scope::outer_columns;

/// Joins each row of `outer` with the rows that `subquery` returns for it.
pub fn apply(
    outer: &LogicalPlan,
    subquery: &LogicalPlan,
    kind: JoinType,
    names: &AliasGenerator,
) -> Result<Extended> {
    // The subquery's columns get unique names, and are nullable for the sake of a left join.
    let fields = subquery
        .schema()
        .fields()
        .iter()
        .map(|field| Field::new(names.next("#subquery"), field.data_type().clone(), true));
    let subquery_schema = DFSchema::try_from(Schema::new(Vec::from_iter(fields)))?;

    let with_index = |column| {
        outer
            .schema()
            .index_of_column(&column)
            .map(|index| (column, index))
    };
    let template = SubqueryTemplate {
        plan: subquery.clone(),
        parameters: outer_columns(subquery)?
            .into_iter()
            .map(with_index)
            .collect::<Result<_>>()?,
        keeps_unmatched: kind == JoinType::Left,
        schema: Arc::new(outer.schema().join(&subquery_schema)?),
    };

    // The uncorrelated parts become further inputs, so that each is optimized and run only once.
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
        columns: subquery_schema.iter().map(Expr::from).collect(),
    })
}

/// Runs a subquery for each row of its first input.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct ApplyNode {
    template: Shared<SubqueryTemplate>,
    /// The outer rows, and then the template's uncorrelated parts.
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

/// Plans an `ApplyNode` as an [`ApplyExec`].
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

        // The outer rows are spread over the threads already, so each run needs only one.
        let mut state = SessionState::clone(state);
        state.config_mut().options_mut().execution.target_partitions = 1;
        Ok(Some(Arc::new(ApplyExec::new(
            Arc::clone(&node.template.0),
            Arc::new(state),
            inputs.to_vec(),
        ))))
    }
}
