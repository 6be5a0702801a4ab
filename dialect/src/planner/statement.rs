//! Plans a statement on a thread of its own, and answers its requests for names.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::future::BoxFuture;
use tarn_common::threads::{locked, on_thread};
use tarn_common::{Error, Result};
use tokio::sync::mpsc;

use super::context::PlannerProvider;
use super::names::Names;
use super::relation::{Relations, Request};
use super::{fold, spelling};
use crate::workarounds::check_nested_names;

/// Plans a query. The plan's types are final, and its columns are spelled as they were defined.
pub async fn plan_query(
    state: &Arc<SessionState>,
    names: &dyn Names,
    query: Box<ast::Query>,
) -> Result<LogicalPlan> {
    match plan_statement(
        state,
        names,
        Statement::Statement(Box::new(ast::Statement::Query(query))),
    )
    .await?
    {
        LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) => {
            Err(Error::new("a query cannot write to a table")
                .with_help(["use CREATE TABLE ... AS or INSERT"]))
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
        let aliases = Arc::new(fold::statement(&mut statement, &state)?);
        let relations = Arc::new(Relations::new(
            Arc::clone(&state),
            Arc::clone(&aliases),
            requests,
        ));
        let plan = PlannerProvider::new(&state, Some(Arc::clone(&relations) as _))
            .planner()
            .statement_to_plan(statement)?;
        check_nested_names(&plan, &aliases.nested_bare_names)?;
        let views = std::mem::take(&mut *locked(&relations.views));
        spelling::finish(plan, &aliases, &views, &state)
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
