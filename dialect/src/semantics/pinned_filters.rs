//! The terms of a filter that stay where they were written, while the others are pushed down.
//!
//! DataFusion moves a term that has no column below an aggregate, which still returns its row:
//!
//! ```text
//! SELECT * FROM (SELECT 'a' AS what, count(*) FROM (VALUES (1)) UNION ALL
//! SELECT 'b', count(*) FROM (VALUES (1))) WHERE what = 'a' ORDER BY what
//! DataFusion: a, 1; b, 0
//! Tarn: a, 1
//! ```
//!
//! It also moves a term that may fail past its guards, and evaluates `random()` for other rows than
//! those that it was written for.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator, Projection, lit};
use datafusion::optimizer::simplify_expressions::simplify_predicates;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::guards::{Risk, risk};
use crate::workarounds::move_constants_right;

/// The most operations that a term may gain by being pushed through one projection. Through a chain
/// of projections that each use a column twice, it would grow exponentially.
const MAX_GROWTH: usize = 256;

/// Whether `term` must be evaluated above `input`, and after the terms that are not pinned.
pub fn is_pinned(term: &Expr, input: &LogicalPlan) -> bool {
    if term.is_volatile() {
        return true;
    }
    match (input, risk(term, input.schema())) {
        (LogicalPlan::Join(_), Risk::Invalid) => !is_join_key(term),
        (_, Risk::Invalid) => true,
        _ if may_add_rows(input) && !term.any_column_refs() => true,
        (LogicalPlan::Projection(projection), _) => growth(term, projection) > MAX_GROWTH,
        // An overflow is too rare to give up filtering before a join.
        (LogicalPlan::Join(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_), _) => false,
        (_, risk) => risk == Risk::Overflow,
    }
}

/// Whether `plan` may return rows for an input that has none, as a total or a table function does.
fn may_add_rows(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Extension(_))
}

/// Whether DataFusion's rule goes wrong when it merges the comparisons of one column in `terms`.
fn must_not_be_merged(terms: &[Expr], input: &LogicalPlan) -> bool {
    match simplify_predicates(terms.to_vec()) {
        // Of `x = 4 AND x = 5` it makes `false`, a term that has no column.
        Ok(merged) => may_add_rows(input) && merged.contains(&lit(false)),
        // It cannot compare all constants with each other.
        Err(_) => true,
    }
}

/// Whether `term` equates columns of different tables. Without it, a join would pair all rows.
fn is_join_key(term: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: Operator::Eq | Operator::IsNotDistinctFrom,
        right,
    }) = term
    else {
        return false;
    };
    let tables = |side: &Expr| -> HashSet<_> {
        let columns = side.column_refs().into_iter();
        columns.map(|column| column.relation.clone()).collect()
    };
    let (left, right) = (tables(left), tables(right));
    !left.is_empty() && !right.is_empty() && left.is_disjoint(&right)
}

/// The operations that `term` gains if its columns are replaced with those of `projection`.
fn growth(term: &Expr, projection: &Projection) -> usize {
    let mut gained = 0;
    for (column, uses) in term.column_refs_counts() {
        if let Some(index) = projection.schema.maybe_index_of_column(column) {
            // The closure never fails.
            let _ = projection.expr[index].apply(|part| {
                if !matches!(part, Expr::Column(_) | Expr::Alias(_)) {
                    gained += uses;
                }
                Ok(TreeNodeRecursion::Continue)
            });
        }
    }
    gained
}

/// Runs DataFusion's filter pushdown, and keeps the pinned terms from it.
pub fn push_down_filters(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
        return Ok(Transformed::no(plan));
    }

    // DataFusion merges a chain of filters, so take all of their terms, the lowest first.
    let mut terms = Vec::new();
    let mut input = plan;
    while let LogicalPlan::Filter(mut filter) = input {
        move_constants_right(&mut filter.predicate);
        terms.splice(0..0, split_conjunction_owned(filter.predicate));
        input = Arc::unwrap_or_clone(filter.input);
    }

    // A scan's only term has no guard unless it holds one, and may let the scan skip files.
    let is_alone = matches!(&input, LogicalPlan::TableScan(scan) if scan.filters.is_empty())
        && matches!(&terms[..], [term] if !term.exists(|part| Ok(is_guard(part)))?);
    let is_stuck = must_not_be_merged(&terms, &input);
    let (pinned, free): (Vec<_>, Vec<_>) = terms
        .into_iter()
        .partition(|term| is_stuck || !is_alone && is_pinned(term, &input));
    let pinned_in_join = take_pinned_from_join(&mut input);

    let mut pushed = stock.rewrite(filtered(input, free)?, config)?.data;
    if let Some(terms) = pinned_in_join {
        return_to_join(&mut pushed, terms);
    }
    filtered(pushed, pinned).map(Transformed::yes)
}

fn is_guard(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(binary) if binary.op.is_logic_operator())
}

fn filtered(input: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(terms) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

/// Takes the terms out of a join's `ON` that must not move to one of its sides.
fn take_pinned_from_join(plan: &mut LogicalPlan) -> Option<Expr> {
    let LogicalPlan::Join(join) = plan else {
        return None;
    };
    let condition = join.filter.take()?;
    let schema = merge_schema(&[&join.left, &join.right]);
    let (pinned, free): (Vec<_>, Vec<_>) = split_conjunction_owned(condition)
        .into_iter()
        .partition(|term| term.is_volatile() || risk(term, &schema) == Risk::Invalid);
    join.filter = conjunction(free);
    conjunction(pinned)
}

/// Appends `terms` to the `ON` of the join that is `plan`, or is below its filters.
fn return_to_join(plan: &mut LogicalPlan, terms: Expr) {
    match plan {
        LogicalPlan::Filter(filter) => return_to_join(Arc::make_mut(&mut filter.input), terms),
        LogicalPlan::Join(join) => {
            join.filter = conjunction(join.filter.take().into_iter().chain([terms]));
        }
        _ => unreachable!("filter pushdown leaves a join in its place"),
    }
}
