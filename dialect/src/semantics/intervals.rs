//! Intervals compare by their length, with 30 days to a month, and can be multiplied.
//!
//! Arrow compares months, then days, then the rest, so that any number of hours is less than a day.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    self as logical, AggregateUDF, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, WindowFunctionDefinition, create_udf, when,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::extremes::{best_item, extreme_for, has_own_order};
use super::interval_items::by_item_length;
use crate::helper::Helper;
use crate::interval_lengths::{INTERVAL, NANOSECONDS, holds_intervals, lengths};
use crate::operands::compared_operands;
use crate::workarounds::compares_arguments;
use crate::wrapped::wrapped;

/// The functions that plans with intervals call.
pub fn interval_functions() -> [Arc<ScalarUDF>; 2] {
    [Arc::new(length_function()), Arc::new(TIMES.clone())]
}

fn is_interval(expr: &Expr, schema: &DFSchema) -> bool {
    matches!(expr.get_type(schema), Ok(DataType::Interval(_)))
}

pub(super) fn has_intervals(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|of| holds_intervals(&of))
}

fn needs_key(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|of| has_own_order(&of))
}

/// An expression for the length of `interval` in nanoseconds. For a nested value, it is a key in which
/// each interval counts by its length.
pub(super) fn length(interval: &Expr, schema: &DFSchema) -> Expr {
    if interval.get_type(schema).is_ok_and(|of| of.is_nested()) {
        return Helper::SortKey.call([interval.clone()]);
    }
    length_function().call(vec![match interval {
        // As an interval, the time between two timestamps would end at 292 years.
        Expr::Cast(cast) if matches!(cast.expr.get_type(schema), Ok(DataType::Duration(_))) => {
            (*cast.expr).clone()
        }
        other => other.clone(),
    }])
}

/// Makes an expression that compares or orders intervals use their lengths. The operands have been
/// coerced.
pub fn compare_by_length(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_) => {
            compared_operands(&mut expr)
        }
        // These become a CASE that picks the argument with the greatest or least key.
        Expr::ScalarFunction(call)
            if ["greatest", "least"].contains(&call.name())
                && call.args.iter().all(|argument| needs_key(argument, schema)) =>
        {
            let keys = Vec::from_iter(call.args.iter().map(|argument| length(argument, schema)));
            let extreme = call.func.call(keys.clone());
            let mut cases = keys.into_iter().zip(&call.args);
            let Some((first, value)) = cases.next() else {
                return Ok(Transformed::no(expr));
            };
            let mut chosen = when(first.eq(extreme.clone()), value.clone());
            for (key, value) in cases {
                chosen = chosen.when(key.eq(extreme.clone()), value.clone());
            }
            return chosen.end().map(Transformed::yes);
        }
        // DataFusion's `date_part('epoch', duration)` drops the fraction of a second.
        Expr::ScalarFunction(call)
            if let ("date_part", [Expr::Literal(part, _), span]) =
                (call.name(), &call.args[..])
                && part
                    .try_as_str()
                    .flatten()
                    .is_some_and(|part| part.eq_ignore_ascii_case("epoch"))
                && matches!(span.get_type(schema), Ok(DataType::Duration(_))) =>
        {
            return Ok(Transformed::yes(
                logical::cast(length(span, schema), DataType::Float64) / logical::lit(1e9),
            ));
        }
        Expr::ScalarFunction(call)
            if let ("nullif", [value, other]) = (call.name(), &call.args[..])
                && has_intervals(value, schema) =>
        {
            let differs = length(value, schema)
                .eq(length(other, schema))
                .is_not_true();
            return when(differs, value.clone()).end().map(Transformed::yes);
        }
        Expr::ScalarFunction(call) if ["array_min", "array_max"].contains(&call.name()) => {
            let items = call.args[0]
                .get_type(schema)
                .and_then(|list| call.func.return_type(&[list]));
            let is_special = items.is_ok_and(|items| has_own_order(&items));
            if is_special {
                call.func = Arc::new(wrapped(Arc::clone(&call.func), best_item));
            }
            return Ok(Transformed::new_transformed(expr, is_special));
        }
        Expr::ScalarFunction(call)
            if compares_arguments(call.name())
                && call
                    .args
                    .iter()
                    .any(|argument| has_intervals(argument, schema)) =>
        {
            call.func = Arc::new(wrapped(Arc::clone(&call.func), by_item_length));
            return Ok(Transformed::yes(expr));
        }
        Expr::AggregateFunction(call) => {
            let params = &mut call.params;
            let order = params.order_by.iter_mut().map(|key| &mut key.expr);
            let mut keys =
                aggregated_keys(&mut call.func, &mut params.args, params.distinct, schema);
            keys.extend(order.filter(|key| has_intervals(key, schema)));
            keys
        }
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let order = params.order_by.iter_mut().map(|key| &mut key.expr);
            let keys = params.partition_by.iter_mut().chain(order);
            let mut keys = Vec::from_iter(keys.filter(|key| has_intervals(key, schema)));
            if let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun {
                keys.extend(aggregated_keys(
                    function,
                    &mut params.args,
                    params.distinct,
                    schema,
                ));
            }
            keys
        }
        _ => Vec::new(),
    };

    let changed = !operands.is_empty()
        && operands
            .iter()
            .all(|operand| has_intervals(operand, schema));
    if changed {
        for operand in operands {
            *operand = length(operand, schema);
        }
    }
    Ok(Transformed::new_transformed(expr, changed))
}

/// Makes `min` and `max` go by Tarn's order. Returns the arguments that are only compared.
fn aggregated_keys<'a>(
    function: &mut Arc<AggregateUDF>,
    arguments: &'a mut [Expr],
    is_distinct: bool,
    schema: &DFSchema,
) -> Vec<&'a mut Expr> {
    if arguments.iter().any(|value| needs_key(value, schema))
        && let Some(extreme) = extreme_for(function)
    {
        *function = extreme;
    }
    let mut intervals = Vec::from_iter(
        arguments
            .iter_mut()
            .filter(|value| has_intervals(value, schema)),
    );
    if !(is_distinct && function.name() == "count") {
        intervals.clear();
    }
    intervals
}

fn length_function() -> ScalarUDF {
    IntervalLength(Signature::any(1, Volatility::Immutable)).into()
}

/// The length of an interval or a duration in nanoseconds, as a decimal that cannot overflow.
#[derive(Debug, PartialEq, Eq, Hash)]
struct IntervalLength(Signature);

impl ScalarUDFImpl for IntervalLength {
    fn name(&self) -> &str {
        "interval_nanoseconds"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(NANOSECONDS)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(lengths(&call.args[0].to_array(call.number_rows)?)?.into())
    }
}

/// Plans the product of an interval and an integer, as in `n * INTERVAL 1 DAY`.
#[derive(Debug)]
pub struct ScaledIntervals;

impl ExprPlanner for ScaledIntervals {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let fits = |(interval, count): &(&Expr, &Expr)| {
            is_interval(interval, schema)
                && count
                    .get_type(schema)
                    .is_ok_and(|data_type| data_type.is_integer())
        };
        let sides = [(&expr.left, &expr.right), (&expr.right, &expr.left)];
        let found = sides
            .into_iter()
            .filter(|_| expr.op == BinaryOperator::Multiply)
            .find(fits);
        Ok(match found {
            Some((interval, count)) => PlannerResult::Planned(TIMES.call(vec![
                interval.clone(),
                logical::cast(count.clone(), DataType::Int64),
            ])),
            None => PlannerResult::Original(expr),
        })
    }
}

/// One instance, since two calls are equal only if they have the same.
static TIMES: LazyLock<ScalarUDF> = LazyLock::new(times_function);

/// The function that multiplies the months, days and nanoseconds of an interval, each by itself.
fn times_function() -> ScalarUDF {
    let times = |x: IntervalMonthDayNano, count: i64| {
        let part = |part: i32| i32::try_from(i64::from(part).checked_mul(count)?).ok();
        let product = || {
            Some(IntervalMonthDayNano::new(
                part(x.months)?,
                part(x.days)?,
                x.nanoseconds.checked_mul(count)?,
            ))
        };
        product()
            .ok_or_else(|| ArrowError::ArithmeticOverflow(format!("an interval times {count}")))
    };
    let run = move |values: &[ColumnarValue]| {
        let values = ColumnarValue::values_to_arrays(values)?;
        let intervals = values[0].as_primitive::<IntervalMonthDayNanoType>();
        let counts = values[1].as_primitive::<Int64Type>();
        let products: IntervalMonthDayNanoArray = try_binary(intervals, counts, times)?;
        Ok(ColumnarValue::Array(Arc::new(products) as ArrayRef))
    };
    create_udf(
        "interval_times",
        vec![INTERVAL, DataType::Int64],
        INTERVAL,
        Volatility::Immutable,
        Arc::new(run),
    )
}
