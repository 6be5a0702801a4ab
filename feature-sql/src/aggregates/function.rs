//! What an aggregate tells of itself: its name, its syntax and its types.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};
use tarn_common::{Error, ErrorKind, Result, type_name};

use super::evaluator::Evaluator;

/// An aggregate function. See `functions/avg.rs` for a short example.
pub trait AggregateFunction: Sync {
    /// Its name in SQL. Stored definitions hold it too, so it can never change.
    fn name(&self) -> &'static str;

    /// The type of its values, or an error if it cannot take an `input` of that type.
    fn result_type(&self, input: &DataType) -> Result<DataType>;

    /// What computes one call: usually `Box::new` of a [`Fold`](super::fold::Fold).
    fn evaluator(&self, call: &AggregateCall) -> Result<Box<dyn Evaluator>>;

    /// The value of a window that holds no event.
    fn empty_window_value(&self, result: &DataType) -> Result<ScalarValue> {
        Ok(ScalarValue::try_from(result)?)
    }

    /// What a call gives beside its input. Only the variant matters; the parser sets the value.
    fn parameter(&self) -> Option<AggregateParameter> {
        None
    }

    /// Whether its input may be `*`.
    fn takes_star(&self) -> bool {
        false
    }

    /// Whether its value depends on the order of events, so that those of one time need an order
    /// too.
    fn depends_on_order(&self) -> bool {
        false
    }

    /// Whether floats can cancel in it. Its rounding error is then in proportion to its inputs and
    /// not to its value, which `CHECK MATERIALIZATION` allows for.
    fn can_cancel(&self) -> bool {
        false
    }
}

/// What a call gives beside its input. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum AggregateParameter {
    /// `IGNORE NULLS` or `RESPECT NULLS`. Every aggregate without this parameter ignores NULLs.
    Nulls { ignore_nulls: bool },
    /// How many values to keep.
    Count(usize),
    /// A number from 0 to 1.
    Fraction(f64),
}

/// One use of an aggregate function, with its types.
pub struct AggregateCall<'a> {
    pub parameter: Option<AggregateParameter>,
    /// `Null` for `*`.
    pub input: &'a DataType,
    pub result: &'a FieldRef,
}

impl AggregateCall<'_> {
    /// The value of a [`AggregateParameter::Count`].
    pub fn count(&self) -> Result<usize> {
        let Some(AggregateParameter::Count(count)) = self.parameter else {
            return Err(undeclared("count"));
        };
        Ok(count)
    }

    /// The value of a [`AggregateParameter::Fraction`].
    pub fn fraction(&self) -> Result<f64> {
        let Some(AggregateParameter::Fraction(fraction)) = self.parameter else {
            return Err(undeclared("fraction"));
        };
        Ok(fraction)
    }
}

fn undeclared(parameter: &str) -> Error {
    Error::of_kind(
        ErrorKind::Internal,
        format!("the aggregate reads a {parameter} that it does not declare"),
    )
}

/// The error for an input that `function` cannot take. `expected` is as in "a number".
pub fn wrong_input(function: &dyn AggregateFunction, expected: &str, input: &DataType) -> Error {
    Error::new(format!(
        "{} takes {expected}, not {}",
        function.name(),
        type_name(input)
    ))
}

/// Refuses an input that is not a number.
pub fn require_number(function: &dyn AggregateFunction, input: &DataType) -> Result<()> {
    match input {
        DataType::Decimal256(..) => Err(wrong_input(
            function,
            "decimals of at most 38 digits",
            input,
        )),
        _ if input.is_numeric() => Ok(()),
        _ => Err(wrong_input(function, "a number", input)),
    }
}

/// Refuses an array, a map or a struct.
pub fn require_scalar(function: &dyn AggregateFunction, input: &DataType) -> Result<()> {
    if input.is_nested() {
        Err(wrong_input(function, "a scalar", input))
    } else {
        Ok(())
    }
}
