//! A limit on the functions whose arguments decide the size of their result.
//!
//! The memory limit does not see what a function allocates, so `repeat('x', 1e12)` would end the
//! process and not only its query.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNanoType};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use tarn_common::{Error, ErrorKind};

use crate::wrapped::wrapped;

/// The most that one call may return for one batch of rows.
const MAX_BYTES: usize = 512 << 20;

/// Wraps `function` in a check of its result's size, or returns `None` if it needs none.
pub fn with_size_limit(function: &Arc<ScalarUDF>) -> Option<Arc<ScalarUDF>> {
    [
        "repeat",
        "lpad",
        "rpad",
        "array_repeat",
        "array_resize",
        "range",
        "generate_series",
        "replace",
        "regexp_replace",
    ]
    .contains(&function.name())
    .then(|| Arc::new(wrapped(Arc::clone(function), invoke_within_limit)))
}

/// The values as floats, with dates, timestamps and intervals in nanoseconds. A month counts as 28
/// days, so that the number of steps in a range is never underestimated.
fn numbers(values: &ArrayRef) -> Result<Vec<f64>> {
    Ok(match values.data_type() {
        DataType::Interval(_) => {
            let intervals = values.as_primitive::<IntervalMonthDayNanoType>();
            let days = |months: i32, days: i32| f64::from(months) * 28.0 + f64::from(days);
            let nanos = intervals
                .values()
                .iter()
                .map(|step| days(step.months, step.days) * 864e11 + step.nanoseconds as f64);
            nanos.collect()
        }
        DataType::Date32 => numbers(&cast(values, &DataType::Int32)?)?
            .iter()
            .map(|days| days * 864e11)
            .collect(),
        DataType::Timestamp(unit, _) => {
            let nanos = 1000_f64.powi(3 - *unit as i32);
            numbers(&cast(values, &DataType::Int64)?)?
                .iter()
                .map(|time| time * nanos)
                .collect()
        }
        _ => cast(values, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .iter()
            .map(|x| x.unwrap_or(0.0))
            .collect(),
    })
}

fn lengths(texts: &ArrayRef) -> Result<Vec<f64>> {
    numbers(&datafusion::arrow::compute::kernels::length::length(texts)?)
}

/// An estimate of the bytes that the function returns for these arguments.
fn result_bytes(function: &str, arguments: &[ArrayRef]) -> Result<f64> {
    let products =
        |a: Vec<f64>, b: Vec<f64>| a.iter().zip(b).map(|(a, b)| (a * b).max(0.0)).sum::<f64>();
    let total =
        |values: &ArrayRef| Ok::<f64, Error>(numbers(values)?.iter().map(|x| x.max(0.0)).sum());
    let width = |values: &ArrayRef| {
        Ok::<_, Error>(values.to_data().get_slice_memory_size()? / values.len().max(1))
    };
    Ok(match (function, arguments) {
        ("repeat", [text, count]) => products(lengths(text)?, numbers(count)?),
        ("replace" | "regexp_replace", [text, _, to, ..]) => {
            // Assume that every byte is replaced. That is far too much for short replacements,
            // so those get leeway.
            let to = lengths(to)?
                .into_iter()
                .map(|to| if to > 1000.0 { to } else { to / 32.0 });
            products(lengths(text)?, to.collect())
        }
        ("lpad" | "rpad", [_, length, ..]) => total(length)?,
        ("array_repeat", [item, count]) | ("array_resize", [_, count, item]) => {
            total(count)? * width(item)?.max(8) as f64
        }
        ("array_resize", [_, count]) | (_, [count]) => total(count)? * 8.0,
        // A series has `(stop - start) / step` items of 8 bytes.
        (_, [start, stop, step @ ..]) => {
            let spans = numbers(stop)?
                .into_iter()
                .zip(numbers(start)?)
                .map(|(stop, start)| stop - start)
                .collect();
            let steps = step.first().map_or(Ok(vec![1.0; stop.len()]), numbers)?;
            products(
                spans,
                steps
                    .iter()
                    .map(|&step| if step == 0.0 { 0.0 } else { 8.0 / step })
                    .collect(),
            )
        }
        _ => 0.0,
    })
}

/// Estimates the size of the result first, and fails if that is above the limit.
fn invoke_within_limit(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    // Arguments that cannot be measured, such as an untyped NULL, are left to the function.
    let bytes = result_bytes(stock.name(), &ColumnarValue::values_to_arrays(&call.args)?);
    if bytes.is_ok_and(|bytes| bytes > MAX_BYTES as f64) {
        let message = format!(
            "{}() would return more than the limit of {} MiB at once",
            stock.name(),
            MAX_BYTES >> 20
        );
        return Err(Error::of_kind(ErrorKind::Resources, message).into());
    }
    stock.invoke_with_args(call)
}
