//! Functions of text that give a wrong value, or panic.
//!
//! ```text
//! SELECT split_part('a:::b', '::', -1)
//! DataFusion: b
//! Tarn: :b
//! ```
//!
//! Each fault is explained at its repair.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array};
use datafusion::arrow::compute::{cast, min};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use tarn_common::Error;

use super::simplified_patterns::NEUTRAL_FLAG;
use crate::texts::map_text;

/// The stock functions panic on a negative length, unless it and the fill are constants.
pub(super) fn pad(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if let ColumnarValue::Scalar(ScalarValue::Int64(Some(length))) = &mut call.args[1] {
        *length = 0.max(*length);
    }
    if let ColumnarValue::Array(lengths) = &mut call.args[1]
        && let Some(numbers) = lengths.as_primitive_opt::<Int64Type>()
    {
        let at_least_zero = numbers
            .iter()
            .map(|length| length.map(|length| length.max(0)));
        *lengths = Arc::new(Int64Array::from_iter(at_least_zero));
    }
    stock.invoke_with_args(call)
}

/// For a negative position the stock function splits from the end, which gives other parts where two
/// matches of the delimiter overlap.
pub(super) fn split_part(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let rows = call.number_rows;
    if let ColumnarValue::Scalar(delimiter) = &call.args[1]
        && delimiter
            .try_as_str()
            .flatten()
            .is_some_and(|text| text.len() == 1)
    {
        return stock.invoke_with_args(call);
    }
    let positions = cast(&call.args[2].to_array(rows)?, &DataType::Int64)?;
    let positions = positions.as_primitive::<Int64Type>();
    if min(positions).is_some_and(|least| least < 0) {
        let texts = cast(&call.args[0].to_array(rows)?, &DataType::Utf8View)?;
        let delimiters = cast(&call.args[1].to_array(rows)?, &DataType::Utf8View)?;
        let arguments = texts
            .as_string_view()
            .iter()
            .zip(delimiters.as_string_view())
            .zip(positions);
        let from_start = arguments.map(|((text, delimiter), position)| {
            let (text, delimiter, position) = (text?, delimiter?, position?);
            if position >= 0 || delimiter.is_empty() {
                return Some(position);
            }
            // Past either end, the part is empty.
            let count = text.split(delimiter).count() as i64;
            Some(if position < -count {
                count + 1
            } else {
                count + 1 + position
            })
        });
        call.args[2] = ColumnarValue::Array(Arc::new(Int64Array::from_iter(from_start)));
    }
    stock.invoke_with_args(call)
}

/// Given a group, the stock function looks only at the first match.
pub(super) fn regexp_instr(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if let [_, _, _, occurrences, _, groups] = &call.args[..] {
        let occurrences = occurrences.to_array(call.number_rows)?;
        let groups = groups.to_array(call.number_rows)?;
        let occurrences = occurrences.as_primitive::<Int64Type>().iter();
        let mut pairs = occurrences.zip(groups.as_primitive::<Int64Type>());
        if pairs.any(|(occurrence, group)| occurrence > Some(1) && group > Some(0)) {
            return Err(Error::new("regexp_instr finds a group only in the first match").into());
        }
    }
    stock.invoke_with_args(call)
}

/// The stock function takes `$USD` for a group. It also has a shortcut for `^...(...).*$` that
/// overlooks a `|`, which parentheses around the pattern avoid.
pub(super) fn regexp_replace(
    stock: &ScalarUDF,
    mut call: ScalarFunctionArgs,
) -> Result<ColumnarValue> {
    call.args[1] = map_text(&call.args[1], |pattern| {
        if pattern.starts_with('^') && pattern.contains('|') {
            format!("(?:){pattern}")
        } else {
            pattern.into()
        }
    })?;
    call.args[2] = map_text(&call.args[2], escape_dollars)?;
    if let Some(flags) = call.args.get_mut(3) {
        *flags = map_text(flags, |flags| {
            if flags.is_empty() {
                NEUTRAL_FLAG
            } else {
                flags
            }
            .into()
        })?;
    }
    stock.invoke_with_args(call)
}

/// Doubles each `$` that is neither doubled nor starts `$1` or `${name}`, ends a group's number at
/// its last digit, and makes `\\` one backslash. `\\1` stays a group, as in DataFusion.
fn escape_dollars(replacement: &str) -> String {
    let mut escaped = String::new();
    let mut characters = replacement.chars().peekable();
    while let Some(character) = characters.next() {
        escaped.push(character);
        if !matches!(character, '$' | '\\') {
            continue;
        }
        let is_doubled = characters.next_if_eq(&character).is_some();
        match characters.peek() {
            _ if character != '$' => {}
            Some('{') if !is_doubled => {}
            Some('0'..='9') if !is_doubled => {
                let digits = std::iter::from_fn(|| characters.next_if(char::is_ascii_digit));
                escaped += &format!("{{{}}}", String::from_iter(digits));
            }
            _ => escaped.push('$'),
        }
    }
    escaped
}
