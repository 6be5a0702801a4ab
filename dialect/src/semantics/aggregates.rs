//! DataFusion's sums, means and variances, without their two faults: an exact sum wraps around, and
//! a sliding frame subtracts the floats that leave it, which leaves their rounding behind.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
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

/// What takes the place of one of DataFusion's aggregates.
pub fn corrected(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    let is_stock = function.inner().downcast_ref::<Corrected>().is_none();
    (is_stock && sliding_accumulator(function.name()).is_some())
        .then(|| Arc::new(Corrected(Arc::clone(function)).into()))
}

/// Gives a type to a NULL that one of these aggregates takes. Their signatures let it through, and
/// their accumulators fail on it.
pub fn of_typed_nulls(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (function, values) = match &mut expr {
        Expr::AggregateFunction(call) => (&call.func, &mut call.params.args),
        Expr::WindowFunction(call)
            if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun =>
        {
            (&Arc::clone(function), &mut call.params.args)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    let is_own = function.inner().downcast_ref::<Corrected>().is_some();
    let Some(value) = values
        .first_mut()
        .filter(|value| is_own && matches!(value.get_type(schema), Ok(DataType::Null)))
    else {
        return Ok(Transformed::no(expr));
    };
    *value = cast(
        value.clone(),
        function.inner().return_type(&[DataType::Null])?,
    );
    Ok(Transformed::yes(expr))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Corrected(Arc<AggregateUDF>);

impl Corrected {
    /// A field in which no sum that has `result` as its type can overflow.
    fn wide(&self, result: &Field) -> Option<FieldRef> {
        let wide = match *result.data_type() {
            _ if self.name() != "sum" => return None,
            DataType::Int64 | DataType::UInt64 => DataType::Decimal128(38, 0),
            DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => {
                DataType::Decimal128(38, scale)
            }
            // With fewer digits, the result has ten more than its input.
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
        widen: fn(Widened<A>) -> A,
    ) -> Result<A> {
        let Some(field) = self.wide(&call.return_field) else {
            return create(call);
        };
        let (wide, result) = (field.data_type().clone(), call.return_type().clone());
        Ok(widen(Widened {
            sum: create(AccumulatorArgs {
                return_field: field,
                ..call
            })?,
            wide,
            result,
        }))
    }
}

impl AggregateUDFImpl for Corrected {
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

/// A sum that is kept in a wide type, and must fit its own only at the end.
#[derive(Debug)]
struct Widened<A> {
    sum: A,
    wide: DataType,
    result: DataType,
}

impl<A> Widened<A> {
    fn widen(&self, values: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
        Ok([strictly(&values[0], &self.wide)?])
    }

    fn narrow(&self, sums: &ArrayRef) -> Result<ArrayRef> {
        strictly(sums, &self.result).map_err(|_| overflow("sum", &self.result).into())
    }
}

fn strictly(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(
        values,
        data_type,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )?)
}

impl Accumulator for Widened<Box<dyn Accumulator>> {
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

impl GroupsAccumulator for Widened<Box<dyn GroupsAccumulator>> {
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
