//! A `LATERAL` inside another subquery, where the nearest table that has a column hides the others.
//!
//! ```text
//! SELECT y FROM (VALUES (1)) AS a(x),
//! LATERAL (SELECT y FROM (VALUES (2)) AS b(x), LATERAL (SELECT x AS y) AS c) AS d
//! DataFusion: error: No field named x
//! Tarn: 2
//! ```
//!
//! DataFusion merges the tables before a `LATERAL` with those of the nearest outer query, so the
//! name is ambiguous. Tarn puts an outer query that has no columns between the two.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result as DfResult, Spans};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, Query, Select, TableFactor,
};
use tarn_common::{Error, ErrorKind, Result};

use crate::scope::{is_lateral, outer_columns};

/// Whether a table of `select` may refer to those before it.
pub fn has_lateral(select: &Select) -> bool {
    let tables = select.from.iter().flat_map(|from| {
        std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation))
    });
    tables.skip(1).any(|table| {
        matches!(
            table,
            TableFactor::Derived { lateral: true, .. }
                | TableFactor::Function { lateral: true, .. }
                | TableFactor::UNNEST { .. }
        )
    })
}

/// Makes `LATERAL unnest(...)`, which is parsed as a call of a table function, a plain `unnest`.
pub fn drop_lateral_of_unnest(table: &mut TableFactor) {
    let TableFactor::Function {
        name,
        args,
        with_ordinality,
        alias,
        ..
    } = table
    else {
        return;
    };
    let arrays = args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(array)) => Some(array.clone()),
        _ => None,
    });
    if name.to_string().eq_ignore_ascii_case("unnest")
        && let Some(array_exprs) = arrays.collect()
    {
        *table = TableFactor::UNNEST {
            alias: alias.take(),
            array_exprs,
            with_offset: false,
            with_offset_alias: None,
            with_ordinality: *with_ordinality,
        };
    }
}

/// Drops the `LATERAL` of the first table. No table is before it, and DataFusion cannot run one
/// that is not the right side of a join.
pub fn drop_first_lateral(select: &mut Select) {
    if let Some(from) = select.from.first_mut()
        && let TableFactor::Derived { lateral, .. } = &mut from.relation
    {
        *lateral = false;
    }
}

/// Does the same for an `unnest`, which is always lateral and so is found only in the plan.
pub fn unmark_first_tables(plan: LogicalPlan) -> DfResult<Transformed<LogicalPlan>> {
    fn unmarked(table: LogicalPlan) -> DfResult<Transformed<LogicalPlan>> {
        match table {
            LogicalPlan::Subquery(mark) => {
                Ok(Transformed::yes(Arc::unwrap_or_clone(mark.subquery)))
            }
            alias => alias.map_children(unmarked),
        }
    }
    // An alias may yet turn out to be the right side of a join.
    let mut is_first = !matches!(plan, LogicalPlan::SubqueryAlias(_));
    if !is_first || !plan.inputs().first().is_some_and(|input| is_lateral(input)) {
        return Ok(Transformed::no(plan));
    }
    plan.map_children(|input| match std::mem::take(&mut is_first) {
        true => unmarked(input),
        false => Ok(Transformed::no(input)),
    })
}

/// Marks the subquery after a `LATERAL`, if DataFusion is not going to. It overlooks the outer columns
/// that only a nested subquery refers to.
pub fn mark_lateral(rows: LogicalPlan) -> DfResult<LogicalPlan> {
    if !rows.all_out_ref_exprs().is_empty() || outer_columns(&rows)?.is_empty() {
        return Ok(rows);
    }
    Ok(LogicalPlan::Subquery(Subquery {
        subquery: Arc::new(rows),
        outer_ref_columns: Vec::new(),
        spans: Spans::new(),
    }))
}

/// Plans `query` as the subquery of a query that has no columns.
pub fn plan_in_empty_scope(
    query: Query,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let exists = ast::Expr::Exists {
        subquery: Box::new(query),
        negated: false,
    };
    match context.sql_expr_to_logical_expr(exists, &DFSchema::empty())? {
        Expr::Exists(exists) => Ok((*exists.subquery.subquery).clone()),
        _ => Err(Error::of_kind(
            ErrorKind::Internal,
            "EXISTS was planned as something else",
        )),
    }
}
