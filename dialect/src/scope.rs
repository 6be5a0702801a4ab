//! References from a subquery to the query around it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Whether `plan` is marked as the lateral side of a join, which may refer to the left side.
pub fn is_lateral(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

/// The columns that `plan` takes from outside itself.
pub fn outer_columns(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut found = Vec::new();
    substituted(plan.clone(), &mut |column| {
        if !found.contains(column) {
            found.push(column.clone());
        }
        None
    })?;
    Ok(found)
}

/// Replaces each of the [`outer_columns`] of `plan` with what `value` returns for it, if anything.
pub fn substituted(
    plan: LogicalPlan,
    value: &mut dyn FnMut(&Column) -> Option<Expr>,
) -> Result<LogicalPlan> {
    // The nearest query that has a column hides those further out.
    let within = |plan, scope: &DFSchema, value: &mut dyn FnMut(&Column) -> Option<Expr>| {
        substituted(plan, &mut |column| {
            if scope.has_column(column) {
                None
            } else {
                value(column)
            }
        })
        .map(Transformed::yes)
    };

    // Substitute in the node's subqueries, and then in its own expressions.
    let scope = merge_schema(&plan.inputs());
    let names = NamePreserver::new(&plan);
    let plan = plan
        .map_subqueries(|subquery| within(subquery, &scope, value))?
        .data
        .map_expressions(|expr| {
            let name = names.save(&expr);
            let replaced = expr.transform_up(|expr| match &expr {
                Expr::OuterReferenceColumn(_, column) if let Some(value) = value(column) => {
                    Ok(Transformed::yes(value))
                }
                _ => Ok(Transformed::no(expr)),
            });
            Ok(replaced?.update_data(|expr| name.restore(expr)))
        })?;

    // Substitute in the inputs. For a lateral input, the input to its left is the nearest query.
    let mut left = Arc::new(DFSchema::empty());
    let plan = plan.data.map_children(|input| {
        let left_schema = std::mem::replace(&mut left, Arc::clone(input.schema()));
        if is_lateral(&input) {
            within(input, &left_schema, value)
        } else {
            substituted(input, value).map(Transformed::yes)
        }
    })?;

    // A subquery node lists its outer columns, some of which may be gone.
    Ok(match plan.data {
        LogicalPlan::Subquery(mut subquery) => {
            subquery.outer_ref_columns = subquery.subquery.all_out_ref_exprs();
            LogicalPlan::Subquery(subquery)
        }
        other => other,
    })
}

/// Rewrites `expr` for use inside a subquery, where the columns of `outside` are outer references.
pub fn from_inside(expr: Expr, outside: &DFSchema) -> Result<Expr> {
    let moved = expr.transform_up(|expr| match expr {
        Expr::Column(column) if let Some(index) = outside.maybe_index_of_column(&column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(
                Arc::clone(outside.field(index)),
                column,
            )))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(moved?.data)
}

/// Rewrites `expr` for use in or above a join, where outer references are ordinary columns.
pub fn after_join(expr: Expr) -> Result<Expr> {
    let moved = expr.transform_up(|expr| match expr {
        Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(Expr::Column(column))),
        other => Ok(Transformed::no(other)),
    });
    Ok(moved?.data)
}

pub fn is_subquery(expr: &Expr) -> bool {
    subquery_of(expr).is_some()
}

pub fn has_subquery(expr: &Expr) -> bool {
    matches!(expr.exists(|part| Ok(is_subquery(part))), Ok(true))
}

/// The plan of the subquery that `expr` is.
pub fn subquery_of(expr: &Expr) -> Option<&LogicalPlan> {
    Some(match expr {
        Expr::Exists(exists) => &exists.subquery.subquery,
        Expr::InSubquery(test) => &test.subquery.subquery,
        Expr::SetComparison(test) => &test.subquery.subquery,
        Expr::ScalarSubquery(scalar) => &scalar.subquery,
        _ => return None,
    })
}
