//! Which parts of a statement's plan go to the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use tarn_common::Name;
use tarn_engine::Placement;
use tarn_feature_sql::SerializedJoin;
use tarn_udtf::SentCall;

use crate::cut::Cutter;
use crate::job::Job;
use crate::network::SchedulerUrl;
use crate::node::{PlaceNode, RunsOn};
use crate::operator::{AllLocal, ClusterExec, LocalExec, Remote};
use crate::step::StepInput;

/// A scheduler to send work to. Pass it to `EngineBuilder::placement`.
#[derive(Debug, Clone)]
pub struct Cluster {
    scheduler: SchedulerUrl,
    /// The embedding program's table functions that executors have too.
    shared: BTreeSet<String>,
}

/// Whether `plan` is a point-in-time join or a table function call, which may go to the cluster.
fn is_operator(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Extension(node) = plan else {
        return false;
    };
    SerializedJoin::of(node).is_some() || SentCall::of(node).is_some()
}

impl Cluster {
    /// The scheduler at `url`, which is `http://HOST:PORT`. Nothing connects until a statement has
    /// work for it.
    pub fn at(url: &str) -> tarn_common::Result<Self> {
        Ok(Self {
            scheduler: SchedulerUrl::parse(url)?,
            shared: BTreeSet::new(),
        })
    }

    /// Declares that the engine of every [`Executor`](crate::Executor) has registered this custom
    /// table function. Calls of undeclared custom functions run locally.
    #[must_use]
    pub fn with_function(mut self, name: &str) -> Self {
        self.shared.insert(Name::new([name]).key());
        self
    }

    /// Places one operator: on the cluster if it can be cut into steps, and otherwise locally.
    fn place_operator(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
        let cutter = Cutter {
            shared: &self.shared,
            context: session.task_ctx(),
        };
        let last = match cutter.step(&plan) {
            Ok(last) => last,
            Err(reason) => {
                // The operators below a local one may still go to the cluster.
                let plan = plan
                    .map_children(|input| self.place(input, session).map(Transformed::yes))?
                    .data;
                return Ok(RunsOn::local(plan, &reason));
            }
        };

        // Place the plans whose rows the caller sends, since they may hold operators too.
        let mut sent = Vec::new();
        for input in last.all_inputs() {
            let StepInput::Sent(rows, reason) = input else {
                continue;
            };
            let placed = self.place(rows.clone(), session)?;
            // A local operator already carries its own reason.
            if is_operator(rows) {
                sent.push(placed);
            } else {
                sent.push(RunsOn::local(placed, reason));
            }
        }

        let job = Job::new(last, session.config_options())?;
        Ok(RunsOn::remote(
            Remote {
                scheduler: self.scheduler.clone(),
                job,
                plan,
            },
            sent,
        ))
    }
}

impl Placement for Cluster {
    fn place(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
        if session.config().get_extension::<AllLocal>().is_some() {
            return Ok(plan);
        }
        let placed = plan.transform_down_with_subqueries(|plan| {
            if !is_operator(&plan) {
                return Ok(Transformed::no(plan));
            }
            // Placing an operator also places all that is below it.
            let placed = self.place_operator(plan, session)?;
            Ok(Transformed::new(placed, true, TreeNodeRecursion::Jump))
        });
        Ok(placed?.data)
    }
}

#[async_trait]
impl ExtensionPlanner for Cluster {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<PlaceNode>() else {
            return Ok(None);
        };
        Ok(match &node.place {
            RunsOn::Local(reason) => Some(Arc::new(LocalExec {
                reason: reason.clone(),
                input: Arc::clone(&inputs[0]),
            })),
            RunsOn::Remote(remote) => {
                let state = session.as_any().downcast_ref::<SessionState>();
                let state = state
                    .ok_or_else(|| internal_datafusion_err!("a cluster needs a SessionState"))?;
                Some(Arc::new(ClusterExec::new(
                    Arc::clone(&remote.0),
                    inputs.to_vec(),
                    state.clone(),
                )))
            }
        })
    }
}
