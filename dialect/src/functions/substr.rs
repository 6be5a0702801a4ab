//! `substr`, in which a negative start counts from the end and a negative length counts backwards.
//!
//! ```text
//! SELECT substr('abcdef', -2)
//! DataFusion: abcdef
//! Tarn: ef
//! ```

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::{cast, min};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::functions::unicode::substr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF};

use crate::wrapped::wrapped;

/// The function that replaces DataFusion's `substr`.
pub fn function() -> ScalarUDF {
    wrapped(substr(), invoke)
}

/// Plans `substr` and `substring`, which have a syntax of their own, as calls of [`function`].
#[derive(Debug)]
pub struct SubstringSyntax;

impl ExprPlanner for SubstringSyntax {
    fn plan_substring(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(PlannerResult::Planned(function().call(arguments)))
    }
}

/// Turns negative arguments into the start and length that DataFusion's function takes.
fn invoke(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let mut has_negative = false;
    for numbers in &call.args[1..] {
        let numbers = ColumnarValue::values_to_arrays(std::slice::from_ref(numbers))?;
        has_negative |= numbers[0].as_primitive_opt::<Int64Type>().and_then(min) < Some(0);
    }
    if !has_negative || call.args.iter().any(|values| values.data_type().is_null()) {
        return stock.invoke_with_args(call);
    }

    let arguments = ColumnarValue::values_to_arrays(&call.args)?;
    let texts = cast(&arguments[0], &DataType::Utf8View)?;
    let starts = arguments[1].as_primitive::<Int64Type>();
    let starts = texts
        .as_string_view()
        .iter()
        .zip(starts)
        .map(|(text, start)| match start? {
            start @ 0.. => Some(start),
            start => Some(start + text?.chars().count() as i64 + 1),
        });
    let mut starts: Int64Array = starts.collect();

    let mut rest: Vec<ArrayRef> = Vec::new();
    if let Some(lengths) = arguments.get(2) {
        let lengths = lengths.as_primitive::<Int64Type>();
        let pairs = starts.iter().zip(lengths);
        let moved = pairs.map(|(start, length)| Some(start?.saturating_add(length?.min(0))));
        starts = moved.collect();
        rest.push(Arc::new(lengths.unary::<_, Int64Type>(i64::saturating_abs)));
    }
    let arguments = [Arc::clone(&arguments[0]), Arc::new(starts)]
        .into_iter()
        .chain(rest);
    call.args = arguments.map(ColumnarValue::Array).collect();
    stock.invoke_with_args(call)
}
