//! DataFusion's filter push-down, without two ways in which it changes a result.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// It stops at extension nodes for predicates without a column. No node can object to those, so
/// `WHERE random() < 0.5` would change what a function sees.
#[derive(Debug)]
pub struct PushDownFilters(pub Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for PushDownFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, mut plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let (mut below, mut columnless) = (&mut plan, false);
        while let LogicalPlan::Filter(filter) = below {
            constants_last(&mut filter.predicate);
            columnless |= split_conjunction(&filter.predicate).iter().any(|term| !term.any_column_refs());
            below = Arc::make_mut(&mut filter.input);
        }
        if columnless && matches!(below, LogicalPlan::Extension(_)) {
            Ok(Transformed::no(plan))
        } else {
            self.0.rewrite(plan, config)
        }
    }
}

/// The rule merges the comparisons of a column as if each had its constant on the right. It would
/// take `x = 3 AND 3 = x` for false.
fn constants_last(predicate: &mut Expr) {
    match predicate {
        Expr::Alias(alias) => constants_last(&mut alias.expr),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            constants_last(left);
            constants_last(right);
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            if let (Expr::Literal(..), Expr::Column(_), Some(mirrored)) = (&**left, &**right, op.swap()) {
                std::mem::swap(left, right);
                *op = mirrored;
            }
        }
        _ => {}
    }
}
