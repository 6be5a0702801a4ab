//! Which parts of a statement's plan go to the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use tarn_common::Name;
use tarn_engine::Placement;
use tarn_feature_sql::SerializedJoin;
use tarn_udtf::SentCall;

use crate::cut::Cutter;
use crate::job::Job;
use crate::network::SchedulerUrl;
use crate::node::{Place, PlaceNode};
use crate::operator::{AllLocal, ClusterExec, LocalExec, Remote};
use crate::step::Input;

/// A scheduler to send work to. Pass it to `EngineBuilder::placement`.
#[derive(Debug, Clone)]
pub struct Cluster {
    scheduler: SchedulerUrl,
    shared: BTreeSet<String>,
}

fn is_operator(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Extension(node) if SerializedJoin::of(node).is_some() || SentCall::of(node).is_some())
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

    /// Says that the engine of every [`Executor`](crate::Executor) has registered this function of
    /// the program's own. Calls of its others run locally.
    #[must_use]
    pub fn with_function(mut self, name: &str) -> Self {
        self.shared.insert(Name::new([name]).key());
        self
    }

    fn operator(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
        let last = match (Cutter {
            shared: &self.shared,
            context: session.task_ctx(),
        })
        .step(&plan)
        {
            Ok(last) => last,
            Err(reason) => {
                let plan = plan
                    .map_children(|input| self.place(input, session).map(Transformed::yes))?
                    .data;
                return Ok(Place::local(plan, &reason));
            }
        };
        let sent = last
            .all_inputs()
            .into_iter()
            .filter_map(|input| match input {
                // An operator that stays says why by itself.
                Input::Sent(rows, _) if is_operator(rows) => {
                    Some(self.place(rows.clone(), session))
                }
                Input::Sent(rows, reason) => Some(
                    self.place(rows.clone(), session)
                        .map(|rows| Place::local(rows, reason)),
                ),
                _ => None,
            });
        let sent = sent.collect::<Result<_>>()?;
        let job = Job::new(last, session.config_options())?;
        Ok(Place::remote(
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
        let placed = plan.transform_down_with_subqueries(|plan| match is_operator(&plan) {
            true => Ok(Transformed::new(
                self.operator(plan, session)?,
                true,
                TreeNodeRecursion::Jump,
            )),
            false => Ok(Transformed::no(plan)),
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
        Ok(
            match node
                .as_any()
                .downcast_ref::<PlaceNode>()
                .map(|node| &node.place)
            {
                None => None,
                Some(Place::Local(reason)) => Some(Arc::new(LocalExec {
                    reason: reason.clone(),
                    input: Arc::clone(&inputs[0]),
                })),
                Some(Place::Remote(remote)) => {
                    let state = session.as_any().downcast_ref::<SessionState>();
                    let state = state.ok_or_else(|| {
                        internal_datafusion_err!("a cluster needs a SessionState")
                    })?;
                    Some(Arc::new(ClusterExec::new(
                        Arc::clone(&remote.0),
                        inputs.to_vec(),
                        state.clone(),
                    )))
                }
            },
        )
    }
}
