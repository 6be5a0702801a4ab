//! Aggregates that give a wrong value, most of them only with `GROUP BY`.
//!
//! `min` and `max` pass over NaN, and start from the greatest finite number:
//!
//! ```text
//! SELECT min(CAST(x AS DOUBLE)) FROM (VALUES (1, 'inf')) AS t(k, x) GROUP BY k
//! DataFusion: 1.7976931348623157e308
//! Tarn: inf
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24432>
//!
//! `corr` sums squares, which cancel:
//!
//! ```text
//! SELECT round(corr(1e9 + x, y), 2) FROM (VALUES (1, 1, 2), (1, 2, 4), (1, 3, 7)) AS t(k, x, y)
//! GROUP BY k
//! DataFusion: NULL
//! Tarn: 0.99
//! ```
//!
//! `regr_r2` finds no fit in a level line:
//!
//! ```text
//! SELECT regr_r2(5, x) FROM (VALUES (1), (2)) AS t(x)
//! DataFusion: NULL
//! Tarn: 1.0
//! ```
//!
//! `string_agg` needs its input sorted, which cannot be done for two orders at once:
//!
//! ```text
//! SELECT string_agg(x, '' ORDER BY x), string_agg(x, '' ORDER BY y)
//! FROM (VALUES ('a', 2), ('b', 1)) AS t(x, y)
//! DataFusion: error: Conflicting ordering requirements
//! Tarn: ab, ba
//! ```
//!
//! A sum of intervals wraps around, `DISTINCT` tells 24 hours from a day, and `bit_xor(DISTINCT x)`
//! fails. The faults of percentiles are in their own file.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray};
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Float32Type, Float64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, GroupsAccumulator, Signature,
    WindowFunctionDefinition,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;
use tarn_common::Error;

use super::percentiles::Percentile;
use crate::interval_lengths::{FirstIntervals, holds_intervals};

/// The most centroids of an approximate percentile. DataFusion allocates them all at once.
const MAX_CENTROIDS: i64 = 100_000;

/// Repairs the aggregate that `expr` calls, if it needs that for these arguments.
pub fn repair_aggregate(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_ordered =
        matches!(&expr, Expr::AggregateFunction(call) if !call.params.order_by.is_empty());
    let (function, arguments, is_distinct, is_window) = match &mut expr {
        Expr::AggregateFunction(call) => (
            &mut call.func,
            &call.params.args,
            call.params.distinct,
            false,
        ),
        Expr::WindowFunction(call) => match &mut **call {
            datafusion::logical_expr::expr::WindowFunction {
                fun: WindowFunctionDefinition::AggregateUDF(function),
                params,
            } => (function, &params.args, params.distinct, true),
            _ => return Ok(Transformed::no(expr)),
        },
        _ => return Ok(Transformed::no(expr)),
    };
    check_call(function.name(), arguments, is_distinct)?;

    let input = arguments
        .first()
        .and_then(|first| first.get_type(schema).ok());
    let is_faulty = match (function.name(), input) {
        _ if function.inner().downcast_ref::<Repaired>().is_some() => false,
        ("min" | "max", Some(DataType::Float32 | DataType::Float64)) => !is_window,
        (_, Some(input)) if is_distinct && holds_intervals(&input) => true,
        ("corr" | "regr_r2", _) => true,
        ("array_agg" | "string_agg", _) => is_ordered,
        ("bit_xor", _) => is_distinct && !is_window,
        ("percentile_cont" | "median", Some(input)) => input.is_floating(),
        ("sum", Some(DataType::Interval(IntervalUnit::MonthDayNano))) => !is_distinct,
        _ => false,
    };
    if is_faulty {
        *function = Arc::new(Repaired(Arc::clone(function)).into());
    }
    Ok(Transformed::new_transformed(expr, is_faulty))
}

/// Whether the aggregate called `name` relates two columns.
pub fn takes_pairs(name: &str) -> bool {
    name == "corr" || name.starts_with("covar") || name.starts_with("regr_")
}

/// Refuses what DataFusion would ignore, or panic on.
fn check_call(name: &str, arguments: &[Expr], is_distinct: bool) -> Result<(), Error> {
    if is_distinct && (takes_pairs(name) || name == "nth_value") {
        return Err(Error::new(format!("{name} does not take DISTINCT")));
    }
    if is_distinct && name != "count" && arguments.iter().skip(1).any(Expr::any_column_refs) {
        return Err(Error::new(format!(
            "the second argument of {name} must be a constant"
        )));
    }
    let is_too_many = |argument: &Expr| match argument {
        Expr::Literal(ScalarValue::Int64(count), _) => *count > Some(MAX_CENTROIDS),
        _ => false,
    };
    if name.starts_with("approx_percentile_cont") && arguments.iter().skip(2).any(is_too_many) {
        let message = format!("{name} takes no more centroids than the limit of {MAX_CENTROIDS}");
        return Err(Error::new(message));
    }
    Ok(())
}

/// One of DataFusion's aggregates, with other accumulators.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Repaired(Arc<AggregateUDF>);

impl Repaired {
    fn is_percentile(&self) -> bool {
        matches!(self.name(), "percentile_cont" | "median")
    }
}

impl AggregateUDFImpl for Repaired {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    /// Each of these sorts its own values if it needs to, and so asks for no order of its input.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.0.order_sensitivity() {
            AggregateOrderSensitivity::Insensitive => AggregateOrderSensitivity::Insensitive,
            _ => AggregateOrderSensitivity::Beneficial,
        }
    }

    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if !self.is_percentile() {
            return self.0.state_fields(call);
        }
        let name = format_state_name(call.name, "values");
        let values = DataType::new_list(DataType::Float64, true);
        Ok(vec![Arc::new(Field::new(name, values, true))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        // The stock aggregate checks the arguments.
        let stock = self.0.accumulator(call.clone())?;
        Ok(match self.name() {
            _ if call.is_distinct && holds_intervals(call.expr_fields[0].data_type()) => {
                Box::new(DistinctLengths {
                    stock,
                    firsts: FirstIntervals::default(),
                })
            }
            "corr" => Box::new(SpecialCase {
                stock,
                value: correlation_of_nan,
            }),
            "regr_r2" => Box::new(SpecialCase {
                stock,
                value: fit_of_level_line,
            }),
            "sum" => Box::new(IntervalSum(None)),
            _ if self.is_percentile() => Percentile::of(&call)?.accumulator(),
            _ => stock,
        })
    }

    /// Without its own, an aggregate gets an [`Accumulator`] for each group.
    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        matches!(self.name(), "min" | "max") || self.is_percentile()
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        if self.is_percentile() {
            self.0.accumulator(call.clone())?;
            return Ok(Percentile::of(&call)?.groups_accumulator());
        }
        let is_max = self.name() == "max";
        Ok(match call.return_type() {
            DataType::Float32 => extremes::<Float32Type>(is_max),
            _ => extremes::<Float64Type>(is_max),
        })
    }
}

/// The least or the greatest value of each group, with NaN above all others.
fn extremes<T: ArrowPrimitiveType + Send>(is_max: bool) -> Box<dyn GroupsAccumulator> {
    let keep = move |best: &mut T::Native, value: T::Native| {
        if value.is_gt(*best) == is_max {
            *best = value;
        }
    };
    let start = if is_max {
        T::Native::MIN_TOTAL_ORDER
    } else {
        T::Native::MAX_TOTAL_ORDER
    };
    Box::new(
        PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep).with_starting_value(start),
    )
}

/// The stock accumulator gives NULL if only one of the two columns has a NaN or an infinity.
fn correlation_of_nan(state: &[ScalarValue]) -> Option<f64> {
    let is_nan = |part: &ScalarValue| matches!(part, ScalarValue::Float64(Some(x)) if x.is_nan());
    state.iter().any(is_nan).then_some(f64::NAN)
}

/// The state has the count, two means, and then the sums of squared deviations of x and of y.
fn fit_of_level_line(state: &[ScalarValue]) -> Option<f64> {
    match state[3..5] {
        [
            ScalarValue::Float64(Some(of_x)),
            ScalarValue::Float64(Some(0.0)),
        ] if of_x > 0.0 => Some(1.0),
        _ => None,
    }
}

/// The stock accumulator, except for the states for which there is a `value`.
#[derive(Debug)]
struct SpecialCase {
    stock: Box<dyn Accumulator>,
    value: fn(&[ScalarValue]) -> Option<f64>,
}

impl Accumulator for SpecialCase {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.stock.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        match (self.value)(&self.stock.state()?) {
            Some(value) => Ok(value.into()),
            None => self.stock.evaluate(),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.stock.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.stock.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.stock.size()
    }
}

/// A `DISTINCT` aggregate that sees one interval of each length.
#[derive(Debug)]
struct DistinctLengths {
    stock: Box<dyn Accumulator>,
    firsts: FirstIntervals,
}

impl DistinctLengths {
    fn unify(&mut self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        columns
            .iter()
            .map(|values| self.firsts.unify(values))
            .collect()
    }
}

impl Accumulator for DistinctLengths {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = self.unify(values)?;
        self.stock.update_batch(&values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.stock.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.stock.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let states = self.unify(states)?;
        self.stock.merge_batch(&states)
    }

    fn size(&self) -> usize {
        self.stock.size() + self.firsts.size()
    }
}

#[derive(Debug)]
struct IntervalSum(Option<IntervalMonthDayNano>);

impl Accumulator for IntervalSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let overflow = || Error::new("overflow: the result of sum does not fit in INTERVAL");
        for value in values[0]
            .as_primitive::<IntervalMonthDayNanoType>()
            .iter()
            .flatten()
        {
            let sum = self.0.unwrap_or_default().checked_add(value);
            self.0 = Some(sum.ok_or_else(overflow)?);
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::IntervalMonthDayNano(self.0))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
