//! `RANGE` frames whose length depends on the calendar.
//!
//! DataFusion looks for each edge onwards from that of the row before. But an edge can move back: a
//! month before 30 May at 13:00 is 30 April at 13:00, and a month before 31 May at 11:00 is two hours
//! earlier. Days do the same around a change of the clock. Such a call becomes a function of the whole
//! partition, which finds each frame by itself.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::{SortColumn, SortOptions, cast, filter};
use datafusion::arrow::datatypes::{DataType, FieldRef, IntervalMonthDayNano, Schema, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Expr, ExprSchemable, PartitionEvaluator, Signature, Volatility, WindowFrame, WindowFrameBound,
    WindowFrameUnits, WindowFunctionDefinition, WindowUDFImpl, lit,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_planner::is_window_frame_bound_valid;

use super::frames::with_any_frame;
use super::in_memory::{NULL_PLACE, places};
use crate::clock::Clock;

/// Beyond these distances of about a century, DataFusion's edge may overflow and take in the NULL keys.
const MAX_MONTHS: i32 = 1200;
const MAX_DAYS: i32 = 36_500;

/// Replaces a call whose frame DataFusion would get wrong, or would refuse, with a [`CalendarCall`].
pub fn with_calendar_frame(
    expr: Expr,
    schema: &DFSchema,
    session: &dyn Session,
) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(call) = &expr else {
        return Ok(Transformed::no(expr));
    };
    if !needs_calendar(call, schema)? {
        return Ok(Transformed::no(expr));
    }
    let field = expr.to_field(schema)?.1;
    let mut whole = call.clone();
    let frame = std::mem::replace(&mut whole.params.window_frame, WindowFrame::new(None));
    let mut expr = with_any_frame(Expr::WindowFunction(whole), session).data;
    if let Expr::WindowFunction(call) = &mut expr {
        let params = &mut call.params;
        let key = &params.order_by[0];
        let function = CalendarCall {
            function: call.fun.clone(),
            is_distinct: std::mem::take(&mut params.distinct),
            frame,
            order: SortOptions::new(!key.asc, key.nulls_first),
            field,
            signature: Signature::variadic_any(Volatility::Immutable),
        };
        let counts = params.filter.take().map_or(lit(true), |filter| *filter);
        params.args.splice(0..0, [key.expr.clone(), counts]);
        call.fun = WindowFunctionDefinition::WindowUDF(Arc::new(function.into()));
    }
    Ok(Transformed::yes(expr))
}

fn needs_calendar(call: &WindowFunction, schema: &DFSchema) -> Result<bool> {
    let frame = &call.params.window_frame;
    let has_frame = matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_))
        || ["first_value", "last_value", "nth_value"].contains(&call.fun.name());
    let (true, WindowFrameUnits::Range, [key]) =
        (has_frame, frame.units, &call.params.order_by[..])
    else {
        return Ok(false);
    };
    let key = key.expr.get_type(schema)?;
    let has_time = match key {
        DataType::Timestamp(..) => true,
        DataType::Date32 | DataType::Date64 => false,
        _ => return Ok(false),
    };
    let has_clock = Clock::of(&key)?.is_some();
    let spans = [&frame.start_bound, &frame.end_bound].map(distance);
    let is_wrong = spans.iter().flatten().any(|span| {
        let moves_back = (has_time && span.months != 0) || (has_clock && span.days != 0);
        moves_back || span.months.abs() > MAX_MONTHS || span.days.abs() > MAX_DAYS
    });
    // DataFusion takes any number of days to be less than a month, and of hours less than a day.
    let is_refused = spans.iter().all(Option::is_some) && !is_window_frame_bound_valid(frame);
    Ok(is_wrong || is_refused)
}

/// How far along the rows `bound` is from the current row, if it is an interval.
fn distance(bound: &WindowFrameBound) -> Option<IntervalMonthDayNano> {
    match bound {
        WindowFrameBound::Preceding(ScalarValue::IntervalMonthDayNano(span)) => {
            span.map(IntervalMonthDayNano::wrapping_neg)
        }
        WindowFrameBound::Following(ScalarValue::IntervalMonthDayNano(span)) => *span,
        _ => None,
    }
}

/// A function over frames. Its arguments are the sort key, the `FILTER`, and then the function's own.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct CalendarCall {
    function: WindowFunctionDefinition,
    is_distinct: bool,
    frame: WindowFrame,
    order: SortOptions,
    field: FieldRef,
    signature: Signature,
}

impl CalendarCall {
    /// The frame of each row of a partition, whose sort keys are `keys`.
    fn frames(&self, keys: &ArrayRef) -> Result<Vec<Range<usize>>> {
        let (unit, zone) = match keys.data_type() {
            DataType::Timestamp(unit, zone) => (*unit, zone.clone()),
            _ => (TimeUnit::Second, None),
        };
        let clock = Clock::new(unit, zone.as_deref().unwrap_or("+00:00"))?;
        let places = places(&SortColumn {
            values: cast(keys, &DataType::Timestamp(unit, zone))?,
            options: Some(self.order),
        })?;

        let edge = |place: i128, bound: &WindowFrameBound| {
            // The frame of a NULL key reaches just to its peers.
            let Some(span) = distance(bound).filter(|_| place.abs() != NULL_PLACE) else {
                return place;
            };
            let moved = if self.order.descending {
                let earlier = clock.sum(-place as i64, span.wrapping_neg());
                earlier.map(|tick| -i128::from(tick))
            } else {
                clock.sum(place as i64, span).map(i128::from)
            };
            // An edge outside the calendar is beyond every time, but short of the NULLs.
            moved.unwrap_or(match bound {
                WindowFrameBound::Preceding(_) => -NULL_PLACE / 2,
                _ => NULL_PLACE / 2,
            })
        };
        let (first, last) = (&self.frame.start_bound, &self.frame.end_bound);
        let frame = |&place: &i128| {
            let (from, to) = (edge(place, first), edge(place, last));
            let start = places.partition_point(|&other| other < from && !first.is_unbounded());
            let end = places.partition_point(|&other| other <= to || last.is_unbounded());
            start..end.max(start)
        };
        Ok(places.iter().map(frame).collect())
    }
}

impl WindowUDFImpl for CalendarCall {
    fn name(&self) -> &str {
        "calendar_frame"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(self.field.as_ref().clone().with_name(call.name())))
    }

    fn partition_evaluator(
        &self,
        call: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        let (arguments, fields) = (&call.input_exprs()[2..], &call.input_fields()[2..]);
        let function = match &self.function {
            WindowFunctionDefinition::WindowUDF(function) => {
                let own =
                    PartitionEvaluatorArgs::new(arguments, fields, false, call.ignore_nulls());
                Function::Pick(function.partition_evaluator_factory(own)?)
            }
            WindowFunctionDefinition::AggregateUDF(function) => {
                // The input's schema is not at hand, so each argument but a constant gets a column.
                let columns = arguments.iter().enumerate().map(|(index, argument)| {
                    if collect_columns(argument).is_empty() {
                        return Arc::clone(argument);
                    }
                    Arc::new(Column::new(fields[index].name(), index)) as Arc<dyn PhysicalExpr>
                });
                let aggregate = AggregateExprBuilder::new(Arc::clone(function), columns.collect())
                    .schema(Arc::new(Schema::new(fields.to_vec())))
                    .alias(function.name())
                    .with_distinct(self.is_distinct)
                    .with_ignore_nulls(call.ignore_nulls());
                Function::Aggregate(Box::new(aggregate.build()?))
            }
        };
        Ok(Box::new(Evaluator {
            call: self.clone(),
            function,
        }))
    }
}

#[derive(Debug)]
enum Function {
    /// `first_value`, `last_value` or `nth_value`.
    Pick(Box<dyn PartitionEvaluator>),
    Aggregate(Box<AggregateFunctionExpr>),
}

#[derive(Debug)]
struct Evaluator {
    call: CalendarCall,
    function: Function,
}

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, columns: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let frames = self.call.frames(&columns[0])?;
        let arguments = &columns[2..];
        let results = match &mut self.function {
            Function::Pick(function) => frames
                .iter()
                .map(|frame| function.evaluate(arguments, frame))
                .collect::<Result<_>>()?,
            Function::Aggregate(aggregate) => {
                let counts = cast(&columns[1], &DataType::Boolean)?;
                let (arguments, frames) = filtered(arguments, frames, counts.as_boolean())?;
                let only_grow = self.call.frame.start_bound.is_unbounded();
                slide(aggregate, &arguments, frames, only_grow)?
            }
        };
        ScalarValue::iter_to_array(results)
    }
}

/// The rows of `arguments` that `counts` is true for, and `frames` as positions among those.
fn filtered(
    arguments: &[ArrayRef],
    frames: Vec<Range<usize>>,
    counts: &BooleanArray,
) -> Result<(Vec<ArrayRef>, Vec<Range<usize>>)> {
    let mut before = Vec::with_capacity(counts.len() + 1);
    before.push(0);
    for (row, counts) in counts.iter().enumerate() {
        before.push(before[row] + usize::from(counts == Some(true)));
    }
    let arguments = arguments.iter().map(|values| filter(values, counts));
    let frames = frames.into_iter().map(|f| before[f.start]..before[f.end]);
    Ok((arguments.collect::<Result<_, _>>()?, frames.collect()))
}

/// The aggregate of each frame. It starts afresh where an edge moves back, which is a few times a month.
fn slide(
    aggregate: &AggregateFunctionExpr,
    arguments: &[ArrayRef],
    frames: Vec<Range<usize>>,
    only_grow: bool,
) -> Result<Vec<ScalarValue>> {
    let create = || {
        if only_grow {
            aggregate.create_accumulator()
        } else {
            aggregate.create_sliding_accumulator()
        }
    };
    let rows = |from: usize, to: usize| {
        Vec::from_iter(arguments.iter().map(|values| values.slice(from, to - from)))
    };
    let of_nothing = aggregate.default_value(aggregate.field().data_type())?;

    let mut accumulator = create()?;
    let mut held = 0..0;
    let mut results = Vec::with_capacity(frames.len());
    for frame in frames {
        if frame.is_empty() {
            results.push(of_nothing.clone());
            continue;
        }
        if !held.contains(&frame.start) || frame.end < held.end {
            accumulator = create()?;
            held = frame.start..frame.start;
        }
        if frame.end > held.end {
            accumulator.update_batch(&rows(held.end, frame.end))?;
        }
        if frame.start > held.start {
            accumulator.retract_batch(&rows(held.start, frame.start))?;
        }
        held = frame;
        results.push(accumulator.evaluate()?);
    }
    Ok(results)
}
