//! Puts Tarn's rules and functions into a DataFusion session.

use std::sync::Arc;

use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::ExprPlanner;

use crate::execution::{Planners, TarnQueryPlanner};
use crate::functions::{self, with_size_limit};
use crate::helper::Helper;
use crate::optimizer::patch_rules;
use crate::semantics::{
    DecimalLiterals, Division, FieldCase, IntegerBits, KeepHours, ScaledIntervals,
    corrected_aggregate, extremes, interval_functions,
};
use crate::workarounds::{
    DictionaryText, IndexedAggregates, disable_aggregate_filters, repaired, repaired_series,
};

/// Prepares a session for Tarn's SQL. Call it after `with_default_features`.
///
/// A session has one query planner, which this sets; `planners` are for your own extension nodes.
/// If [`check_patches`](crate::check_patches) fails, so does every query of the session.
pub fn install(mut builder: SessionStateBuilder, planners: Planners) -> SessionStateBuilder {
    // These go first, so that they see an operator before DataFusion's planners do.
    let expr_planners: [Arc<dyn ExprPlanner>; 9] = [
        Arc::new(IndexedAggregates),
        Arc::new(DictionaryText),
        Arc::new(IntegerBits),
        Arc::new(functions::SubstringSyntax),
        Arc::new(Division),
        Arc::new(FieldCase),
        Arc::new(DecimalLiterals),
        Arc::new(ScaledIntervals),
        Arc::new(KeepHours),
    ];
    builder
        .expr_planners()
        .get_or_insert_default()
        .splice(0..0, expr_planners);
    install_functions(&mut builder);
    patch_rules(&mut builder);
    let options = builder.config().get_or_insert_default().options_mut();
    disable_aggregate_filters(options);
    // A repartition deadlocks if it spills to two open files at once: the reader waits on the first
    // for a batch that went to the second. So each file is finished after one batch.
    if let Ok(one) = ConfigNonZeroUsize::try_new(1) {
        options.execution.max_spill_file_size_bytes = one;
    }
    // A cast to one of Tarn's types may give NULL in the physical plan even if it cannot in the
    // logical one, which this check would take for a fault.
    options.execution.skip_physical_aggregate_schema_check = true;
    builder.with_query_planner(Arc::new(TarnQueryPlanner::new(planners)))
}

/// Adds Tarn's functions, drops those of DataFusion's that they replace, and wraps those that need
/// a check.
fn install_functions(builder: &mut SessionStateBuilder) {
    let mut added = Vec::from(functions::all());
    added.extend(interval_functions());
    let is_replaced = |name: &str| {
        added.iter().any(|function| {
            function.name() == name || function.aliases().iter().any(|alias| alias == name)
        })
    };

    let scalars = builder.scalar_functions().get_or_insert_default();
    scalars.retain(|function| !is_replaced(function.name()));
    scalars.extend(added);
    scalars.push(Arc::new(Helper::First.into()));
    for function in scalars {
        for wrap in [repaired, repaired_series, with_size_limit] {
            *function = wrap(function).unwrap_or_else(|| Arc::clone(function));
        }
    }
    let aggregates = builder.aggregate_functions().get_or_insert_default();
    aggregates.extend(extremes());
    for function in aggregates {
        *function = corrected_aggregate(function).unwrap_or_else(|| Arc::clone(function));
    }
}
