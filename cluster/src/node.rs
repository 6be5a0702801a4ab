//! The logical plan node that marks where an operator runs.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use tarn_common::{Error, Shared};

use crate::operator::Remote;

/// Whether an operator runs on the cluster or on the caller.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub enum RunsOn {
    /// On the cluster. The node's inputs are the rows that the caller sends with the job.
    Remote(Shared<Remote>),
    /// On the caller, for this reason. The node's one input is the plan that runs there.
    Local(String),
}

impl RunsOn {
    pub fn remote(remote: Remote, sent: Vec<LogicalPlan>) -> LogicalPlan {
        Self::Remote(Shared(Arc::new(remote))).over(sent)
    }

    pub fn local(plan: LogicalPlan, reason: &Error) -> LogicalPlan {
        Self::Local(reason.message().into()).over(vec![plan])
    }

    /// A plan node with this placement and these inputs.
    pub fn over(self, inputs: Vec<LogicalPlan>) -> LogicalPlan {
        LogicalPlan::Extension(Extension {
            node: Arc::new(PlaceNode {
                place: self,
                inputs,
            }),
        })
    }
}

/// The node that `EXPLAIN` shows as `Cluster` or `Local`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct PlaceNode {
    pub place: RunsOn,
    pub inputs: Vec<LogicalPlan>,
}

impl UserDefinedLogicalNodeCore for PlaceNode {
    fn name(&self) -> &str {
        if let RunsOn::Remote(_) = self.place {
            "Cluster"
        } else {
            "Local"
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        if let RunsOn::Remote(remote) = &self.place {
            remote.0.plan.schema()
        } else {
            self.inputs[0].schema()
        }
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.place {
            RunsOn::Remote(_) => f.write_str("Cluster"),
            RunsOn::Local(reason) => write!(f, "Local: {reason}"),
        }
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            place: self.place.clone(),
            inputs,
        })
    }
}
