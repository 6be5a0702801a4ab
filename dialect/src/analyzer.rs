//! The analyzer rule that fixes the types of a plan, and applies Tarn's semantics and workarounds
//! to its expressions.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, Union};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use tarn_common::{Error, ErrorKind};

use crate::operands::{drop_type_hint, unmark_settled_cast};
use crate::operations::rewrite_operation;
use crate::rewrite::rewrite;
use crate::subqueries::{
    adopt_outer_aggregates, enforce_single_row, lower_outer_columns, relocate_subqueries,
};
use crate::{semantics, workarounds};

/// Completes the aggregates of a plan, before DataFusion puts projections on those that call
/// `grouping`.
#[derive(Debug)]
pub struct CompleteAggregates;

impl AnalyzerRule for CompleteAggregates {
    fn name(&self) -> &str {
        "complete_aggregates"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let completed = plan.transform_up_with_subqueries(|plan| {
            adopt_outer_aggregates(plan)?
                .transform_data(workarounds::drop_constant_keys)?
                .transform_data(workarounds::restore_window_constants)?
                .transform_data(workarounds::lower_distinct_on)
        });
        Ok(completed?.data)
    }
}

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
                refresh_window(plan)?
                    .transform_data(workarounds::check_recursive_casts)?
                    .transform_data(workarounds::keep_key_names)?
                    .transform_data(workarounds::fit_keys_to_frames)?
                    .transform_data(workarounds::check_frame_edges)?
                    .transform_data(workarounds::unmark_first_tables)?
                    .transform_data(semantics::hoist_volatile_operands)?
                    .transform_data(relocate_subqueries)?
                    .transform_data(enforce_single_row)
            })?
            .data;
        let plan = rewrite(plan, |expr, schema| {
            drop_type_hint(expr)
                .transform_data(|expr| Ok(workarounds::keep_items_nullable(expr)))?
                .transform_data(|expr| Ok(workarounds::rename_parameters(expr)))?
                .transform_data(workarounds::similar_to_as_regex)?
                .transform_data(|expr| semantics::compare_exactly(expr, schema))?
                .transform_data(|expr| workarounds::decode_operands(expr, schema))?
                .transform_data(|expr| workarounds::range_as_groups(expr, schema))
        })?
        .data;

        // Coerce, and correct the types that coercion chose. That changes the types of columns, so
        // repeat it until they settle. Nanoseconds come back where a value or a function has them.
        let mut corrected =
            rewrite(coerce(plan)?, semantics::in_microseconds)?.transform_data(correct_types)?;
        while corrected.transformed {
            let plan = corrected.data.transform_up_with_subqueries(retyped)?.data;
            corrected = correct_types(coerce(plan)?)?;
        }
        let plan = corrected.data;

        // The remaining rewrites need the final types.
        let rewrite_typed = |expr, schema: &DFSchema| {
            semantics::through_utc(expr, schema)?
                .transform_data(|expr| semantics::from_seconds(expr, schema))?
                .transform_data(|expr| semantics::to_microseconds(expr, schema))?
                .transform_data(|expr| semantics::cast_null_argument(expr, schema))?
                .transform_data(|expr| rewrite_operation(expr, schema))?
                .transform_data(|expr| workarounds::tell_zones_apart(expr, schema))?
                .transform_data(|expr| Ok(unmark_settled_cast(expr)))?
                .transform_data(|expr| semantics::guard_filtered_arguments(expr, schema))
        };
        Ok(rewrite(plan, rewrite_typed)?
            .data
            .transform_up_with_subqueries(workarounds::canonical_keys)?
            .data
            .transform_up_with_subqueries(|node| {
                semantics::key_by_length(node)?
                    .transform_data(workarounds::name_union_inputs)?
                    .transform_data(lower_outer_columns)
            })?
            .data)
    }
}

/// Brings the schema of a window up to date. The rule that resolves `grouping` has taken a hidden
/// column from its input.
fn refresh_window(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Window(window)
            if window.schema.fields().len()
                != window.input.schema().fields().len() + window.window_expr.len() =>
        {
            plan.recompute_schema().map(Transformed::yes)
        }
        _ => Ok(Transformed::no(plan)),
    }
}

/// Makes the corrections after which the schemas of a plan have to be recomputed.
fn correct_types(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let of_expr = |expr, schema: &DFSchema| {
        workarounds::refuse_number_as_date(expr, schema)?
            .transform_data(|expr| workarounds::keep_zone(expr, schema))?
            .transform_data(|expr| workarounds::as_doubles(expr, schema))?
            .transform_data(|expr| workarounds::refuse_fractional_key(expr, schema))?
            .transform_data(|expr| workarounds::add_days_as_numbers(expr, schema))?
            .transform_data(|expr| workarounds::widen_rounded(expr, schema))
    };
    let of_node = |node| {
        workarounds::as_doubles_in_node(node)?.transform_data(workarounds::keep_zone_in_union)
    };
    rewrite(plan, of_expr)?.transform_data(|plan| plan.transform_up_with_subqueries(of_node))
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

/// Like [`analyzed`], but does not read the `finished` parts of `plan` again, so that a plan that
/// grows by steps costs no more than its size. Each is the input of a projection.
pub fn analyzed_around(
    state: &SessionState,
    plan: LogicalPlan,
    finished: &[Arc<LogicalPlan>],
) -> tarn_common::Result<LogicalPlan> {
    // Put a placeholder for each, which is known by its schema's address. A subquery keeps its
    // parts, since how it is planned depends on how many rows they can have.
    let mut set_aside = Vec::new();
    let outline = plan.transform_down(|node| match node {
        LogicalPlan::Projection(mut projection)
            if finished
                .iter()
                .any(|part| is_same_node(part, &projection.input)) =>
        {
            let schema = Arc::new(DFSchema::clone(projection.input.schema()));
            let stand_in = Arc::new(placeholder(Arc::clone(&schema)));
            set_aside.push((schema, std::mem::replace(&mut projection.input, stand_in)));
            Ok(Transformed::yes(LogicalPlan::Projection(projection)))
        }
        LogicalPlan::Subquery(_) => Ok(Transformed::new(node, false, TreeNodeRecursion::Jump)),
        other => Ok(Transformed::no(other)),
    })?;

    let mut restored = 0;
    let whole = analyzed(state, outline.data)?.transform_up_with_subqueries(|node| {
        let is_placeholder = matches!(node, LogicalPlan::EmptyRelation(_));
        let mut parts = set_aside.iter().filter(|_| is_placeholder);
        Ok(
            match parts.find(|(schema, _)| Arc::ptr_eq(schema, node.schema())) {
                Some((_, part)) => {
                    restored += 1;
                    Transformed::yes(LogicalPlan::clone(part))
                }
                None => Transformed::no(node),
            },
        )
    })?;
    if restored < set_aside.len() {
        let message = "the analyzer has replaced a part of the plan that was set aside";
        return Err(Error::of_kind(ErrorKind::Internal, message));
    }
    Ok(whole.data)
}

/// A plan without rows, which stands for one with this schema while the nodes above it are analyzed.
pub fn placeholder(schema: DFSchemaRef) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: false,
        schema,
    })
}

/// Whether `node` is `part`, or a copy of it. DataFusion's planner copies each table's plan, and a
/// projection is then known by its schema, which no other node above it has made.
fn is_same_node(part: &Arc<LogicalPlan>, node: &Arc<LogicalPlan>) -> bool {
    match (&**part, &**node) {
        (LogicalPlan::Projection(part), LogicalPlan::Projection(node)) => {
            Arc::ptr_eq(&part.schema, &node.schema)
        }
        _ => Arc::ptr_eq(part, node),
    }
}

/// Projects `input`, which is [`analyzed`] already, and analyzes the projection.
pub fn analyzed_projection(
    state: &SessionState,
    input: LogicalPlan,
    columns: impl IntoIterator<Item = Expr>,
) -> tarn_common::Result<LogicalPlan> {
    let input = Arc::new(input);
    let plan = LogicalPlanBuilder::new_from_arc(Arc::clone(&input)).project(columns)?;
    analyzed_around(state, plan.build()?, &[input])
}

/// Whether `expr`, over the columns of `rows`, fails for some values.
pub fn may_fail(
    state: &SessionState,
    rows: &LogicalPlan,
    expr: &Expr,
) -> tarn_common::Result<bool> {
    if matches!(expr, Expr::Column(_)) {
        return Ok(false);
    }
    let value = expr.clone().alias("#value");
    let plan = analyzed_projection(state, rows.clone(), [value])?;
    let is_risky = |expr| semantics::risk(expr, rows.schema()) != semantics::Risk::None;
    Ok(plan.expressions().iter().any(is_risky))
}
