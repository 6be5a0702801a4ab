//! The analyzer rule that fixes the types of a plan, and applies Tarn's semantics and workarounds
//! to its expressions.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Union};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use crate::operations::rewrite_operation;
use crate::subqueries::{enforce_single_row, relocate_subqueries};
use crate::{semantics, workarounds};

/// DataFusion's type coercion, with corrections before and after it.
#[derive(Debug)]
pub struct CorrectedCoercion;

impl AnalyzerRule for CorrectedCoercion {
    fn name(&self) -> &str {
        "type_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let coerce = |plan| TypeCoercion::new().analyze(plan, config);

        // Some nodes and expressions must be rewritten before coercion sees them.
        let plan = plan
            .transform_up_with_subqueries(|plan| {
                workarounds::check_recursive_casts(plan)?
                    .transform_data(relocate_subqueries)?
                    .transform_data(enforce_single_row)
            })?
            .data;
        let plan = rewrite(plan, |expr, _| workarounds::similar_to_as_regex(expr))?.data;

        // Coerce, and turn the nanoseconds that coercion chose into microseconds. Coercing again
        // brings nanoseconds back only where a value or a function has them.
        let in_micros = rewrite(coerce(plan)?, semantics::in_microseconds)?;
        let plan = if in_micros.transformed {
            coerce(in_micros.data.transform_up_with_subqueries(retyped)?.data)?
        } else {
            in_micros.data
        };

        // The remaining rewrites need the final types.
        let rewrite_typed = |expr, schema: &DFSchema| {
            semantics::through_utc(expr, schema)?
                .transform_data(|expr| semantics::from_seconds(expr, schema))?
                .transform_data(|expr| semantics::cast_null_argument(expr, schema))?
                .transform_data(|expr| rewrite_operation(expr, schema))
        };
        Ok(rewrite(plan, rewrite_typed)?
            .data
            .transform_up_with_subqueries(semantics::sort_by_length)?
            .data)
    }
}

/// Applies `rule` to every expression of `plan` and of its subqueries, from the leaves up. Each
/// column keeps its name, by which the nodes above refer to it.
fn rewrite(
    plan: LogicalPlan,
    rule: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|plan| {
        // The types of VALUES are fixed before any rule runs, so no rewrite may change them.
        let keeps_types = matches!(plan, LogicalPlan::Values(_));
        let schema = merge_schema(&plan.inputs());
        let names = NamePreserver::new(&plan);
        let rewrite_column = |expr: Expr| {
            let name = names.save(&expr);
            let rewritten = expr.clone().transform_up(|expr| rule(expr, &schema))?;
            if keeps_types
                && rewritten.transformed
                && rewritten.data.get_type(&schema)? != expr.get_type(&schema)?
            {
                return Ok(Transformed::no(expr));
            }
            Ok(rewritten.update_data(|expr| name.restore(expr)))
        };
        // Each member of a grouping set is a column with a name to keep.
        plan.map_expressions(|expr| {
            if let Expr::GroupingSet(_) = expr {
                expr.map_children(rewrite_column)
            } else {
                rewrite_column(expr)
            }
        })
    })
}

/// Recomputes the schema of a node from the types of its expressions and inputs.
fn retyped(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(Transformed::yes(match plan {
        // A union would keep the types that it was given before.
        LogicalPlan::Union(union) => {
            LogicalPlan::Union(Union::try_new_with_loose_types(union.inputs)?)
        }
        other => other.recompute_schema()?,
    }))
}

/// Runs the analyzer, which makes the types of a plan final. Before this, a `UNION` has the types
/// of its first branch.
pub fn analyzed(state: &SessionState, plan: LogicalPlan) -> tarn_common::Result<LogicalPlan> {
    Ok(state
        .analyzer()
        .execute_and_check(plan, state.config_options(), |_, _| {})?)
}
