//! The window functions that have a kernel over whole columns.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, UInt32Array, UInt64Array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, concat, take};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, Schema};
use datafusion::common::Result;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr, WindowExpr,
};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::windows::WindowUDFExpr;
use tarn_windows::{ExactSum, FloatSum, Greatest, Span, State, float_rank, slide};

use super::frames::{Edge, Frame, Groups, places};
use super::shift::Shift;
use crate::execution::frames::of_all_values;
use crate::semantics::overflow;

pub struct WindowCall {
    expr: Arc<dyn WindowExpr>,
    function: Function,
}

enum Function {
    RowNumber,
    Rank,
    DenseRank,
    Shift(Shift),
    Aggregate(Aggregate, Frame),
    /// A call over a calendar's frames, for which DataFusion's operator would hold all partitions at once.
    Calendar,
}

#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Count,
    IntegerSum,
    FloatSum,
    FloatMean,
    Least,
    Greatest,
}

impl Function {
    fn of(expr: &dyn WindowExpr, input: &Schema) -> Option<Self> {
        if let Some(standard) = expr.as_any().downcast_ref::<StandardWindowExpr>() {
            let call = standard
                .get_standard_func_expr()
                .as_any()
                .downcast_ref::<WindowUDFExpr>()?;
            return match call.fun().name() {
                "row_number" => Some(Self::RowNumber),
                "rank" => Some(Self::Rank),
                "dense_rank" => Some(Self::DenseRank),
                "lag" | "lead" => Shift::of(call).map(Self::Shift),
                "calendar_frame" => Some(Self::Calendar),
                _ => None,
            };
        }
        let growing = expr
            .as_any()
            .downcast_ref()
            .map(PlainAggregateWindowExpr::get_aggregate_expr);
        let sliding = expr
            .as_any()
            .downcast_ref()
            .map(SlidingAggregateWindowExpr::get_aggregate_expr);
        let call = growing
            .or(sliding)
            .filter(|call| of_all_values(call.fun()) && call.expressions().len() == 1)?;
        let field = call.field();
        let is_ranked = field.data_type().is_signed_integer()
            || matches!(
                field.data_type(),
                DataType::Float64 | DataType::Date32 | DataType::Timestamp(..)
            );
        let aggregate = match (call.fun().name(), field.data_type()) {
            ("count", _) => Aggregate::Count,
            ("sum", DataType::Int64) => Aggregate::IntegerSum,
            ("sum", DataType::Float64) => Aggregate::FloatSum,
            ("avg", DataType::Float64) => Aggregate::FloatMean,
            ("min", _) if is_ranked => Aggregate::Least,
            ("max", _) if is_ranked => Aggregate::Greatest,
            _ => return None,
        };
        let key_type = match expr.order_by() {
            [key] => key.expr.data_type(input).ok()?,
            _ => DataType::Null,
        };
        let frame = Frame::of(expr.get_window_frame(), &key_type)?;
        Some(Self::Aggregate(aggregate, frame))
    }
}

impl WindowCall {
    pub fn of(expr: &Arc<dyn WindowExpr>, input: &Schema) -> Option<Self> {
        Some(Self {
            function: Function::of(&**expr, input)?,
            expr: Arc::clone(expr),
        })
    }

    /// The result for `rows`, which are the whole `partitions` that `keys` give.
    pub fn evaluate(
        &self,
        rows: &RecordBatch,
        keys: &[ArrayRef],
        partitions: &Groups,
    ) -> Result<ArrayRef> {
        let peers = || {
            let order =
                Vec::from_iter(self.expr.order_by().iter().map(|key| Arc::clone(&key.expr)));
            let order = evaluate_expressions_to_arrays(&order, rows)?;
            Groups::of(&[keys, &order].concat(), rows.num_rows())
        };
        let arguments = || evaluate_expressions_to_arrays(&self.expr.expressions(), rows);
        let mut numbers = Vec::new();
        match &self.function {
            Function::Aggregate(aggregate, frame) => {
                let peers = frame.has_peers().then(peers).transpose()?;
                let places = match self.expr.order_by() {
                    [key] if frame.has_distance() => places(&key.evaluate_to_sort_column(rows)?)?,
                    _ => Vec::new(),
                };
                let frames = Frames {
                    spans: frame.spans(partitions, peers.as_ref().unwrap_or(partitions), &places),
                    only_grow: frame.start == Edge::Partition,
                };
                return frames.aggregate(*aggregate, &arguments()?[0]);
            }
            Function::Shift(shift) => return shift.apply(&arguments()?[0], partitions),
            Function::Calendar => {
                let partitions = partitions.0.iter().map(|at| rows.slice(at.start, at.len()));
                let results = partitions.map(|partition| self.expr.evaluate(&partition));
                let results = results.collect::<Result<Vec<_>>>()?;
                return Ok(concat(&Vec::from_iter(results.iter().map(Arc::as_ref)))?);
            }
            Function::RowNumber => partitions
                .0
                .iter()
                .for_each(|rows| numbers.extend(1..=rows.len() as u64)),
            Function::Rank => {
                for (partition, peers) in partitions.by_row().zip(peers()?.by_row()) {
                    numbers.push((peers.start - partition.start) as u64 + 1);
                }
            }
            Function::DenseRank => {
                let mut rank = 0;
                for (row, (partition, peers)) in
                    partitions.by_row().zip(peers()?.by_row()).enumerate()
                {
                    rank = if row == partition.start {
                        1
                    } else {
                        rank + u64::from(row == peers.start)
                    };
                    numbers.push(rank);
                }
            }
        }
        Ok(Arc::new(UInt64Array::from(numbers)))
    }
}

struct Frames {
    spans: Vec<Span>,
    /// Whether each starts where its partition does.
    only_grow: bool,
}

impl Frames {
    fn aggregate(&self, aggregate: Aggregate, values: &ArrayRef) -> Result<ArrayRef> {
        let nulls = values.logical_nulls();
        let counts = self.counts(nulls.as_ref());
        let has_values = counts.contains(&0).then(|| {
            counts
                .iter()
                .map(|&count| count > 0)
                .collect::<NullBuffer>()
        });
        Ok(match aggregate {
            Aggregate::Count => Arc::new(Int64Array::from(counts)),
            Aggregate::IntegerSum => {
                let terms = cast(values, &DataType::Int64)?;
                let sums = self.fold(terms.as_primitive::<Int64Type>().values(), nulls, |_, x| {
                    ExactSum::new(x.into())
                });
                let sums = sums.iter().map(|sum| i64::try_from(sum.total()?).ok());
                let sums = sums
                    .collect::<Option<Vec<_>>>()
                    .ok_or_else(|| overflow("sum", &DataType::Int64))?;
                Arc::new(Int64Array::new(sums.into(), has_values))
            }
            Aggregate::FloatSum | Aggregate::FloatMean => {
                let terms = cast(values, &DataType::Float64)?;
                let sums = self.fold(
                    terms.as_primitive::<Float64Type>().values(),
                    nulls,
                    |_, x| FloatSum(x),
                );
                let mut results = Vec::from_iter(sums.iter().map(|sum| sum.0));
                if aggregate == Aggregate::FloatMean {
                    results
                        .iter_mut()
                        .zip(counts)
                        .for_each(|(sum, count)| *sum /= count as f64);
                }
                Arc::new(Float64Array::new(results.into(), has_values))
            }
            Aggregate::Least | Aggregate::Greatest => {
                let ranks = match values.as_primitive_opt::<Float64Type>() {
                    Some(floats) => floats.unary(float_rank),
                    None => cast(values, &DataType::Int64)?
                        .as_primitive::<Int64Type>()
                        .clone(),
                };
                // The least has the greatest complement.
                let flip = if aggregate == Aggregate::Least { -1 } else { 0 };
                let best = self.fold(ranks.values(), nulls, |position, rank| {
                    Greatest::new(position, rank ^ flip)
                });
                let last = values.len() as u32 - 1;
                let positions = best.iter().map(|best| best.position.min(last));
                take(
                    values,
                    &UInt32Array::new(positions.collect(), has_values),
                    None,
                )?
            }
        })
    }

    /// The number of values in each frame that are not NULL.
    fn counts(&self, nulls: Option<&NullBuffer>) -> Vec<i64> {
        let Some(nulls) = nulls else {
            return self.spans.iter().map(|span| span.len().into()).collect();
        };
        let mut before = vec![0];
        for (row, is_valid) in nulls.iter().enumerate() {
            before.push(before[row] + i64::from(is_valid));
        }
        self.spans
            .iter()
            .map(|span| before[span.end as usize] - before[span.start as usize])
            .collect()
    }

    /// Merges the states of each frame's values that are not NULL.
    fn fold<T: Copy, S: State>(
        &self,
        values: &[T],
        nulls: Option<NullBuffer>,
        lift: impl Fn(u32, T) -> S,
    ) -> Vec<S> {
        let lift = |position: u32, value: &T| match &nulls {
            Some(nulls) if nulls.is_null(position as usize) => S::EMPTY,
            _ => lift(position, *value),
        };
        if !self.only_grow {
            return slide(&self.spans, values, lift);
        }

        // A running total adds its terms from the first to the last.
        let mut covered = Span { start: 0, end: 0 };
        let mut state = S::EMPTY;
        let grow = |span: &Span| {
            if span.start != covered.start {
                covered.end = span.start;
                state = S::EMPTY;
            }
            for position in covered.end..span.end {
                state = state.merge(lift(position, &values[position as usize]));
            }
            covered = *span;
            state
        };
        self.spans.iter().map(grow).collect()
    }
}
