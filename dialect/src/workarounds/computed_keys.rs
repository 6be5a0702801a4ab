//! Keys of sorts, windows and aggregates about whose order DataFusion draws wrong conclusions.
//!
//! It fails on some computed sort keys, and on keys that the optimizer has made equal:
//!
//! ```text
//! SELECT first_value(x ORDER BY x, CASE WHEN true THEN x END) FROM (VALUES (1)) AS t(x) GROUP BY x
//! DataFusion: error: assertion
//! Tarn: 1
//! ```
//!
//! It also takes rows to be sorted by a constant key, and so ends a grouping set too early.
//!
//! A sort with a limit sends its scan a filter on its keys. If one key holds another, as in
//! `ORDER BY a + b, b`, the first keeps column names that may mean something else in the scan.

use std::collections::{HashMap, HashSet};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};

use crate::rewrite::{Hoisted, hoist};

/// The rule that tells an aggregate that its input is sorted. It gains little, and `last_value`
/// then overflows an index on a batch without rows.
pub const SORTED_INPUT_RULE: &str = "OptimizeAggregateOrder";

/// Computes the keys of a sort, or the sort keys of a node's windows or aggregates, as columns of its
/// input.
pub fn hoist_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if matches!(plan, LogicalPlan::Sort(_)) {
        return hoist(plan, &mut |key, hoisted| {
            Ok(Transformed::yes(as_column(&key, hoisted)))
        });
    }
    if !matches!(plan, LogicalPlan::Window(_) | LogicalPlan::Aggregate(_)) {
        return Ok(Transformed::no(plan));
    }
    hoist(plan, &mut |expr, hoisted| {
        expr.transform_down(|mut part| {
            match &mut part {
                Expr::WindowFunction(call) => {
                    let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
                    for key in call.params.partition_by.iter_mut().chain(order) {
                        *key = as_column(key, hoisted);
                    }
                }
                Expr::AggregateFunction(call) => {
                    for key in std::mem::take(&mut call.params.order_by) {
                        let column = as_column(&key.expr, hoisted);

                        // An aggregate with DISTINCT has to be sorted by its very argument.
                        for argument in call.params.args.iter_mut().take(1) {
                            if bare(argument) == bare(&key.expr) {
                                *argument = column.clone();
                            }
                        }
                        let order = &mut call.params.order_by;
                        let is_constant = bare(&key.expr).as_literal().is_some();
                        if !is_constant && order.iter().all(|earlier| earlier.expr != column) {
                            order.push(key.with_expr(column));
                        }
                    }
                }
                _ => return Ok(Transformed::no(part)),
            }
            Ok(Transformed::yes(part))
        })
    })
}

/// Numbers the computed keys of a join, if two of them differ only in a cast. DataFusion makes a column
/// of each, and refuses two of one name.
pub fn name_join_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &mut plan else {
        return Ok(Transformed::no(plan));
    };
    let keys = join.on.iter_mut().flat_map(|(left, right)| [left, right]);
    let computed = Vec::from_iter(keys.filter(|key| key.try_as_col().is_none()));
    let names: HashSet<_> = computed
        .iter()
        .map(|key| key.schema_name().to_string())
        .collect();
    let has_repeats = names.len() < computed.len();
    for (index, key) in computed.into_iter().enumerate().filter(|_| has_repeats) {
        *key = bare(key).alias(format!("#join key{index}"));
    }
    Ok(Transformed::new_transformed(plan, has_repeats))
}

fn bare(expr: &Expr) -> Expr {
    expr.clone().unalias_nested().data
}

fn as_column(key: &Expr, hoisted: &mut Hoisted) -> Expr {
    match bare(key) {
        plain @ (Expr::Column(_) | Expr::Literal(..)) => plain,
        computed => hoisted.column(0, computed),
    }
}

/// Computes the keys of an aggregate as columns of its input, if it has grouping sets or the key is
/// nested. Of a column, [`has_fragile_keys`] can hide that it is a constant. A literal becomes a column
/// too, since DataFusion loses track of rows that are partitioned by one.
pub fn hoist_group_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &plan else {
        return Ok(Transformed::no(plan));
    };
    let has_sets = matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]);
    let mut keys = Vec::new();
    for key in grouping_set_to_exprlist(&aggregate.group_expr)? {
        let is_computed = bare(key).try_as_col().is_none();
        if bare(key).as_literal().is_some()
            || is_computed && (has_sets || key.get_type(aggregate.input.schema())?.is_nested())
        {
            keys.push(key.clone());
        }
    }

    // A key may be in several sets, and has to be one column in all of them.
    let mut columns = HashMap::new();
    hoist(plan, &mut |expr, hoisted| {
        Ok(match keys.iter().position(|key| *key == expr) {
            Some(index) => {
                let column = columns
                    .entry(index)
                    .or_insert_with(|| hoisted.column(0, expr.unalias()));
                Transformed::yes(column.clone())
            }
            None => Transformed::no(expr),
        })
    })
}

/// Whether `groups` must not know the order of its input. That is so for grouping sets, and for
/// nested keys, not all of which DataFusion can compare.
pub fn has_fragile_keys(groups: &AggregateExec) -> bool {
    let keys = groups.group_expr();
    let schema = groups.input().schema();
    let mut types = keys
        .expr()
        .iter()
        .flat_map(|(key, _)| key.data_type(&schema));
    groups.mode().input_mode() == AggregateInputMode::Raw
        && (keys.has_grouping_set() || types.any(|data_type| data_type.is_nested()))
}

/// Runs DataFusion's rule that drops constant keys, except on grouping sets. There a key is NULL in
/// the sets that lack it.
pub fn keep_grouping_sets(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Aggregate(groups)
            if matches!(groups.group_expr[..], [Expr::GroupingSet(_)]) =>
        {
            Ok(Transformed::no(plan))
        }
        _ => stock.rewrite(plan, config),
    }
}
