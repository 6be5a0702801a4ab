//! Puts Tarn's rules and functions into a DataFusion session.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result as DfResult;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::optimizer::{Analyzer, Optimizer};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use tarn_common::{Error, ErrorKind, Result};

use crate::analyzer::CorrectedCoercion;
use crate::functions::{self, with_size_limit};
use crate::semantics::{
    DecimalLiterals, Division, FieldCase, KeepHours, PushDownFilters, ScaledIntervals,
    corrected_aggregate, interval_functions,
};
use crate::subqueries::{ApplyPlanner, UnnestSubqueries};
use crate::workarounds::{STRUCT_FIELD_RULES, UnambiguousFilterPushdown, checked_date_bin};

/// The planners of extension nodes.
pub type Planners = Vec<Arc<dyn ExtensionPlanner + Send + Sync>>;

/// The names of DataFusion's rules that [`install`] wraps or replaces.
const TYPE_COERCION: &str = "type_coercion";
const FILTER_PUSHDOWN: &str = "push_down_filter";
const PHYSICAL_FILTER_PUSHDOWN: [&str; 2] = ["FilterPushdown", "FilterPushdown(Post)"];

/// Prepares a session for Tarn's SQL. Call it after `with_default_features`.
///
/// A session has one query planner, which this sets; `planners` are for your own extension nodes.
/// If [`check_patches`] fails, so does every query of the session.
pub fn install(mut builder: SessionStateBuilder, mut planners: Planners) -> SessionStateBuilder {
    // These go first, so that they see an operator before DataFusion's planners do.
    let expr_planners: [Arc<dyn ExprPlanner>; 5] = [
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
    planners.push(Arc::new(ApplyPlanner));
    builder.with_query_planner(Arc::new(WithExtensions(planners)))
}

/// Fails if DataFusion has no rule under a name that [`install`] patches. After an upgrade that
/// renames a rule, the patch would do nothing and the fault behind it would be back.
pub fn check_patches() -> Result<()> {
    static CHECKED: LazyLock<Result<()>> = LazyLock::new(|| {
        let patched = [TYPE_COERCION, FILTER_PUSHDOWN].into_iter();
        require_rules(
            patched
                .chain(STRUCT_FIELD_RULES)
                .chain(PHYSICAL_FILTER_PUSHDOWN),
        )
    });
    CHECKED.clone()
}

fn require_rules<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let analyzer = Analyzer::new();
    let optimizer = Optimizer::new();
    let physical = PhysicalOptimizer::new();
    for name in names {
        let exists = analyzer.rules.iter().any(|rule| rule.name() == name)
            || optimizer.rules.iter().any(|rule| rule.name() == name)
            || physical.rules.iter().any(|rule| rule.name() == name);
        if !exists {
            let message = format!(
                "Tarn patches the rule `{name}`, which this version of DataFusion does not have"
            );
            return Err(Error::of_kind(ErrorKind::Internal, message));
        }
    }
    Ok(())
}

/// Adds Tarn's functions, drops those of DataFusion's that they replace, and wraps those that need
/// a check.
fn install_functions(builder: &mut SessionStateBuilder) {
    let mut added = Vec::from(functions::all());
    added.extend(interval_functions());
    added.push(checked_date_bin());
    let is_replaced = |name: &str| {
        added.iter().any(|function| {
            function.name() == name || function.aliases().iter().any(|alias| alias == name)
        })
    };

    let scalars = builder.scalar_functions().get_or_insert_default();
    scalars.retain(|function| !is_replaced(function.name()));
    scalars.extend(added);
    for function in scalars {
        *function = with_size_limit(function).unwrap_or_else(|| Arc::clone(function));
    }
    for function in builder.aggregate_functions().get_or_insert_default() {
        *function = corrected_aggregate(function).unwrap_or_else(|| Arc::clone(function));
    }
}

/// Replaces, wraps or removes the analyzer and optimizer rules that Tarn corrects.
fn patch_rules(builder: &mut SessionStateBuilder) {
    for rule in &mut builder.analyzer().get_or_insert_default().rules {
        if rule.name() == TYPE_COERCION {
            *rule = Arc::new(CorrectedCoercion);
        }
    }

    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    rules.retain(|rule| !STRUCT_FIELD_RULES.contains(&rule.name()));
    for rule in rules
        .iter_mut()
        .filter(|rule| rule.name() == FILTER_PUSHDOWN)
    {
        *rule = Arc::new(PushDownFilters(Arc::clone(rule)));
    }
    // This rule goes first, so that DataFusion's rules find no subquery that they would get wrong.
    rules.insert(0, Arc::new(UnnestSubqueries));

    for rule in &mut builder.physical_optimizers().get_or_insert_default().rules {
        if PHYSICAL_FILTER_PUSHDOWN.contains(&rule.name()) {
            *rule = Arc::new(UnambiguousFilterPushdown(Arc::clone(rule)));
        }
    }
}

/// DataFusion's physical planner, with the planners of the extension nodes.
struct WithExtensions(Planners);

impl std::fmt::Debug for WithExtensions {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("TarnQueryPlanner")
    }
}

#[async_trait]
impl QueryPlanner for WithExtensions {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        check_patches()?;
        DefaultPhysicalPlanner::with_extension_planners(self.0.clone())
            .create_physical_plan(plan, session)
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_patched_rule_exists() {
        check_patches().unwrap();
    }

    #[test]
    fn a_rule_that_datafusion_lacks_is_an_error() {
        let error = require_rules([TYPE_COERCION, "push_up_filter"]).unwrap_err();
        assert!(error.message().contains("`push_up_filter`"), "{error}");
    }
}
