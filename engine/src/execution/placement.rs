//! The hooks with which `tarn-cluster` moves a plan's work to other processes: [`Placement`] on the
//! engine that sends the work, and [`WorkerResources`] on the engine that runs it.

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
    /// Rewrites `plan`, which has been authorized and optimized, to say where its parts run.
    fn place(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan>;
}

/// What an engine runs plans with, for work that another engine has placed on it.
#[expect(missing_docs, reason = "the names say it")]
pub struct WorkerResources<'a> {
    pub state: &'a SessionState,
    pub functions: &'a Functions,
    pub runtime: &'a Handle,
}

/// A query planner that applies a [`Placement`] to each plan before it passes it to `planner`.
#[derive(Debug)]
pub struct PlacingPlanner {
    pub placement: Arc<dyn Placement>,
    pub planner: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for PlacingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let placed = self.placement.place(plan.clone(), session)?;
        self.planner.create_physical_plan(&placed, session).await
    }
}
