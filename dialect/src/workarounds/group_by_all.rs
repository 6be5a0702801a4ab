//! `GROUP BY ALL`. DataFusion takes a window function for a key, and also a constant, so that a total
//! has no row for no input. And other clauses do not find a key that has an alias.
//!
//! ```text
//! SELECT 'all', count(*) FROM (VALUES (1)) AS t(x) WHERE x > 1 GROUP BY ALL
//! DataFusion: (no rows)
//! Tarn: all, 0
//! ```

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{self as logical, Aggregate, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{Expr, SelectItem, Value};

use crate::scope::{outer_columns, subquery_of};
use crate::syntax::{each_expr_in_scope, function_name, has_aggregate, number, numbered_items};

/// A constant key that stands beside keys which vary only if their subqueries are correlated. That is
/// not known until the names are resolved.
const MAYBE_CONSTANT: &str = "#GROUP BY ALL";

/// The keys of `GROUP BY ALL`, unless a `*` is among them.
pub fn keys_of_all(items: &[SelectItem], aggregates: &HashSet<String>) -> Option<Vec<Expr>> {
    let values = Vec::from_iter(numbered_items(items).cloned());
    if values.len() < items.len() {
        return None;
    }
    let mut keys = Vec::new();
    let mut is_aggregated = false;
    let mut some_key_varies = false;
    for (mut value, position) in values.into_iter().zip(1..) {
        let mut is_window = false;
        let mut varies = false;
        let mut has_subquery = false;
        each_expr_in_scope(&mut value, &mut |part| match part {
            Expr::Function(call) => {
                is_window |= call.over.is_some();
                varies |= ["rand", "random", "uuid", "unnest"].contains(&&*function_name(call));
            }
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => varies = true,
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => {
                has_subquery = true
            }
            _ => {}
        });
        if has_aggregate(&mut value, aggregates) {
            is_aggregated = true;
        } else if (varies || has_subquery) && !is_window {
            keys.push(number(position));
            some_key_varies |= varies;
        }
    }
    if is_aggregated && !keys.is_empty() && !some_key_varies {
        keys.push(Expr::value(Value::SingleQuotedString(
            MAYBE_CONSTANT.into(),
        )));
    }
    (is_aggregated || !keys.is_empty()).then_some(keys)
}

/// Computes the keys of `GROUP BY ALL` after the total, if they turn out to be constants.
pub fn drop_constant_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let aggregate = match plan {
        LogicalPlan::Aggregate(aggregate) if has_only_constant_keys(&aggregate) => aggregate,
        other => return Ok(Transformed::no(other)),
    };
    let no_keys: [logical::Expr; 0] = [];
    let total = LogicalPlanBuilder::new_from_arc(aggregate.input)
        .aggregate(no_keys, aggregate.aggr_expr)?;
    let totals = total.schema().columns().into_iter().map(Into::into);
    let values = aggregate.group_expr.into_iter().chain(totals);
    let columns = values
        .zip(aggregate.schema.fields())
        .map(|(value, field)| value.unalias().alias(field.name()));
    total.project(columns)?.build().map(Transformed::yes)
}

fn has_only_constant_keys(aggregate: &Aggregate) -> bool {
    let input = aggregate.input.schema();
    let reads_input = |part: &logical::Expr| match subquery_of(part) {
        Some(subquery) => Ok(outer_columns(subquery)?
            .iter()
            .any(|column| input.has_column(column))),
        None => Ok(matches!(part, logical::Expr::Column(_))),
    };
    let keys = &aggregate.group_expr;
    keys.contains(&lit(MAYBE_CONSTANT))
        && keys
            .iter()
            .all(|key| matches!(key.exists(reads_input), Ok(false)))
}
