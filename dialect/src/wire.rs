//! The serialized form of the scalar functions that Tarn's planner creates.
//!
//! These functions carry parameters and are in no registry, so a plan that is sent to another
//! process cannot refer to them by name.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::{Operator, ScalarUDF, Signature, TypeSignature, Volatility};
use serde::{Deserialize, Serialize};
use tarn_common::convert::Exactly;
use tarn_common::wire::SerializedColumns;

use crate::execution::Attempt;
use crate::helper::Helper;
use crate::semantics::{CheckedArithmetic, Divide};
use crate::workarounds::NarrowingCast;

/// One of Tarn's functions for arithmetic or conversion, in a form that can be serialized.
#[derive(Debug, Serialize, Deserialize)]
pub struct SerializedFunction(FunctionSpec);

/// Which function it is, with its parameters.
#[derive(Debug, Serialize, Deserialize)]
enum FunctionSpec {
    Attempt,
    Helper(Helper),
    Divide {
        whole: bool,
    },
    Checked {
        /// An index into [`OPERATORS`].
        operator: usize,
        operands: usize,
        result: SerializedColumns,
    },
    Exactly {
        column: SerializedColumns,
    },
    Narrow {
        to: SerializedColumns,
        or_null: bool,
    },
}

const OPERATORS: [Operator; 4] = [
    Operator::Plus,
    Operator::Minus,
    Operator::Multiply,
    Operator::Divide,
];

/// Wraps a data type as a single column, which can be serialized.
fn typed(data_type: &DataType) -> SerializedColumns {
    SerializedColumns::of_fields(vec![Field::new("", data_type.clone(), true)])
}

impl SerializedFunction {
    /// Describes `function`, or returns `None` if it is not one of these.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let function = function.inner();
        if function.downcast_ref() == Some(&Attempt::marker()) {
            return Some(Self(FunctionSpec::Attempt));
        }
        if let Some(&helper) = function.downcast_ref::<Helper>() {
            return Some(Self(FunctionSpec::Helper(helper)));
        }
        if let Some(divide) = function.downcast_ref::<Divide>() {
            return Some(Self(FunctionSpec::Divide {
                whole: divide.whole,
            }));
        }
        if let Some(exactly) = function.downcast_ref::<Exactly>() {
            return Some(Self(FunctionSpec::Exactly {
                column: SerializedColumns::of_fields(vec![exactly.column.clone()]),
            }));
        }
        if let Some(narrow) = function.downcast_ref::<NarrowingCast>() {
            return Some(Self(FunctionSpec::Narrow {
                to: typed(&narrow.to),
                or_null: narrow.or_null,
            }));
        }
        let checked = function.downcast_ref::<CheckedArithmetic>()?;
        let TypeSignature::Any(operands) = checked.signature.type_signature else {
            return None;
        };
        let operator = OPERATORS
            .iter()
            .position(|&operator| operator == checked.operator)?;
        Some(Self(FunctionSpec::Checked {
            operator,
            operands,
            result: typed(&checked.result),
        }))
    }

    /// Creates the function that this describes.
    pub fn rebuild(self) -> ScalarUDF {
        let of_any = |operands| Signature::any(operands, Volatility::Immutable);
        match self.0 {
            FunctionSpec::Helper(helper) => helper.into(),
            FunctionSpec::Attempt => Attempt::marker().into(),
            FunctionSpec::Divide { whole } => Divide::new(whole).into(),
            FunctionSpec::Checked {
                operator,
                operands,
                result,
            } => {
                let result = result.fields()[0].data_type().clone();
                CheckedArithmetic {
                    operator: OPERATORS[operator],
                    result,
                    signature: of_any(operands),
                }
                .into()
            }
            FunctionSpec::Narrow { to, or_null } => {
                NarrowingCast::function(to.fields()[0].data_type().clone(), or_null)
            }
            FunctionSpec::Exactly { column } => {
                Exactly::function(Field::clone(&column.fields()[0]))
            }
        }
    }
}
