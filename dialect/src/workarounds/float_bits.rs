//! Floats that DataFusion compares by their bits, and NULLs inside arrays and structs.
//!
//! In many places, `-0.0` is not `0.0`:
//!
//! ```text
//! SELECT nullif(x, 0e0), x IN (0e0, 1e0, 2e0, 3e0), CASE x WHEN 0e0 THEN 'zero' END, [x] = [0e0]
//! FROM (VALUES (-0e0)) AS t(x)
//! DataFusion: -0.0, false, NULL, false
//! Tarn: NULL, true, zero, true
//! ```
//!
//! ```text
//! SELECT count(*) OVER (PARTITION BY x) AS n FROM (VALUES (0e0), (-0e0)) AS t(x) ORDER BY n
//! DataFusion: 1; 1
//! Tarn: 2; 2
//! ```
//!
//! A NaN whose sign bit is set, as arithmetic leaves it, is less than every number:
//!
//! ```text
//! SELECT -x > 1, -x = x FROM (VALUES (CAST('NaN' AS DOUBLE))) AS t(x)
//! DataFusion: false, false
//! Tarn: true, true
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/7273>
//!
//! A NULL inside an array is the greatest value when it is sorted, and the least when compared:
//!
//! ```text
//! SELECT [NULL, 8] < [5, 7]
//! DataFusion: true
//! Tarn: false
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan};
use tarn_common::convert::holds_floats;

use crate::columns::columns_of;
use crate::helper::Helper;
use crate::operands::{compared_operands, compares_order};
use crate::rewrite::regroup;

/// The functions that compare their arguments, or the items of those.
const COMPARING: [&str; 21] = [
    "array_distinct",
    "array_except",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_intersect",
    "array_max",
    "array_min",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "array_remove_n",
    "array_replace",
    "array_replace_all",
    "array_replace_n",
    "array_sort",
    "array_union",
    "greatest",
    "least",
    "nullif",
];

pub fn compares_arguments(function: &str) -> bool {
    COMPARING.contains(&function)
}

/// What a value is used for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// It may be shown, and so keeps its type.
    Value,
    /// Only its place in the order matters.
    Order,
}

/// Replaces `expr` with a form that compares rightly, and returns whether it needed one.
fn correct(expr: &mut Expr, purpose: Purpose, schema: &DFSchema) -> bool {
    let helper = match expr.get_type(schema) {
        Ok(data_type) if purpose == Purpose::Order && data_type.is_nested() => Helper::SortKey,
        Ok(data_type) if holds_floats(&data_type) => Helper::Canonical,
        _ => return false,
    };
    let literal = match &*expr {
        Expr::Cast(cast) => cast.expr.as_literal(),
        other => other.as_literal(),
    };
    let is_null = helper == Helper::Canonical && literal.is_some_and(|value| value.is_null());

    // A plan may be analyzed more than once.
    if is_null || helper.is_called_by(expr) {
        return false;
    }
    *expr = helper.call([std::mem::take(expr)]);
    true
}

/// Corrects the operands that `expr` compares. They have been coerced.
pub fn canonical_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_ordered = compares_order(&expr);
    let (values, keys): (Vec<&mut Expr>, Vec<&mut Expr>) = match &mut expr {
        Expr::ScalarFunction(call) if compares_arguments(call.name()) => {
            (call.args.iter_mut().collect(), Vec::new())
        }
        Expr::AggregateFunction(call) => {
            let params = &mut call.params;
            let compares = params.distinct || compares_values(call.func.name());
            let values = params.args.iter_mut().take(usize::from(compares));
            let keys = params.order_by.iter_mut().map(|key| &mut key.expr);
            // The order of a DISTINCT aggregate must stay that of its argument.
            if params.distinct {
                (values.chain(keys).collect(), Vec::new())
            } else {
                (values.collect(), keys.collect())
            }
        }
        Expr::WindowFunction(call) => {
            let compares = call.params.distinct || compares_values(call.fun.name());
            let params = &mut call.params;
            let values = params.args.iter_mut().take(usize::from(compares));
            let order = params.order_by.iter_mut().map(|key| &mut key.expr);
            let keys = params.partition_by.iter_mut().chain(order);
            (values.collect(), keys.collect())
        }
        other if is_ordered => (Vec::new(), compared_operands(other)),
        other => (compared_operands(other), Vec::new()),
    };

    let mut changed = false;
    for value in values {
        changed |= correct(value, Purpose::Value, schema);
    }
    for key in keys {
        changed |= correct(key, Purpose::Order, schema);
    }
    Ok(Transformed::new_transformed(expr, changed))
}

fn compares_values(aggregate: &str) -> bool {
    ["min", "max", "median", "percentile_cont", "approx_distinct"].contains(&aggregate)
}

/// Corrects the keys by which a node sorts, joins or groups.
pub fn canonical_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let groups = match &mut plan {
        LogicalPlan::Sort(sort) => {
            for key in &mut sort.expr {
                correct(&mut key.expr, Purpose::Order, sort.input.schema());
            }
            None
        }
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                correct(left, Purpose::Value, join.left.schema());
                correct(right, Purpose::Value, join.right.schema());
            }
            None
        }
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let mut fields = input.schema().fields().iter();
            let has_floats = fields.any(|field| holds_floats(field.data_type()));
            let keys = has_floats.then(|| columns_of(input));
            keys.map(|keys| Aggregate::try_new(Arc::clone(input), keys, Vec::new()))
                .transpose()?
        }
        LogicalPlan::Aggregate(aggregate) => Some(aggregate.clone()),
        _ => None,
    };
    let Some(groups) = groups else {
        return Ok(Transformed::yes(plan));
    };
    let canonical = |key: Expr| {
        let mut value = key.clone().unalias();
        Ok(
            if correct(&mut value, Purpose::Value, groups.input.schema()) {
                Transformed::yes(value)
            } else {
                Transformed::no(key)
            },
        )
    };
    let regrouped = regroup(&groups, canonical, Vec::new(), |_, key| Ok(key))?;
    Ok(Transformed::yes(regrouped.unwrap_or(plan)))
}
