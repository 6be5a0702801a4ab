//! Functions of arrays that overlook a NULL or an empty one.
//!
//! An array that has been made NULL keeps its items in memory, and they come back:
//!
//! ```text
//! SELECT array_append(nullif(l, [1, 2]), 9) FROM (VALUES ([1, 2]), ([3])) AS t(l)
//! DataFusion: [1, 2, 9]; [3, 9]
//! Tarn: [9]; [3, 9]
//! ```
//!
//! Each of the other faults is explained at its repair.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, UInt64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use tarn_common::Error;

/// A copy of `values` without the items that belong to no row, or to a NULL one.
pub fn visible(values: &ArrayRef) -> Result<ArrayRef> {
    let rows = UInt32Array::from_iter_values(0..values.len() as u32);
    Ok(take(values, &rows, None)?)
}

/// Calls the stock function on arrays whose NULL rows are empty.
pub(super) fn on_visible(stock: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    for argument in &mut call.args {
        if let ColumnarValue::Array(values) = argument
            && values.data_type().is_nested()
            && values.null_count() > 0
        {
            *values = visible(values)?;
        }
    }
    stock.invoke_with_args(call)
}

/// If no row of its second argument has an item, the stock function gives no NULLs.
pub(super) fn has_items(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let rows = call.number_rows;
    let nulls_of = |index: usize| match &call.args[index] {
        ColumnarValue::Array(lists) => lists.logical_nulls(),
        ColumnarValue::Scalar(list) => list.is_null().then(|| NullBuffer::new_null(rows)),
    };
    let nulls = NullBuffer::union(nulls_of(0).as_ref(), nulls_of(1).as_ref());
    let found = stock.invoke_with_args(call)?.into_array(rows)?;
    let nulls = NullBuffer::union(nulls.as_ref(), found.nulls());
    let found = BooleanArray::new(found.as_boolean().values().clone(), nulls);
    Ok(ColumnarValue::Array(Arc::new(found)))
}

/// The stock function repeats an array only if its items have the name that Arrow gives them, which
/// those of a table do not.
pub(super) fn array_repeat(
    stock: &ScalarUDF,
    mut call: ScalarFunctionArgs,
) -> Result<ColumnarValue> {
    let DataType::List(item) = call.args[0].data_type() else {
        return stock.invoke_with_args(call);
    };
    let plain = DataType::new_list(item.data_type().clone(), true);
    let result_type = call.return_type().clone();
    call.args[0] = cast(&call.args[0].to_array(call.number_rows)?, &plain)?.into();
    call.return_field = Arc::new(Field::new("", DataType::new_list(plain, true), true));
    on_visible(stock, call)?.cast_to(&result_type, None)
}

/// Given a dimension, the stock function panics on an empty array.
pub(super) fn array_length(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let [lists, dimensions] = &call.args[..] else {
        return stock.invoke_with_args(call);
    };
    let lists = lists.to_array(call.number_rows)?;
    let first_item = |lists: &dyn Array| match lists.data_type() {
        _ if lists.is_empty() || lists.is_null(0) => None,
        DataType::List(_) => Some(lists.as_list::<i32>().value(0)),
        DataType::LargeList(_) => Some(lists.as_list::<i64>().value(0)),
        DataType::FixedSizeList(..) => Some(lists.as_fixed_size_list().value(0)),
        _ => None,
    };
    let dimensions = cast(&dimensions.to_array(call.number_rows)?, &DataType::Int64)?;
    let dimensions = dimensions.as_primitive::<Int64Type>().iter().enumerate();
    let lengths = dimensions.map(|(row, dimension)| {
        let mut levels = 0..dimension.filter(|&dimension| dimension > 0)?;
        let items = levels.try_fold(lists.slice(row, 1), |lists, _| first_item(&lists))?;
        Some(items.len() as u64)
    });
    Ok(ColumnarValue::Array(Arc::new(UInt64Array::from_iter(
        lengths,
    ))))
}

/// The stock function compares the numbers of keys and values only for all rows together, and makes
/// an empty map of constant NULLs.
pub(super) fn map(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if matches!(&call.args[0], ColumnarValue::Scalar(keys) if keys.is_null()) {
        return Ok(ColumnarValue::Scalar(call.return_type().try_into()?));
    }
    if let [keys, values] = &ColumnarValue::values_to_arrays(&call.args)?[..]
        && let Some((keys, values)) = keys.as_list_opt::<i32>().zip(values.as_list_opt::<i32>())
    {
        let differs = |row: usize| {
            keys.is_valid(row)
                && (values.is_null(row) || keys.value_length(row) != values.value_length(row))
        };
        if (0..keys.len()).any(differs) {
            return Err(Error::new("a map needs as many values as keys").into());
        }
    }
    on_visible(stock, call)
}
