//! The scalar functions that Tarn's planner makes, which no registry has under a name.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::{Operator, ScalarUDF, Signature, TypeSignature, Volatility};
use serde::{Deserialize, Serialize};
use tarn_common::convert::Exactly;
use tarn_common::wire::Columns;

use crate::semantics::{Checked, Divide};
use crate::workarounds::Narrow;

/// One of Tarn's rules for arithmetic or conversion.
#[derive(Debug, Serialize, Deserialize)]
pub struct SentFunction(Rule);

#[derive(Debug, Serialize, Deserialize)]
enum Rule {
    Divide {
        whole: bool,
    },
    Checked {
        operator: usize,
        operands: usize,
        result: Columns,
    },
    Exactly {
        column: Columns,
    },
    Narrow {
        to: Columns,
        or_null: bool,
    },
}

const OPERATORS: [Operator; 3] = [Operator::Plus, Operator::Minus, Operator::Multiply];

fn typed(data_type: &DataType) -> Columns {
    Columns::of_fields(vec![Field::new("", data_type.clone(), true)])
}

impl SentFunction {
    /// `None` for any other function.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let function = function.inner();
        if let Some(divide) = function.downcast_ref::<Divide>() {
            return Some(Self(Rule::Divide {
                whole: divide.whole,
            }));
        }
        if let Some(exactly) = function.downcast_ref::<Exactly>() {
            return Some(Self(Rule::Exactly {
                column: Columns::of_fields(vec![exactly.column.clone()]),
            }));
        }
        if let Some(narrow) = function.downcast_ref::<Narrow>() {
            return Some(Self(Rule::Narrow {
                to: typed(&narrow.to),
                or_null: narrow.or_null,
            }));
        }
        let checked = function.downcast_ref::<Checked>()?;
        let TypeSignature::Any(operands) = checked.signature.type_signature else {
            return None;
        };
        let operator = OPERATORS
            .iter()
            .position(|&operator| operator == checked.operator)?;
        Some(Self(Rule::Checked {
            operator,
            operands,
            result: typed(&checked.result),
        }))
    }

    /// The function again.
    pub fn rebuild(self) -> ScalarUDF {
        let of_any = |operands| Signature::any(operands, Volatility::Immutable);
        match self.0 {
            Rule::Divide { whole } => Divide::new(whole).into(),
            Rule::Checked {
                operator,
                operands,
                result,
            } => {
                let result = result.fields()[0].data_type().clone();
                Checked {
                    operator: OPERATORS[operator],
                    result,
                    signature: of_any(operands),
                }
                .into()
            }
            Rule::Narrow { to, or_null } => {
                Narrow::function(to.fields()[0].data_type().clone(), or_null)
            }
            Rule::Exactly { column } => Exactly::function(Field::clone(&column.fields()[0])),
        }
    }
}
