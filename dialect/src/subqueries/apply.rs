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
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, JoinType, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNode, UserDefinedLogicalNodeCore, lit,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use tarn_common::batch::with_columns;
use tarn_common::{Error, Shared};

use super::extend::{Extended, as_columns_of};
use super::operator::ApplyExec;
use super::scope::{outer_columns, substituted};
use crate::columns::columns_of;

/// What runs for each outer row.
#[derive(Debug)]
pub struct Template {
    plan: LogicalPlan,
    /// The outer columns that it refers to, and their places in the outer rows.
    pub parameters: Vec<(Column, usize)>,
    /// Whether an outer row for which it has no rows stays, with NULLs.
    pub keeps_unmatched: bool,
    /// The outer columns, and then its own.
    pub schema: DFSchemaRef,
}

/// Joins `outer` with the rows that `subquery` has for each of its own.
pub fn apply(outer: &LogicalPlan, subquery: &LogicalPlan, kind: JoinType, names: &AliasGenerator) -> Result<Extended> {
    let own = subquery.schema().fields().iter();
    let own = own.map(|field| Field::new(names.next("#subquery"), field.data_type().clone(), true));
    let own = DFSchema::try_from(Schema::new(Vec::from_iter(own)))?;
    let place = |column| outer.schema().index_of_column(&column).map(|place| (column, place));
    let template = Template {
        plan: subquery.clone(),
        parameters: outer_columns(subquery)?.into_iter().map(place).collect::<Result<_>>()?,
        keeps_unmatched: kind == JoinType::Left,
        schema: Arc::new(outer.schema().join(&own)?),
    };
    let mut inputs = vec![outer.clone()];
    template.map_constant_parts(|part| {
        inputs.push(part.clone());
        Ok(part)
    })?;
    let node = Arc::new(ApplyNode { template: Shared(Arc::new(template)), inputs });
    Ok(Extended { rows: LogicalPlan::Extension(Extension { node }), columns: own.iter().map(Expr::from).collect() })
}

impl Template {
    /// The largest parts that refer to nothing outside are computed once, as the node's further inputs.
    fn map_constant_parts(&self, mut replace: impl FnMut(LogicalPlan) -> Result<LogicalPlan>) -> Result<LogicalPlan> {
        let replaced = self.plan.clone().transform_down(|plan| match plan {
            _ if outer_columns(&plan)?.is_empty() => {
                Ok(Transformed::new(replace(plan)?, true, TreeNodeRecursion::Jump))
            }
            // What it reads of itself changes with each round.
            LogicalPlan::RecursiveQuery(_) => Ok(Transformed::new(plan, false, TreeNodeRecursion::Jump)),
            _ => Ok(Transformed::no(plan)),
        });
        Ok(replaced?.data)
    }

    /// Its plan, over the rows of its constant parts.
    pub fn over(&self, mut parts: impl Iterator<Item = Vec<RecordBatch>>) -> Result<LogicalPlan> {
        self.map_constant_parts(|part| {
            let batches = parts.next().unwrap_or_default();
            let fields = batches.first().map_or(part.schema().fields(), |batch| batch.schema_ref().fields());
            let fields =
                fields.iter().enumerate().map(|(at, own)| Field::new(format!("#{at}"), own.data_type().clone(), true));
            let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
            let renamed =
                batches.iter().map(|rows| with_columns(Arc::clone(&schema), rows.columns().to_vec(), rows.num_rows()));
            let table = MemTable::try_new(Arc::clone(&schema), vec![renamed.collect::<Result<_, Error>>()?])?;
            let rows = LogicalPlanBuilder::scan("#part", provider_as_source(Arc::new(table)), None)?;
            let columns = as_columns_of(&part, columns_of(rows.plan()));
            rows.project(columns)?.build()
        })
    }

    /// A plan from [`Self::over`], with these values for the parameters.
    pub fn bound(&self, plan: LogicalPlan, values: &[ScalarValue]) -> Result<LogicalPlan> {
        let place = |column: &Column| self.parameters.iter().position(|(own, _)| own == column);
        substituted(plan, &mut |column| place(column).map(|place| lit(values[place].clone())))
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct ApplyNode {
    template: Shared<Template>,
    inputs: Vec<LogicalPlan>,
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = Vec::from_iter(self.parameters.iter().map(|(column, _)| column.flat_name()));
        write!(f, "a subquery for each value of [{}]", names.join(", "))
    }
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
        Ok(Self { template: self.template.clone(), inputs })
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
        let Some((node, state)) = node.as_any().downcast_ref::<ApplyNode>().zip(session.as_any().downcast_ref()) else {
            return Ok(None);
        };
        // The outer rows are spread over the threads already.
        let mut state = SessionState::clone(state);
        state.config_mut().options_mut().execution.target_partitions = 1;
        Ok(Some(Arc::new(ApplyExec::new(Arc::clone(&node.template.0), Arc::new(state), inputs.to_vec()))))
    }
}
