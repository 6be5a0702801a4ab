//! The analyzer rule that settles a plan's types, and puts Tarn's meanings in the place of
//! DataFusion's.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Union};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use crate::operations::settled;
use crate::subqueries::{movable, single_rows};
use crate::{semantics, workarounds};

/// DataFusion's type coercion, with corrections before and after it.
#[derive(Debug)]
pub struct Coercion;

impl AnalyzerRule for Coercion {
    fn name(&self) -> &str {
        "type_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let coerce = |plan| TypeCoercion::new().analyze(plan, config);
        let plan = plan
            .transform_up_with_subqueries(|plan| {
                workarounds::lossless(plan)?
                    .transform_data(movable)?
                    .transform_data(single_rows)
            })?
            .data;
        let plan = rewrite(plan, |expr, _| workarounds::similar_to(expr))?.data;
        let narrowed = rewrite(coerce(plan)?, semantics::in_microseconds)?;
        // Coercing again brings nanoseconds back only where a value or a function has them.
        let plan = if narrowed.transformed {
            coerce(narrowed.data.transform_up_with_subqueries(retyped)?.data)?
        } else {
            narrowed.data
        };
        let settle = |expr, schema: &DFSchema| {
            semantics::through_utc(expr, schema)?
                .transform_data(|expr| semantics::from_seconds(expr, schema))?
                .transform_data(|expr| semantics::of_typed_nulls(expr, schema))?
                .transform_data(|expr| settled(expr, schema))
        };
        Ok(rewrite(plan, settle)?
            .data
            .transform_up_with_subqueries(semantics::sorted_by_length)?
            .data)
    }
}

fn rewrite(
    plan: LogicalPlan,
    rule: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|plan| {
        // The types of VALUES are settled before any rule runs.
        let keeps_types = matches!(plan, LogicalPlan::Values(_));
        let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
        let column = |expr: Expr| {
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
                expr.map_children(column)
            } else {
                column(expr)
            }
        })
    })
}

/// Gives a node the types that its expressions and inputs now have.
fn retyped(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(Transformed::yes(match plan {
        // A union would keep the types that it was given before.
        LogicalPlan::Union(union) => {
            LogicalPlan::Union(Union::try_new_with_loose_types(union.inputs)?)
        }
        other => other.recompute_schema()?,
    }))
}

/// Settles a plan's types. Before this, a `UNION` has those of its first branch.
pub fn analyzed(state: &SessionState, plan: LogicalPlan) -> tarn_common::Result<LogicalPlan> {
    Ok(state
        .analyzer()
        .execute_and_check(plan, state.config_options(), |_, _| {})?)
}
