//! From syntax to a logical plan, with every name looked up in one place.
//!
//! DataFusion's planner is synchronous, and looking a name up is not. So it plans on a thread of
//! its own, and each time it meets a name it waits for the async side to ask [`Names`]. Nothing is
//! fetched that the statement does not use, and a CTE hides a table exactly where it should.
//!
//! DataFusion's names are case-sensitive. Here it sees them all in lower case (`fold`), and results
//! get their spelling back at the end (`spelling`).

mod bindings;
mod by_name;
mod context;
mod fold;
mod own;
mod relation;
mod repair;
mod spelling;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{self, Spanned};
use futures::future::BoxFuture;
use tokio::sync::mpsc;

pub use self::bindings::{Bindings, Target};
use self::context::Context;
use self::relation::{Relations, Request};
pub use self::spelling::{folded, renamed};
use crate::compute::on_thread;
use crate::function::Call;
use crate::semantics::{declared_casts, settled, similar_to};
use crate::{Error, Name, Position, Result};

/// Which version of a table to read.
#[derive(Debug, Clone, Copy)]
pub enum AsOf {
    /// The one with this number.
    Version(u64),
    /// The latest at this instant, in microseconds since 1970.
    Time(i64),
}

impl AsOf {
    /// Computes the constant after `VERSION AS OF` or `TIMESTAMP AS OF`.
    pub fn evaluate(state: &SessionState, version: &ast::TableVersion) -> Result<Self> {
        let (expr, data_type) = match version {
            ast::TableVersion::VersionAsOf(expr) => (expr, DataType::UInt64),
            ast::TableVersion::TimestampAsOf(expr) => (expr, DataType::Timestamp(TimeUnit::Microsecond, None)),
            _ => return Err(Error::new("expected VERSION AS OF or TIMESTAMP AS OF")),
        };
        let value = crate::convert::exactly(&plan_constant(state, expr.clone())?.to_array()?, &data_type);
        match ScalarValue::try_from_array(&value.map_err(|error| error.within("AS OF"))?, 0)? {
            ScalarValue::UInt64(Some(version)) => Ok(Self::Version(version)),
            ScalarValue::TimestampMicrosecond(Some(time), _) => Ok(Self::Time(time)),
            _ => Err(Error::new("AS OF cannot be NULL")),
        }
    }
}

/// What the names in a statement stand for.
#[async_trait]
pub trait Names: Send + Sync {
    /// A table or a view.
    async fn table(&self, name: &Name) -> Result<LogicalPlan>;

    /// An earlier version of a table.
    async fn table_at(&self, _name: &Name, _at: AsOf) -> Result<LogicalPlan> {
        Err(Error::new("these tables keep no earlier versions"))
    }

    /// `FROM 'path'`
    async fn file(&self, path: &str) -> Result<LogicalPlan>;

    /// The rows of a table function.
    async fn call(&self, call: Call) -> Result<LogicalPlan>;
}

/// Plans a query. The plan's types are final, and its columns are spelled as they were defined.
pub async fn plan_query(state: &Arc<SessionState>, names: &dyn Names, query: Box<ast::Query>) -> Result<LogicalPlan> {
    match plan_statement(state, names, Statement::Statement(Box::new(ast::Statement::Query(query)))).await? {
        LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) => {
            Err(Error::new("a query cannot write to a table").with_help(["use CREATE TABLE ... AS or INSERT"]))
        }
        plan => Ok(plan),
    }
}

/// Plans any statement of DataFusion's, and runs none of it.
pub fn plan_statement<'a>(
    state: &Arc<SessionState>,
    names: &'a dyn Names,
    mut statement: Statement,
) -> BoxFuture<'a, Result<LogicalPlan>> {
    let (requests, mut inbox) = mpsc::unbounded_channel();
    let state = Arc::clone(state);
    let plan = move || {
        let aliases = Arc::new(fold::statement(&mut statement)?);
        let relations = Arc::new(Relations::new(Arc::clone(&state), Arc::clone(&aliases), requests));
        let plan = Context::new(&state, Some(relations)).planner().statement_to_plan(statement)?;
        spelling::finish(plan, &aliases, &state)
    };
    // Boxed, or every crate that calls this would compile DataFusion's planner again.
    Box::pin(async move {
        let planned = on_thread(plan);
        while let Some((request, reply)) = inbox.recv().await {
            let answer = match request {
                Request::Table(name) => names.table(&name).await,
                Request::TableAt(name, at) => names.table_at(&name, at).await,
                Request::File(path) => names.file(&path).await,
                Request::Call(call) => names.call(call).await,
            };
            // The planner only stops listening if it has panicked, which `planned` reports.
            let _ = reply.send(answer);
        }
        planned.await
    })
}

/// Plans an expression over the columns of a [`folded`] plan. It may not hold a subquery.
pub fn plan_expr(state: &SessionState, mut expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
    fold::expr(&mut expr)?;
    Ok(Context::new(state, None).planner().sql_to_expr(expr, schema, &mut PlannerContext::new())?)
}

/// The value of an expression that refers to no column.
pub fn plan_constant(state: &SessionState, expr: ast::Expr) -> Result<ScalarValue> {
    let position = Position::of(expr.span());
    plan_expr(state, expr, &DFSchema::empty())
        .and_then(|expr| constant(state, expr))
        .map_err(|error| error.at(position))
}

fn constant(state: &SessionState, expr: Expr) -> Result<ScalarValue> {
    if let Expr::Literal(value, _) = expr {
        return Ok(value);
    }
    let context = SimplifyContext::builder()
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let (simplifier, schema) = (ExprSimplifier::new(context.build()), DFSchema::empty());
    let expr = declared_casts(expr, &schema)?.transform_up(similar_to)?.data;
    let expr = simplifier.coerce(expr, &schema)?.transform_up(|expr| settled(expr, &schema))?.data;
    match simplifier.simplify(expr)? {
        Expr::Literal(value, _) => Ok(value),
        other => {
            // The simplifier keeps an expression that fails, and drops its error.
            if let Ok(physical) = state.create_physical_expr(other.clone(), &schema) {
                physical.evaluate(&RecordBatch::try_new_with_options(
                    Arc::clone(schema.inner()),
                    Vec::new(),
                    &RecordBatchOptions::new().with_row_count(Some(1)),
                )?)?;
            }
            Err(Error::new(format!("expected a constant, found {}", other.human_display())))
        }
    }
}

/// Settles a plan's types. Before this, a `UNION` has those of its first branch.
pub fn analyzed(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?)
}
