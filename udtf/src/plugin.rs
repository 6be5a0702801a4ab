//! Tarn's planner and operators in a DataFusion session.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result as DfResult, TableReference};
use datafusion::dataframe::DataFrame;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;

use crate::function::{Call, CallPlanner, Functions};
use crate::planner::{Names, plan_statement};
use crate::semantics::{
    AroundNamesakes, Coercion, DecimalLiterals, Division, FieldCase, KeepHours, PushDownFilters, ScaledIntervals,
    bounded, corrected, date_functions, interval_functions, time_functions,
};
use crate::subqueries::{ApplyPlanner, Unnester};
use crate::syntax::parse;
use crate::{Error, Name, Result};

type Planners = Vec<Arc<dyn ExtensionPlanner + Send + Sync>>;

/// Prepares a session for Tarn's SQL. Call it after `with_default_features`.
///
/// A session has one query planner, which this sets; `planners` are for your own extension nodes.
pub fn install(mut builder: SessionStateBuilder, mut planners: Planners) -> SessionStateBuilder {
    builder.expr_planners().get_or_insert_default().splice(
        0..0,
        [
            Arc::new(Division) as _,
            Arc::new(FieldCase) as _,
            Arc::new(DecimalLiterals) as _,
            Arc::new(ScaledIntervals) as _,
            Arc::new(KeepHours) as _,
        ],
    );
    let functions = builder.scalar_functions().get_or_insert_default();
    functions.retain(|function| !["now", "coalesce", "nvl", "date_bin"].contains(&function.name()));
    functions.extend(time_functions().into_iter().chain(date_functions()).chain(interval_functions()));
    for function in functions {
        *function = bounded(function).unwrap_or_else(|| Arc::clone(function));
    }
    for function in builder.aggregate_functions().get_or_insert_default() {
        *function = corrected(function).unwrap_or_else(|| Arc::clone(function));
    }
    for rule in &mut builder.analyzer().get_or_insert_default().rules {
        if rule.name() == "type_coercion" {
            *rule = Arc::new(Coercion);
        }
    }
    for rule in &mut builder.optimizer().get_or_insert_default().rules {
        if rule.name() == "push_down_filter" {
            *rule = Arc::new(PushDownFilters(Arc::clone(rule)));
        }
    }
    for rule in &mut builder.physical_optimizers().get_or_insert_default().rules {
        if rule.name().starts_with("FilterPushdown") {
            *rule = Arc::new(AroundNamesakes(Arc::clone(rule)));
        }
    }
    // These read a struct's fields early, but lose track of renamed columns, as every view has them.
    let leaf_rules = ["extract_leaf_expressions", "push_down_leaf_projections"];
    builder.optimizer().get_or_insert_default().rules.retain(|rule| !leaf_rules.contains(&rule.name()));
    builder.optimizer().get_or_insert_default().rules.insert(0, Arc::new(Unnester));
    planners.extend([Arc::new(CallPlanner) as _, Arc::new(ApplyPlanner) as _]);
    builder.with_query_planner(Arc::new(WithExtensions(planners)))
}

impl Functions {
    /// Like `SessionContext::sql`, in Tarn's dialect and with these functions.
    pub async fn sql(&self, context: &SessionContext, sql: &str) -> Result<DataFrame> {
        let names = ContextNames { context, functions: self };
        let plan = plan_statement(&names.state(), &names, parse(sql, |parser| parser.statement())?).await?;
        Ok(context.execute_logical_plan(plan).await?)
    }
}

/// The tables of a `SessionContext`, and some functions.
#[expect(missing_docs, reason = "the names say it")]
pub struct ContextNames<'a> {
    pub context: &'a SessionContext,
    pub functions: &'a Functions,
}

impl ContextNames<'_> {
    /// The context's state for one statement.
    pub fn state(&self) -> Arc<SessionState> {
        Arc::new(self.context.state())
    }
}

#[async_trait]
impl Names for ContextNames<'_> {
    async fn table(&self, name: &Name) -> Result<LogicalPlan> {
        let reference = match name.parts.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [table] => TableReference::bare(table),
            [schema, table] => TableReference::partial(schema, table),
            [catalog, schema, table] => TableReference::full(catalog, schema, table),
            _ => return Err(name.error(format!("{name} has too many parts"))),
        };
        Ok(self.context.table(reference).await?.into_unoptimized_plan())
    }

    /// Works if the context has `enable_url_table`.
    async fn file(&self, path: &str) -> Result<LogicalPlan> {
        self.table(&Name::new([path])).await
    }

    async fn call(&self, call: Call) -> Result<LogicalPlan> {
        match self.functions.get(&call.name) {
            Some(function) => call.plan(function),
            None => Err(Error::new(format!("table function {} does not exist", call.name))),
        }
    }
}

struct WithExtensions(Planners);

impl std::fmt::Debug for WithExtensions {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("TarnQueryPlanner")
    }
}

#[async_trait]
impl QueryPlanner for WithExtensions {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(self.0.clone()).create_physical_plan(plan, session).await
    }
}
