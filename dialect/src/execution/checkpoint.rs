//! A call around a condition, which keeps it in its place or lets a cancellation stop it.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::{
    conjunction, merge_schema, split_conjunction, split_conjunction_owned,
};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Filter, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};
use tarn_common::settings::Cancellation;

use super::deferred::has_lambda;
use crate::semantics::{Risk, is_pinned, risk};

/// Puts a checkpoint around the condition of a join, and around the pinned terms of a filter.
pub fn add_checkpoints(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        // A join whose condition rejects every pair returns no batch, and so never yields.
        LogicalPlan::Join(mut join) if join.filter.is_some() => {
            let schema = merge_schema(&[&join.left, &join.right]);
            let mut terms =
                Vec::from_iter(join.filter.into_iter().flat_map(split_conjunction_owned));

            // The terms that may fail go last, behind all that may be their guards.
            terms.sort_by_cached_key(|term| risk(term, &schema));
            if terms
                .last()
                .is_some_and(|last| risk(last, &schema) != Risk::None)
            {
                terms = terms.into_iter().map(Expr::is_true).collect();
            }
            // DataFusion would compute parts of a lambda before the join. It cannot see into the
            // right side of an AND, once `short_circuit` has compiled that.
            if terms.iter().any(has_lambda) {
                terms.insert(0, lit(true));
            }
            join.filter = conjunction(terms).map(|all| checkpoint(all, Volatility::Immutable));
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        LogicalPlan::Filter(filter) => pin_terms(filter),
        other => Ok(Transformed::no(other)),
    }
}

/// Moves the pinned terms to a filter of their own, above the others. Its checkpoint is volatile,
/// which is what keeps the physical optimizer from pushing a filter down.
fn pin_terms(filter: Filter) -> Result<Transformed<LogicalPlan>> {
    let mut below = &filter.input;
    while let LogicalPlan::Filter(lower) = &**below {
        below = &lower.input;
    }
    let terms = split_conjunction(&filter.predicate).into_iter().cloned();
    // A projection that is still below the filter was put there later, to drop or share columns.
    let is_projection = matches!(**below, LogicalPlan::Projection(_));
    let (pinned, free): (Vec<_>, Vec<_>) = terms.partition(|term| {
        is_pinned(term, below) || is_projection && risk(term, below.schema()) != Risk::None
    });

    // In a filter, a NULL keeps a row from the next term as a false does.
    let pinned = pinned.into_iter().map(Expr::is_true);
    let Some(pinned) = conjunction(pinned) else {
        return Ok(Transformed::no(LogicalPlan::Filter(filter)));
    };
    let mut input = filter.input;
    if let Some(free) = conjunction(free) {
        input = Arc::new(LogicalPlan::Filter(Filter::try_new(free, input)?));
    }
    let filter = Filter::try_new(checkpoint(pinned, Volatility::Volatile), input)?;
    Ok(Transformed::yes(LogicalPlan::Filter(filter)))
}

fn checkpoint(condition: Expr, volatility: Volatility) -> Expr {
    ScalarUDF::from(Checkpoint(Signature::any(1, volatility))).call(vec![condition])
}

/// Returns its argument, unless the statement has been cancelled.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checkpoint(Signature);

impl ScalarUDFImpl for Checkpoint {
    fn name(&self) -> &str {
        "checkpoint"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Cancellation::of(&call.config_options).check()?;
        Ok(call.args.swap_remove(0))
    }
}
