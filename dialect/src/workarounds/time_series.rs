//! `range` and `generate_series` of dates and times.
//!
//! A range of dates ends a whole step early:
//!
//! ```text
//! SELECT cardinality(range(DATE '2024-01-01', DATE '2024-01-09', INTERVAL '7 days'))
//! DataFusion: 1
//! Tarn: 2
//! ```
//!
//! A series in a zone ends at the first time that the clock skips or repeats.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Date32Array, Int64Builder, ListBuilder};
use datafusion::arrow::compute::{binary, cast};
use datafusion::arrow::datatypes::{DataType, Date32Type, IntervalMonthDayNanoType};
use datafusion::common::{DFSchema, Result, UnnestOptions};
use datafusion::functions_nested::range::gen_series_udf;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{
    ColumnarValue, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF,
};
use datafusion::sql::sqlparser::ast::{FunctionArg, FunctionArgExpr};
use tarn_common::Error;
use tarn_common::convert::strict_cast;

use crate::clock::{Clock, ticks};
use crate::syntax;
use crate::wrapped::wrapped;

const NAMES: [&str; 2] = ["range", "generate_series"];

/// Plans the table function `name` as the items of an array, if it is a series in a zone.
pub fn plan_series_in_zone(
    name: &str,
    arguments: &[FunctionArg],
    context: &mut dyn RelationPlannerContext,
) -> tarn_common::Result<Option<LogicalPlan>> {
    let values = arguments.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    });
    if !NAMES.contains(&name) || arguments.len() != 3 {
        return Ok(None);
    }
    // DataFusion reports what is wrong with the arguments.
    let empty = DFSchema::empty();
    let Ok(array) = context.sql_to_expr(syntax::call(name, values), &empty) else {
        return Ok(None);
    };
    match array.get_type(&empty) {
        Ok(DataType::List(item)) if Clock::of(item.data_type())?.is_some() => {
            let rows = LogicalPlanBuilder::empty(true)
                .project([array.alias("value")])?
                .unnest_column_with_options(
                    "value",
                    UnnestOptions::new().with_preserve_nulls(false),
                )?;
            Ok(Some(rows.build()?))
        }
        _ => Ok(None),
    }
}

/// The replacement for `function`, if it is `range` or `generate_series`.
pub fn repaired_series(function: &Arc<ScalarUDF>) -> Option<Arc<ScalarUDF>> {
    let is_series = NAMES.contains(&function.name());
    is_series.then(|| Arc::new(wrapped(Arc::clone(function), series)))
}

fn series(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let includes_end = stock.name() != "range";
    let (item, [start, end, step]) = match (call.return_type(), &call.args[..]) {
        (DataType::List(item), [start, end, step])
            if item.data_type().is_temporal() && !step.data_type().is_null() =>
        {
            (item.data_type().clone(), [start, end, step])
        }
        _ => return stock.invoke_with_args(call),
    };
    let as_items = |values: &ColumnarValue| strict_cast(&values.to_array(call.number_rows)?, &item);
    let steps = step.to_array(call.number_rows)?;

    if let Some(clock) = Clock::of(&item)? {
        let lists = by_clock(
            &clock,
            &as_items(start)?,
            &as_items(end)?,
            &steps,
            includes_end,
        )?;
        return Ok(cast(&lists, call.return_type())?.into());
    }
    if includes_end || item != DataType::Date32 {
        return stock.invoke_with_args(call);
    }

    // A range of dates is the series that ends a day sooner.
    let last_days: Date32Array = binary(
        as_items(end)?.as_primitive::<Date32Type>(),
        steps.as_primitive::<IntervalMonthDayNanoType>(),
        |end, step| {
            end.saturating_add(if step.months < 0 || step.days < 0 {
                1
            } else {
                -1
            })
        },
    )?;
    call.args[1] = ColumnarValue::Array(Arc::new(last_days));
    gen_series_udf().invoke_with_args(call)
}

/// For each row, a list of the ticks from its start to its end.
fn by_clock(
    clock: &Clock,
    starts: &ArrayRef,
    ends: &ArrayRef,
    steps: &dyn Array,
    includes_end: bool,
) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(Int64Builder::new());
    let (starts, ends) = (ticks(starts)?, ticks(ends)?);
    let steps = steps.as_primitive::<IntervalMonthDayNanoType>();
    for ((start, end), step) in starts.iter().zip(&ends).zip(steps) {
        let (Some(start), Some(end), Some(step)) = (start, end, step) else {
            lists.append_null();
            continue;
        };
        let signs = [step.months.into(), step.days.into(), step.nanoseconds].map(i64::signum);
        let rises = signs.contains(&1);
        if rises == signs.contains(&-1) {
            return Err(
                Error::new("the step of a series must be all positive or all negative").into(),
            );
        }
        // A zone may skip a whole day, so that a step back arrives where it started.
        let next = |&tick: &i64| clock.sum(tick, step).filter(|&next| next != tick);
        let is_within = |&tick: &i64| {
            if tick == end {
                includes_end
            } else {
                (tick < end) == rises
            }
        };
        lists.append_value(
            std::iter::successors(Some(start), next)
                .take_while(is_within)
                .map(Some),
        );
    }
    Ok(Arc::new(lists.finish()))
}
