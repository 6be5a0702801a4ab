//! An operation that may fail is not computed for the rows that a guard keeps from it.
//!
//! A guard is a `WHERE`, a `FILTER`, or the left side of an `AND` or an `OR`. This file says which
//! operations may fail. `pinned_filters` keeps them behind their guards while the plan is
//! optimized, and `execution::short_circuit` evaluates them there.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, when};
use tarn_common::convert::decoded;

use super::division::Divide;
use super::overflow::CheckedArithmetic;
use crate::workarounds::NarrowingCast;

/// How an expression may fail for some rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    None,
    /// By a result that is too large, which is rare.
    Overflow,
    /// By a value that the operation does not take, such as a zero divisor.
    Invalid,
}

/// The functions that refuse some values of their argument types.
const PARTIAL_FUNCTIONS: [&str; 33] = [
    "abs",
    "array_distance",
    "at_time_zone",
    "chr",
    "convert",
    "decode",
    "factorial",
    "from_unixtime",
    "lcm",
    "ln",
    "log",
    "log10",
    "log2",
    "lpad",
    "make_date",
    "make_time",
    "map",
    "only_value",
    "power",
    "repeat",
    "rpad",
    "shift_left",
    "shift_right",
    "short_circuit",
    "sqrt",
    "to_date",
    "to_time",
    "to_timestamp",
    "to_timestamp_micros",
    "to_timestamp_millis",
    "to_timestamp_nanos",
    "to_timestamp_seconds",
    "to_unixtime",
];

/// The greatest risk of any operation in `expr`.
pub fn risk(expr: &Expr, schema: &DFSchema) -> Risk {
    let mut greatest = Risk::None;
    // The closure never fails.
    let _ = expr.apply(|part| {
        greatest = greatest.max(own_risk(part, schema));
        Ok(if greatest == Risk::Invalid {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    greatest
}

fn own_risk(expr: &Expr, schema: &DFSchema) -> Risk {
    let invalid_if = |may_fail| if may_fail { Risk::Invalid } else { Risk::None };
    match expr {
        Expr::BinaryExpr(BinaryExpr { op, right, .. }) => invalid_if(match op {
            Operator::Divide | Operator::Modulo => {
                may_be_zero(right) && !right.get_type(schema).is_ok_and(|to| to.is_floating())
            }
            Operator::RegexMatch
            | Operator::RegexIMatch
            | Operator::RegexNotMatch
            | Operator::RegexNotIMatch => right.any_column_refs(),
            _ => false,
        }),
        Expr::Cast(cast) if cast.expr.any_column_refs() => match cast.expr.get_type(schema) {
            Ok(from) => cast_risk(decoded(&from), decoded(cast.field.data_type())),
            Err(_) => Risk::Invalid,
        },
        Expr::ScalarFunction(call) => {
            let function = call.func.inner();
            let has_column = |argument: Option<&Expr>| argument.is_some_and(Expr::any_column_refs);
            if function.downcast_ref::<Divide>().is_some() {
                invalid_if(may_be_zero(&call.args[1]))
            } else if let Some(cast) = function.downcast_ref::<NarrowingCast>() {
                let is_time = |of: &DataType| matches!(of, DataType::Timestamp(..));
                let changes_unit = is_time(&cast.to)
                    && call.args[0]
                        .get_type(schema)
                        .is_ok_and(|from| is_time(&from));
                invalid_if(!cast.or_null && !changes_unit && has_column(call.args.first()))
            } else if let Some(checked) = function.downcast_ref::<CheckedArithmetic>() {
                let divides = checked.operator == Operator::Divide;
                invalid_if(divides && may_be_zero(&call.args[1])).max(Risk::Overflow)
            } else if call.name().starts_with("regexp_") {
                invalid_if(has_column(call.args.get(1)))
            } else {
                invalid_if(PARTIAL_FUNCTIONS.contains(&call.name()))
            }
        }
        _ => Risk::None,
    }
}

fn may_be_zero(divisor: &Expr) -> bool {
    match divisor {
        Expr::Literal(value, _) => {
            ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
        }
        _ => true,
    }
}

/// The risk of a cast that is not a [`NarrowingCast`].
fn cast_risk(from: &DataType, to: &DataType) -> Risk {
    match (from, to) {
        _ if from.is_binary() => Risk::Invalid,
        _ if to.is_string() || to.is_binary() => Risk::None,
        _ if from.is_string() || from.is_nested() => Risk::Invalid,
        _ if from.is_floating() && !to.is_floating() => Risk::Invalid,
        _ if to.is_decimal() || from.is_decimal() && to.is_integer() => Risk::Overflow,
        _ => Risk::None,
    }
}

/// Makes an aggregate compute an argument that may fail only for the rows that pass its `FILTER`.
pub fn guard_filtered_arguments(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (operands, filter): (Vec<&mut Expr>, _) = match &mut expr {
        Expr::AggregateFunction(call) => {
            let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            (
                call.params.args.iter_mut().chain(order).collect(),
                &call.params.filter,
            )
        }
        Expr::WindowFunction(call) => (call.params.args.iter_mut().collect(), &call.params.filter),
        _ => return Ok(Transformed::no(expr)),
    };
    let Some(filter) = filter.as_ref().filter(|filter| !filter.is_volatile()) else {
        return Ok(Transformed::no(expr));
    };
    let mut changed = false;
    for argument in operands {
        // A plan may be analyzed more than once.
        let is_guarded =
            matches!(argument, Expr::Case(case) if case.when_then_expr[0].0 == *filter);
        if !is_guarded && argument.any_column_refs() && risk(argument, schema) != Risk::None {
            *argument = when((**filter).clone(), argument.clone()).end()?;
            changed = true;
        }
    }
    Ok(Transformed::new_transformed(expr, changed))
}

/// Makes a join compute a key that may fail only for the rows that pass the other terms of its
/// condition on that side. The rest match nothing anyway.
pub fn guard_join_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &mut plan else {
        return Ok(Transformed::no(plan));
    };
    let terms = Vec::from_iter(join.filter.iter().flat_map(split_conjunction));
    for (left, right) in &mut join.on {
        for (key, schema) in [(left, join.left.schema()), (right, join.right.schema())] {
            let is_guard = |term: &&&Expr| {
                term.column_refs()
                    .iter()
                    .all(|column| schema.has_column(column))
                    && !term.is_volatile()
                    && risk(term, schema) == Risk::None
            };
            if risk(key, schema) != Risk::None
                && let Some(guard) =
                    conjunction(terms.iter().filter(is_guard).map(|&term| term.clone()))
            {
                *key = when(guard, key.clone()).end()?;
            }
        }
    }
    Ok(Transformed::yes(plan))
}
