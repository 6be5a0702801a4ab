//! The scalar functions that Tarn's planner makes, which no registry has under a name.

use datafusion::arrow::datatypes::Field;
use datafusion::logical_expr::{Operator, ScalarUDF, Signature, TypeSignature, Volatility};
use serde::{Deserialize, Serialize};

use super::Columns;
use crate::convert::Exactly;
use crate::semantics::{Checked, Divide};

/// One of Tarn's rules for arithmetic or conversion.
#[derive(Debug, Serialize, Deserialize)]
pub struct SentFunction(Rule);

#[derive(Debug, Serialize, Deserialize)]
enum Rule {
    Divide { whole: bool },
    Checked { operator: usize, operands: usize, result: Columns },
    Exactly { column: Columns },
}

const OPERATORS: [Operator; 3] = [Operator::Plus, Operator::Minus, Operator::Multiply];

impl SentFunction {
    /// `None` for any other function.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let function = function.inner();
        if let Some(divide) = function.downcast_ref::<Divide>() {
            return Some(Self(Rule::Divide { whole: divide.whole }));
        }
        if let Some(exactly) = function.downcast_ref::<Exactly>() {
            return Some(Self(Rule::Exactly { column: Columns::of_fields(vec![exactly.column.clone()]) }));
        }
        let checked = function.downcast_ref::<Checked>()?;
        let TypeSignature::Any(operands) = checked.signature.type_signature else { return None };
        let result = Columns::of_fields(vec![Field::new("", checked.result.clone(), true)]);
        let operator = OPERATORS.iter().position(|&operator| operator == checked.operator)?;
        Some(Self(Rule::Checked { operator, operands, result }))
    }

    /// The function again.
    pub fn rebuild(self) -> ScalarUDF {
        let of_any = |operands| Signature::any(operands, Volatility::Immutable);
        match self.0 {
            Rule::Divide { whole } => Divide::new(whole).into(),
            Rule::Checked { operator, operands, result } => {
                let result = result.fields()[0].data_type().clone();
                Checked { operator: OPERATORS[operator], result, signature: of_any(operands) }.into()
            }
            Rule::Exactly { column } => {
                Exactly { column: Field::clone(&column.fields()[0]), signature: of_any(1) }.into()
            }
        }
    }
}
