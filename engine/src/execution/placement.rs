//! The two ends by which a plan's work can move to other processes, as `tarn-cluster` moves it.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::ExtensionPlanner;
use tarn_udtf::Functions;
use tokio::runtime::Handle;

/// Decides where the parts of each plan run, and plans the nodes that it adds for that.
pub trait Placement: ExtensionPlanner + Debug + Send + Sync {
    /// Gets a plan that has been authorized and optimized.
    fn place(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan>;
}

/// What an engine runs plans with, for work that another engine has placed on it.
#[expect(missing_docs, reason = "the names say it")]
pub struct Workplace<'a> {
    pub state: &'a SessionState,
    pub functions: &'a Functions,
    pub runtime: &'a Handle,
}

#[derive(Debug)]
pub struct Placed {
    pub placement: Arc<dyn Placement>,
    pub planner: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for Placed {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let placed = self.placement.place(plan.clone(), session)?;
        self.planner.create_physical_plan(&placed, session).await
    }
}
