//! Sorts, groups and matches intervals by their length, as `intervals` compares them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, ident, when};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::intervals::{has_intervals, length};
use crate::columns::columns_of;
use crate::rewrite::regroup;

/// Makes a node whose keys are intervals use their lengths.
pub fn key_by_length(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let by_length = |key: &mut Expr, input: &LogicalPlan| {
        if has_intervals(key, input.schema()) {
            *key = length(key, input.schema());
        }
    };
    match &mut plan {
        LogicalPlan::Sort(sort) => {
            for key in &mut sort.expr {
                by_length(&mut key.expr, &sort.input);
            }
        }
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                by_length(left, &join.left);
                by_length(right, &join.right);
            }
        }
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let keys = columns_of(input);
            if keys.iter().any(|key| has_intervals(key, input.schema())) {
                let groups = Aggregate::try_new(Arc::clone(input), keys, Vec::new())?;
                plan = group_by_length(&groups)?.unwrap_or(plan);
            }
        }
        LogicalPlan::Aggregate(aggregate) => plan = group_by_length(aggregate)?.unwrap_or(plan),
        _ => {}
    }
    Ok(Transformed::yes(plan))
}

/// Groups by the length of each key that is an interval, and shows one of the group's intervals.
fn group_by_length(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let schema = aggregate.input.schema();
    let by_length = |key: Expr| {
        Ok(if has_intervals(&key, schema) {
            Transformed::yes(length(&key.unalias(), schema))
        } else {
            Transformed::no(key)
        })
    };
    let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
    let name_of = |position: usize| format!("#interval{position}");
    let intervals = keys.iter().enumerate();
    let firsts = intervals
        .filter(|(_, key)| has_intervals(key, schema))
        .map(|(position, &key)| {
            first_value(key.clone().unalias(), Vec::new()).alias(name_of(position))
        });
    regroup(aggregate, by_length, firsts.collect(), |position, key| {
        if !has_intervals(keys[position], schema) {
            return Ok(key);
        }
        // The length is NULL in a grouping set that lacks the key.
        when(key.is_not_null(), ident(name_of(position))).end()
    })
}

/// Runs the rule that makes a `GROUP BY` of a `DISTINCT` aggregate, unless that is over intervals.
pub fn keep_distinct_intervals(
    rule: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Aggregate(aggregate) = &plan {
        for call in &aggregate.aggr_expr {
            if let Expr::AggregateFunction(call) = call.clone().unalias()
                && call.params.distinct
                && call
                    .params
                    .args
                    .iter()
                    .any(|value| has_intervals(value, aggregate.input.schema()))
            {
                return Ok(Transformed::no(plan));
            }
        }
    }
    rule.rewrite(plan, config)
}
