//! DataFusion's analyzer and optimizer rules, with those that Tarn replaces, wraps or removes.

use std::sync::{Arc, LazyLock};

use datafusion::common::Result as DfResult;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Analyzer, ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use tarn_common::settings::Settings;
use tarn_common::{Error, ErrorKind, Result};

use crate::analyzer::{CompleteAggregates, CorrectedCoercion};
use crate::fence::{Fenced, Fences};
use crate::semantics::{keep_distinct_intervals, push_down_filters};
use crate::spilling_join::SpillLargeJoins;
use crate::subqueries::UnnestSubqueries;
use crate::workarounds::{self, KEY_RULES, SORTED_INPUT_RULE, STATISTICS_RULE, STRUCT_FIELD_RULES};

const TYPE_COERCION: &str = "type_coercion";
const JOIN_SELECTION: &str = "join_selection";

/// Runs in the place of one of DataFusion's logical rules, which it is given.
type Correction =
    fn(&dyn OptimizerRule, LogicalPlan, &dyn OptimizerConfig) -> DfResult<Transformed<LogicalPlan>>;

/// The logical rules that Tarn corrects.
const CORRECTED: [(&str, Correction); 10] = [
    (
        "common_sub_expression_eliminate",
        workarounds::merge_equal_windows,
    ),
    ("eliminate_cross_join", workarounds::keep_spanning_keys),
    (
        "eliminate_group_by_constant",
        workarounds::keep_grouping_sets,
    ),
    ("eliminate_join", workarounds::keep_random_duplicates),
    ("eliminate_outer_join", workarounds::skip_long_inlining),
    (
        "extract_equijoin_predicate",
        workarounds::extract_equal_keys,
    ),
    ("optimize_projections", workarounds::keep_repeated_steps),
    ("propagate_empty_relation", workarounds::name_last_input),
    ("push_down_filter", push_down_filters),
    (
        "single_distinct_aggregation_to_group_by",
        keep_distinct_intervals,
    ),
];

/// The physical rules that must not move anything past certain operators.
const FENCED: [(&str, Fences); 7] = [
    ("LimitedDistinctAggregation", &[workarounds::above_windows]),
    (
        "FilterPushdown",
        &[
            workarounds::above_ambiguous_columns,
            workarounds::above_repeated_columns,
            workarounds::between_filter_and_computations,
        ],
    ),
    (
        "FilterPushdown(Post)",
        &[
            workarounds::above_ambiguous_columns,
            workarounds::above_repeated_columns,
            workarounds::below_nested_keys,
        ],
    ),
    ("LimitAggregation", &[workarounds::below_changed_rows]),
    (
        "LimitPushPastWindows",
        &[workarounds::above_following_frames],
    ),
    ("EnsureRequirements", &[workarounds::above_limits]),
    ("ProjectionPushdown", &[workarounds::below_computations]),
];

/// The rules without which a plan cannot run. They are all that `tarn.optimize = false` leaves.
const REQUIRED: [&str; 7] = [
    "simplify_expressions",
    "eliminate_duplicated_expr",
    "replace_distinct_aggregate",
    "OutputRequirements",
    JOIN_SELECTION,
    "EnsureRequirements",
    "SanityCheckPlan",
];

/// Fails if DataFusion has no rule under a name that Tarn patches. After an upgrade that renames a
/// rule, the patch would do nothing and the fault behind it would be back.
pub fn check_patches() -> Result<()> {
    static CHECKED: LazyLock<Result<()>> = LazyLock::new(|| {
        let patched = CORRECTED.map(|(name, _)| name).into_iter().chain([
            TYPE_COERCION,
            SORTED_INPUT_RULE,
            STATISTICS_RULE,
        ]);
        let fenced = FENCED.map(|(name, _)| name);
        require_rules(
            patched
                .chain(STRUCT_FIELD_RULES)
                .chain(KEY_RULES)
                .chain(fenced)
                .chain(REQUIRED),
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

/// Replaces, wraps or removes the rules that Tarn corrects, and adds its own.
pub fn patch_rules(builder: &mut SessionStateBuilder) {
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.insert(0, Arc::new(CompleteAggregates));
    for rule in rules {
        if rule.name() == TYPE_COERCION {
            *rule = Arc::new(CorrectedCoercion);
        }
    }

    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    rules.retain(|rule| !STRUCT_FIELD_RULES.contains(&rule.name()));
    for rule in rules.iter_mut() {
        *rule = Arc::new(Gated(Arc::clone(rule)));
    }
    // This rule goes first, so that DataFusion's rules find no subquery that they would get wrong.
    rules.insert(0, Arc::new(UnnestSubqueries));

    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.retain(|rule| rule.name() != SORTED_INPUT_RULE);
    for mut rule in std::mem::take(rules) {
        let selects_joins = rule.name() == JOIN_SELECTION;
        if let Some((_, fences)) = FENCED.iter().find(|(name, _)| *name == rule.name()) {
            rule = Arc::new(Fenced { rule, fences });
        }
        rules.push(Arc::new(Gated(rule)));
        if selects_joins {
            rules.push(Arc::new(workarounds::ForgetAtJoins));
            rules.push(Arc::new(SpillLargeJoins));
        }
    }
}

/// A rule that fails once its statement is cancelled, and does nothing if it is turned off. A
/// logical rule also gets its [`Correction`].
#[derive(Debug)]
struct Gated<Rule: ?Sized>(Arc<Rule>);

fn is_on(rule: &str, options: &ConfigOptions) -> Result<bool> {
    let Some(settings) = options.extensions.get::<Settings>() else {
        return Ok(true);
    };
    settings.cancellation.check()?;
    Ok(settings.optimize || REQUIRED.contains(&rule))
}

impl OptimizerRule for Gated<dyn OptimizerRule + Send + Sync> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        if !is_on(self.name(), &config.options())? {
            return Ok(Transformed::no(plan));
        }
        let plan = workarounds::hide_keys_from(&*self.0, plan)?;
        match CORRECTED.iter().find(|(name, _)| *name == self.name()) {
            Some((_, corrected)) => corrected(&*self.0, plan, config),
            None => self.0.rewrite(plan, config),
        }
    }
}

impl PhysicalOptimizerRule for Gated<dyn PhysicalOptimizerRule + Send + Sync> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let is_misled =
            self.0.name() == STATISTICS_RULE && workarounds::misleads_statistics(&plan)?;
        if is_on(self.0.name(), config)? && !is_misled {
            self.0.optimize(plan, config)
        } else {
            Ok(plan)
        }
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
