//! Each aggregate over Arrow arrays, by way of the window kernel.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray, NullArray,
    UInt32Array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::compute::{cast, filter, take};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use tarn_common::{Error, Result, type_name};
use tarn_windows::{
    Classes, ExactSum, FloatSum, Greatest, Moments, Picks, Span, Subset, Timeline, TopRank, Window, float_rank,
    quantiles, ranked_float, slide,
};

use super::Measure;
use crate::define::Aggregate;

/// A column for each measure, with a value for each position of `labels`. `order` has the row of
/// `carried` at each position of `events`.
///
/// Measures are taken by input and then by window, so that each of those is prepared once.
pub fn measure_all(
    measures: &[Measure],
    carried: &[ArrayRef],
    order: &UInt32Array,
    events: &Timeline,
    labels: &Timeline,
) -> Result<Vec<ArrayRef>> {
    let mut by_input: BTreeMap<_, BTreeMap<Window, Vec<usize>>> = BTreeMap::new();
    for (index, measure) in measures.iter().enumerate() {
        by_input
            .entry((measure.input, measure.filter, measure.aggregate.keeps_nulls()))
            .or_default()
            .entry(measure.window)
            .or_default()
            .push(index);
    }
    let windows = Vec::from_iter(BTreeSet::from_iter(measures.iter().map(|measure| measure.window)));
    let all_spans: HashMap<_, _> = windows.iter().zip(events.spans(labels, &windows)).collect();
    let mut columns = BTreeMap::new();
    for ((input, passes, keeps_nulls), windows) in by_input {
        let input = Input::new(
            input.map(|column| &carried[column]),
            passes.map(|column| &carried[column]),
            keeps_nulls,
            order,
        )?;
        for (window, indices) in windows {
            let spans = &all_spans[&window];
            let narrowed = input.subset.as_ref().map(|subset| subset.narrow(spans));
            let windows = Windows {
                input: &input,
                spans: narrowed.as_deref().unwrap_or(spans),
                floats: OnceCell::new(),
                exact: OnceCell::new(),
                moments: OnceCell::new(),
            };
            for index in indices {
                let field = &measures[index].field;
                let column = windows.aggregate(measures[index].aggregate, field.data_type());
                columns.insert(
                    index,
                    column.map_err(|error| {
                        error.within(format_args!("feature {}", field.name().trim_start_matches('#')))
                    })?,
                );
            }
        }
    }
    Ok(columns.into_values().collect())
}

/// The values of the events that count, in timeline order.
struct Input {
    values: ArrayRef,
    /// Which events those are, if not all.
    subset: Option<Subset>,
    ranks: OnceCell<ScalarBuffer<i64>>,
    classes: OnceCell<Classes>,
    negative_zero: OnceCell<bool>,
}

impl Input {
    fn new(
        values: Option<&ArrayRef>,
        passes: Option<&ArrayRef>,
        keeps_nulls: bool,
        order: &UInt32Array,
    ) -> Result<Self> {
        let passes = passes.map(|passes| passes.as_boolean());
        let passing =
            passes.and_then(|passes| NullBuffer::union(Some(&passes.values().clone().into()), passes.nulls()));
        let present = values.filter(|_| !keeps_nulls).and_then(|values| values.logical_nulls());
        let (subset, rows) =
            match NullBuffer::union(passing.as_ref(), present.as_ref()).filter(|counting| counting.null_count() > 0) {
                None => (None, Arc::new(order.clone()) as ArrayRef),
                Some(counting) => {
                    let counting = take(&BooleanArray::new(counting.into_inner(), None), order, None)?;
                    (Some(Subset::new(counting.as_boolean().values().iter())), filter(order, counting.as_boolean())?)
                }
            };
        let values = values.map_or_else(|| Ok(Arc::new(NullArray::new(0)) as _), |values| take(values, &rows, None))?;
        Ok(Self { values, subset, ranks: OnceCell::new(), classes: OnceCell::new(), negative_zero: OnceCell::new() })
    }

    fn as_type<T: ArrowPrimitiveType>(&self, data_type: &DataType) -> Result<ScalarBuffer<T::Native>> {
        Ok(cast(&self.values, data_type)?.as_primitive::<T>().values().clone())
    }

    /// The digits after the point, for a type whose sums are exact.
    fn scale(&self) -> Option<i8> {
        match self.values.data_type() {
            DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => {
                Some(*scale)
            }
            other => other.is_integer().then_some(0),
        }
    }

    /// Folds over integers or decimals, as whole numbers of their last digit.
    fn slide_exact<S: tarn_windows::State>(&self, spans: &[Span], lift: impl Fn(i128) -> S) -> Result<Vec<S>> {
        Ok(match self.values.data_type() {
            own if own.is_signed_integer() => {
                slide(spans, &self.as_type::<Int64Type>(&DataType::Int64)?, |_, &x| lift(x.into()))
            }
            _ => slide(
                spans,
                &self.as_type::<Decimal128Type>(&DataType::Decimal128(38, self.scale().unwrap_or(0)))?,
                |_, &x| lift(x),
            ),
        })
    }

    /// Integers that order and compare as the values do.
    fn ranks(&self) -> Result<&ScalarBuffer<i64>> {
        cached(&self.ranks, || match self.values.data_type() {
            own if own.is_floating() => {
                Ok(self.as_type::<Float64Type>(&DataType::Float64)?.iter().map(|&x| float_rank(x + 0.0)).collect())
            }
            own if own.is_signed_integer() || super::is_time(own) => self.as_type::<Int64Type>(&DataType::Int64),
            own => {
                let rows = RowConverter::new(vec![SortField::new(own.clone())])?
                    .convert_columns(&[Arc::clone(&self.values)])?;
                // Only the distinct values are sorted: text columns usually have few.
                let mut numbers = foldhash::HashMap::default();
                let numbered: Vec<usize> = rows
                    .iter()
                    .map(|row| {
                        let next = numbers.len();
                        *numbers.entry(row).or_insert(next)
                    })
                    .collect();
                let mut sorted: Vec<_> = numbers.into_iter().collect();
                sorted.sort_unstable();
                let mut ranks = vec![0; sorted.len()];
                sorted.iter().zip(0..).for_each(|(&(_, number), rank)| ranks[number] = rank);
                Ok(numbered.into_iter().map(|number| ranks[number]).collect())
            }
        })
    }

    fn has_negative_zero(&self) -> bool {
        *self.negative_zero.get_or_init(|| {
            let floats = self.values.as_primitive_opt::<Float64Type>().map_or(&[][..], |floats| floats.values());
            floats.iter().fold(false, |found, x| found | (x.to_bits() == (-0.0_f64).to_bits()))
        })
    }

    fn classes(&self) -> Result<&Classes> {
        cached(&self.classes, || Ok(Classes::new(self.ranks()?)))
    }
}

fn cached<T>(cell: &OnceCell<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => compute().map(|value| cell.get_or_init(|| value)),
    }
}

/// One input in one window of every label, with the states that several aggregates share.
struct Windows<'a> {
    input: &'a Input,
    spans: &'a [Span],
    floats: OnceCell<Vec<FloatSum>>,
    exact: OnceCell<Vec<ExactSum>>,
    moments: OnceCell<Vec<Moments>>,
}

impl Windows<'_> {
    fn aggregate(&self, aggregate: Aggregate, data_type: &DataType) -> Result<ArrayRef> {
        let (input, spans) = (self.input, self.spans);
        match aggregate {
            Aggregate::Count => Ok(Arc::new(Int64Array::from_iter_values(spans.iter().map(|span| span.len().into())))),
            Aggregate::Sum if input.scale().is_some() => self.exact_sums(data_type),
            Aggregate::Sum => Ok(Arc::new(Float64Array::new(self.float_sums()?.collect(), self.filled()))),
            Aggregate::Avg => {
                let means = self.float_sums()?.zip(spans).map(|(sum, span)| sum / f64::from(span.len().max(1)));
                Ok(Arc::new(Float64Array::new(means.collect(), self.filled())))
            }
            Aggregate::Min => self.extremes(|rank| !rank),
            Aggregate::Max => self.extremes(|rank| rank),
            Aggregate::VarPop | Aggregate::VarSamp => {
                self.variances(aggregate == Aggregate::VarSamp, |variance| variance)
            }
            Aggregate::StddevPop | Aggregate::StddevSamp => {
                self.variances(aggregate == Aggregate::StddevSamp, f64::sqrt)
            }
            Aggregate::First { .. } => self.pick(spans.iter().map(|span| span.start)),
            Aggregate::Last { .. } => self.pick(spans.iter().map(|span| span.last().unwrap_or(0))),
            Aggregate::FirstN(n) => {
                self.arrays(self.runs(|span| span.start..span.end.min(span.start.saturating_add(n as u32))), data_type)
            }
            Aggregate::LastN(n) => {
                self.arrays(self.runs(|span| span.start.max(span.end.saturating_sub(n as u32))..span.end), data_type)
            }
            Aggregate::FirstDistinct(n) => self.arrays(input.classes()?.first(spans, n), data_type),
            Aggregate::LastDistinct(n) => self.arrays(input.classes()?.last(spans, n), data_type),
            Aggregate::ApproxCountDistinct => Ok(Arc::new(Int64Array::from(input.classes()?.count(spans)))),
            Aggregate::ApproxPercentile(p) => {
                self.pick(quantiles(input.classes()?, spans, p).into_iter().map(Option::unwrap_or_default))
            }
        }
    }

    /// Which windows hold something.
    fn filled(&self) -> Option<NullBuffer> {
        Some(
            datafusion::arrow::buffer::BooleanBuffer::collect_bool(self.spans.len(), |label| {
                !self.spans[label].is_empty()
            })
            .into(),
        )
    }

    /// The value at one position for each window that holds something.
    fn pick(&self, positions: impl Iterator<Item = u32>) -> Result<ArrayRef> {
        let positions = positions.zip(self.spans).map(|(position, span)| if span.is_empty() { 0 } else { position });
        if self.input.values.is_empty() {
            return Ok(datafusion::arrow::array::new_null_array(self.input.values.data_type(), self.spans.len()));
        }
        Ok(take(&self.input.values, &UInt32Array::new(positions.collect(), self.filled()), None)?)
    }

    /// `order` is its own inverse.
    fn extremes(&self, order: impl Fn(i64) -> i64) -> Result<ArrayRef> {
        let tops =
            || Ok::<_, Error>(slide(self.spans, self.input.ranks()?, |_, &rank| TopRank(order(rank))).into_iter());
        match self.input.values.data_type() {
            DataType::Int64 => {
                return Ok(Arc::new(Int64Array::new(tops()?.map(|top| order(top.0)).collect(), self.filled())));
            }
            // A rank does not tell -0.0 from 0.0.
            DataType::Float64 if !self.input.has_negative_zero() => {
                return Ok(Arc::new(Float64Array::new(
                    tops()?.map(|top| ranked_float(order(top.0))).collect(),
                    self.filled(),
                )));
            }
            _ => {}
        }
        self.pick(
            slide(self.spans, self.input.ranks()?, |at, &rank| Greatest::new(at, order(rank)))
                .iter()
                .map(|greatest| greatest.position),
        )
    }

    fn exact(&self) -> Result<&Vec<ExactSum>> {
        cached(&self.exact, || self.input.slide_exact(self.spans, ExactSum::new))
    }

    fn float_sums(&self) -> Result<impl Iterator<Item = f64>> {
        let sums = cached(&self.floats, || match self.input.scale() {
            Some(scale) => {
                Ok(self.exact()?.iter().map(|sum| FloatSum(sum.to_f64() / 10_f64.powi(scale.into()))).collect())
            }
            None => Ok(slide(self.spans, &self.input.as_type::<Float64Type>(&DataType::Float64)?, |_, &x| FloatSum(x))),
        });
        Ok(sums?.iter().map(|sum| sum.0))
    }

    fn exact_sums(&self, data_type: &DataType) -> Result<ArrayRef> {
        let overflow = || Error::new(format!("the sum overflows {}", type_name(data_type)));
        let totals = self.exact()?.iter().map(|sum| sum.total());
        if *data_type == DataType::Int64 {
            let sums: Option<Vec<i64>> = totals.map(|total| i64::try_from(total?).ok()).collect();
            return Ok(Arc::new(Int64Array::new(sums.ok_or_else(overflow)?.into(), self.filled())));
        }
        let sums: Option<Vec<i128>> =
            totals.map(|total| total.filter(|total| total.unsigned_abs() < 10_u128.pow(38))).collect();
        Ok(Arc::new(
            Decimal128Array::new(sums.ok_or_else(overflow)?.into(), self.filled()).with_data_type(data_type.clone()),
        ))
    }

    fn variances(&self, of_sample: bool, finish: impl Fn(f64) -> f64) -> Result<ArrayRef> {
        let moments = cached(&self.moments, || match self.input.scale() {
            Some(_) => self.input.slide_exact(self.spans, Moments::of_integer),
            None => Ok(slide(self.spans, &self.input.as_type::<Float64Type>(&DataType::Float64)?, |_, &x| {
                Moments::of_float(x)
            })),
        })?;
        let unit = 100_f64.powi(self.input.scale().unwrap_or(0).into());
        Ok(Arc::new(
            moments
                .iter()
                .map(|moments| moments.variance(of_sample).map(|variance| finish(variance / unit)))
                .collect::<Float64Array>(),
        ))
    }

    fn runs(&self, run: impl Fn(&Span) -> std::ops::Range<u32>) -> Picks {
        Picks {
            positions: self.spans.iter().flat_map(&run).collect(),
            lengths: self.spans.iter().map(|span| run(span).len()).collect(),
        }
    }

    fn arrays(&self, picks: Picks, data_type: &DataType) -> Result<ArrayRef> {
        let (DataType::List(item), Ok(_)) = (data_type, i32::try_from(picks.positions.len())) else {
            return Err(Error::new("the arrays of one entity's labels are past the limit of 2^31 values"));
        };
        let values = take(&self.input.values, &UInt32Array::from(picks.positions), None)?;
        Ok(Arc::new(ListArray::try_new(Arc::clone(item), OffsetBuffer::from_lengths(picks.lengths), values, None)?))
    }
}
