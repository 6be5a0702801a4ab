//! Wraps DataFusion's sums, means and variances to correct two things: a sum of integers or
//! decimals wraps around on overflow, and a sliding frame keeps the rounding errors of the floats
//! that have left it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator,
    ReversedUDAF, Signature, WindowFunctionDefinition, cast,
};

use super::overflow::overflow;
use crate::workarounds::sliding_accumulator;

/// The replacement for one of DataFusion's aggregates, or `None` if it needs none.
pub fn corrected_aggregate(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    let is_stock = function
        .inner()
        .downcast_ref::<CorrectedAggregate>()
        .is_none();
    if !is_stock || sliding_accumulator(function.name()).is_none() {
        return None;
    }
    Some(Arc::new(CorrectedAggregate(Arc::clone(function)).into()))
}

/// Casts an untyped NULL that is the argument of one of these aggregates. Their signatures let it
/// through, but their accumulators fail on it.
pub fn cast_null_argument(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (function, values) = match &mut expr {
        Expr::AggregateFunction(call) => (&call.func, &mut call.params.args),
        Expr::WindowFunction(call)
            if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun =>
        {
            (&Arc::clone(function), &mut call.params.args)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    let is_corrected = function
        .inner()
        .downcast_ref::<CorrectedAggregate>()
        .is_some();
    let Some(value) = values
        .first_mut()
        .filter(|value| is_corrected && matches!(value.get_type(schema), Ok(DataType::Null)))
    else {
        return Ok(Transformed::no(expr));
    };
    *value = cast(
        value.clone(),
        function.inner().return_type(&[DataType::Null])?,
    );
    Ok(Transformed::yes(expr))
}

/// One of DataFusion's aggregates, with Tarn's accumulators where they are needed.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CorrectedAggregate(Arc<AggregateUDF>);

impl CorrectedAggregate {
    /// The wider field that a sum of type `result` accumulates in, so that it cannot overflow on
    /// the way. `None` if the aggregate needs none.
    fn wide(&self, result: &Field) -> Option<FieldRef> {
        let wide = match *result.data_type() {
            _ if self.name() != "sum" => return None,
            DataType::Int64 | DataType::UInt64 => DataType::Decimal128(38, 0),
            DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => {
                DataType::Decimal128(38, scale)
            }
            // Below 38 digits the result already has ten more than its input, which is enough.
            DataType::Decimal128(38, scale) => DataType::Decimal256(76, scale),
            _ => return None,
        };
        Some(Arc::new(result.clone().with_data_type(wide)))
    }

    /// The accumulator that `create` makes, wrapped by `widen` if it has to work in a wider type.
    fn widened<A>(
        &self,
        call: AccumulatorArgs,
        create: impl Fn(AccumulatorArgs) -> Result<A>,
        widen: fn(WidenedSum<A>) -> A,
    ) -> Result<A> {
        let Some(field) = self.wide(&call.return_field) else {
            return create(call);
        };
        let wide = field.data_type().clone();
        let result = call.return_type().clone();
        Ok(widen(WidenedSum {
            sum: create(AccumulatorArgs {
                return_field: field,
                ..call
            })?,
            wide,
            result,
        }))
    }
}

impl AggregateUDFImpl for CorrectedAggregate {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types {
            [DataType::Null] if self.name() == "sum" => Ok(DataType::Int64),
            _ => self.0.return_type(types),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let return_field = self.wide(&call.return_field).unwrap_or(call.return_field);
        self.0.state_fields(StateFieldsArgs {
            return_field,
            ..call
        })
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.widened(call, |call| self.0.accumulator(call), |sum| Box::new(sum))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.widened(
            call,
            |call| self.0.create_groups_accumulator(call),
            |sum| Box::new(sum),
        )
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match sliding_accumulator(self.name()) {
            _ if call.is_distinct => self.0.create_sliding_accumulator(call),
            Some(floats) if *call.return_type() == DataType::Float64 => Ok(floats),
            _ => self.widened(
                call,
                |call| self.0.create_sliding_accumulator(call),
                |sum| Box::new(sum),
            ),
        }
    }
}

/// A sum that accumulates in the type `wide`, and must fit the type `result` only at the end.
#[derive(Debug)]
struct WidenedSum<A> {
    sum: A,
    wide: DataType,
    result: DataType,
}

impl<A> WidenedSum<A> {
    fn widen(&self, values: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
        // Every integer fits, and Arrow's cast would check each one.
        if let Some(integers) = values[0].as_primitive_opt::<Int64Type>() {
            let wide = Vec::from_iter(integers.values().iter().map(|&x| i128::from(x)));
            let wide = Decimal128Array::new(wide.into(), integers.nulls().cloned());
            return Ok([Arc::new(wide.with_data_type(self.wide.clone()))]);
        }
        Ok([cast_strictly(&values[0], &self.wide)?])
    }

    fn narrow(&self, sums: &ArrayRef) -> Result<ArrayRef> {
        cast_strictly(sums, &self.result).map_err(|_| overflow("sum", &self.result).into())
    }
}

/// Casts `values`, and fails on one that does not fit.
fn cast_strictly(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(
        values,
        data_type,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )?)
}

impl Accumulator for WidenedSum<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum.update_batch(&self.widen(values)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.sum.supports_retract_batch()
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum.retract_batch(&self.widen(values)?)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let sum = self.sum.evaluate()?.to_array()?;
        ScalarValue::try_from_array(&self.narrow(&sum)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.sum.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.sum.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.sum.size()
    }
}

impl GroupsAccumulator for WidenedSum<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.sum
            .update_batch(&self.widen(values)?, groups, filter, total)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let sums = self.sum.evaluate(groups)?;
        self.narrow(&sums)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        self.sum.state(groups)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.sum.merge_batch(states, groups, total)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.sum.convert_to_state(&self.widen(values)?, filter)
    }

    fn size(&self) -> usize {
        self.sum.size()
    }
}
