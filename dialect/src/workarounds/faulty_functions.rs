//! Scalar functions that give a wrong value, or are simplified to one.
//!
//! A field of a struct that is NULL keeps its value:
//!
//! ```text
//! SELECT (CASE WHEN id = 2 THEN r END)['q'] FROM (VALUES (1, {q: 'u'}), (2, {q: 'v'})) AS t(id, r)
//! DataFusion: u; v
//! Tarn: NULL; v
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/25120>
//!
//! `log`, `power` and `array_has` are simplified by identities that do not hold for every value:
//!
//! ```text
//! SELECT log(x, x), array_has([y, 1], 2) FROM (VALUES (-2e0, CAST(NULL AS BIGINT))) AS t(x, y)
//! DataFusion: 1.0, NULL
//! Tarn: NaN, false
//! ```
//!
//! Each of the others is explained at its repair.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, ListArray, UInt32Array, make_comparator,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{SortOptions, cast, is_null, nullif, take};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_nested::length::array_length_udf;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF};
use tarn_common::Error;
use tarn_common::convert::comparable;

use super::match_groups::regexp_match;
use super::null_arrays;
use super::text_functions::{pad, regexp_instr, regexp_replace, split_part};
use super::time_functions::{date_trunc, to_time, to_unixtime};
use crate::interval_lengths::justified;
use crate::wrapped::{Invoke, TEXT_MEASURES, is_wrapped, wrapped};

/// The replacement for one of DataFusion's functions, or `None` if it needs none.
pub fn repaired(function: &Arc<ScalarUDF>) -> Option<Arc<ScalarUDF>> {
    let invoke: Invoke = match function.name() {
        _ if is_wrapped(function) => return None,
        "array_append" | "array_prepend" => null_arrays::on_visible,
        "array_has_all" | "array_has_any" => null_arrays::has_items,
        "array_length" => null_arrays::array_length,
        "array_repeat" => null_arrays::array_repeat,
        "map" => null_arrays::map,
        "array_position" => array_position,
        "array_slice" => array_slice,
        "array_sort" => array_sort,
        "date_trunc" => date_trunc,
        "get_field" => get_field,
        "lpad" | "rpad" => pad,
        "split_part" => split_part,
        "make_array" => make_array,
        "map_extract" => map_extract,
        "regexp_match" => regexp_match,
        "to_unixtime" => to_unixtime,
        "regexp_instr" => regexp_instr,
        "regexp_replace" => regexp_replace,
        "round" | "trunc" => round,
        "to_date"
        | "to_timestamp"
        | "to_timestamp_seconds"
        | "to_timestamp_millis"
        | "to_timestamp_micros"
        | "to_timestamp_nanos" => to_time,
        // Wrapping is enough for these. It hides what DataFusion claims about them, and lets
        // them take structs.
        "array_max" | "array_min" | "concat" | "log" | "power" | "array_has" | "array_remove"
        | "array_remove_all" | "array_positions" => ScalarUDF::invoke_with_args,
        name if TEXT_MEASURES.contains(&name) => ScalarUDF::invoke_with_args,
        _ => return None,
    };
    Some(Arc::new(wrapped(Arc::clone(function), invoke)))
}

/// Repairs a call that DataFusion's planner has made without asking the session for the function.
pub fn repair_call(mut expr: Expr) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &mut expr
        && let Some(function) = repaired(&call.func)
    {
        call.func = function;
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

/// Takes one step of the path at a time. A map's key also gets the type of the map's keys.
fn get_field(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let mut values = call.args[0].to_array(call.number_rows)?;
    for name in &call.args[1..] {
        let name = match values.as_map_opt() {
            Some(map)
                if map.key_type().is_string()
                    || map.key_type().is_integer() && name.data_type().is_integer() =>
            {
                name.cast_to(map.key_type(), None)?
            }
            _ => name.clone(),
        };
        let step = ScalarFunctionArgs {
            args: vec![ColumnarValue::Array(Arc::clone(&values)), name],
            ..call.clone()
        };
        let field = stock.invoke_with_args(step)?.into_array(values.len())?;
        values = if values.null_count() == 0 || field.data_type().is_null() {
            field
        } else {
            nullif(&field, &is_null(&values)?)?
        };
    }
    Ok(values.into())
}

/// Of columns of untyped NULLs, the stock function makes one array for all rows.
fn make_array(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if call.args.iter().all(|item| item.data_type().is_null()) {
        call.args.fill(ScalarValue::Null.into());
    }
    stock.invoke_with_args(call)
}

fn lengths_of(arrays: &ColumnarValue, call: &ScalarFunctionArgs) -> Result<Int64Array> {
    let lengths = array_length_udf().invoke_with_args(ScalarFunctionArgs {
        args: vec![arrays.clone()],
        return_field: Arc::new(Field::new("", DataType::UInt64, true)),
        ..call.clone()
    })?;
    let lengths = cast(&lengths.to_array(call.number_rows)?, &DataType::Int64)?;
    Ok(lengths.as_primitive().clone())
}

/// With a negative step, the stock function gives no items if a bound is outside the array. It also
/// fails on a bound or a step that needs more than 32 bits.
fn array_slice(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if call.args[0].data_type().is_null() {
        return stock.invoke_with_args(call);
    }
    let lengths = lengths_of(&call.args[0], &call)?;
    let mut numbers: Vec<Int64Array> = Vec::new();
    for number in &call.args[1..] {
        let number = cast(&number.to_array(call.number_rows)?, &DataType::Int64)?;
        numbers.push(number.as_primitive().clone());
    }
    let is_backward = |row| numbers.get(2).is_some_and(|steps| steps.value(row) < 0);
    let bounded = |argument: usize, row: usize, number: i64| {
        let length = lengths.value(row);
        let number = number.clamp(-length - 1, length + 1);
        let position = if number < 0 {
            length + 1 + number
        } else {
            number
        };
        match argument {
            // Going backward, a start before the first item leaves none. The stock function gives none
            // for a start after the last.
            0 if is_backward(row) && position == 0 => length + 1,
            0 if is_backward(row) => position.min(length),
            1 if is_backward(row) && position > length => 0,
            1 if is_backward(row) => position.max(1),
            _ => number,
        }
    };
    for (argument, numbers) in numbers.iter().enumerate() {
        let rows = numbers.iter().enumerate();
        let within = rows.map(|(row, number)| Some(bounded(argument, row, number?)));
        call.args[argument + 1] = ColumnarValue::Array(Arc::new(Int64Array::from_iter(within)));
    }
    stock.invoke_with_args(call)
}

/// The stock function fails if the search starts past the end of some array.
fn array_position(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if let [arrays, _, starts] = &call.args[..] {
        let lengths = lengths_of(arrays, &call)?;
        let starts = starts.to_array(call.number_rows)?;
        let starts = starts.as_primitive::<Int64Type>().iter();
        let within = starts
            .zip(&lengths)
            .map(|(start, length)| Some(start?.clamp(0, length.unwrap_or(0) + 1)));
        call.args[2] = ColumnarValue::Array(Arc::new(Int64Array::from_iter(within)));
    }
    stock.invoke_with_args(call)
}

/// The stock function sorts all rows in the direction of the first.
fn array_sort(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if call.args[1..]
        .iter()
        .any(|option| matches!(option, ColumnarValue::Array(_)))
    {
        return Err(Error::new("the direction of array_sort must be a constant").into());
    }
    stock.invoke_with_args(call)
}

/// For a key that the map lacks, the stock function gives `[NULL]` in place of `[]`.
fn map_extract(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let maps = call.args[0].to_array(call.number_rows)?;
    let (Some(maps), DataType::List(item)) = (maps.as_map_opt(), call.return_type()) else {
        return stock.invoke_with_args(call);
    };
    let keys = call.args[1].to_array(call.number_rows)?;
    let compare = make_comparator(
        &comparable(&justified(maps.keys())?),
        &comparable(&justified(&keys)?),
        SortOptions::default(),
    )?;
    let found = maps
        .value_offsets()
        .windows(2)
        .enumerate()
        .map(|(row, ends)| {
            (ends[0] as u32..ends[1] as u32).find(|&entry| compare(entry as usize, row).is_eq())
        });
    let found = Vec::from_iter(found);
    let entries = UInt32Array::from_iter_values(found.iter().flatten().copied());
    let lists = ListArray::try_new(
        Arc::clone(item),
        OffsetBuffer::from_lengths(found.iter().map(|entry| usize::from(entry.is_some()))),
        take(maps.values(), &entries, None)?,
        maps.nulls().cloned(),
    )?;
    Ok(ColumnarValue::Array(Arc::new(lists)))
}

/// The stock functions multiply by a power of ten, which overflows for a number that has no places
/// to round, and underflows for more digits than any number has.
fn round(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let rows = call.number_rows;
    let (values, places) = match &call.args[..] {
        [values, places] if values.data_type() == DataType::Float64 => (
            values.to_array(rows)?,
            cast(&places.to_array(rows)?, &DataType::Int64)?,
        ),
        _ => return stock.invoke_with_args(call),
    };
    let values = values.as_primitive::<Float64Type>();
    let places = places.as_primitive::<Int64Type>();
    let rounded: ArrayRef = stock.invoke_with_args(call)?.into_array(rows)?;
    let rounded = rounded.as_primitive::<Float64Type>();
    let finite = (0..rows).map(|row| match (rounded.value(row), values.value(row)) {
        (rounded, _) if rounded.is_finite() => rounded,
        (_, value) if value.is_finite() && places.value(row) < -308 => 0.0,
        (_, value) => value,
    });
    let finite = Float64Array::new(finite.collect(), rounded.nulls().cloned());
    Ok(ColumnarValue::Array(Arc::new(finite)))
}
