//! Conversions that keep the value or fail: for what is stored in a table or passed as an argument.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StringArray, StructArray,
    make_array, new_null_array,
};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{CastOptions, can_cast_types, cast, cast_with_options, nullif};
use datafusion::arrow::datatypes::{
    DataType, Field, Fields, Float32Type, Float64Type, TimeUnit, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::name::same_name;
use crate::times::parse_times;
use crate::type_name::type_name;
use crate::{Error, Result};

/// Whether values of the type are text.
pub fn is_text(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View
    )
}

/// The type of the values, whether or not a dictionary encodes them.
pub fn decoded(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type {
        values
    } else {
        data_type
    }
}

fn is_time(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
    )
}

/// Converts `array` to `to` without changing a value.
///
/// Text does not become a number, nor a number a time. Two roundings are allowed: a fraction to
/// the nearest float, and a time down to the microsecond.
pub fn exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::{
        Binary, BinaryView, FixedSizeBinary, FixedSizeList, LargeBinary, LargeList, List, Map,
        Struct, Timestamp,
    };
    let from = array.data_type();
    match (from, to) {
        _ if from == to => Ok(Arc::clone(array)),
        (DataType::Null, _) => Ok(new_null_array(to, array.len())),
        (DataType::Dictionary(_, values), _) => exactly(&cast(array, values)?, to),
        _ if from.is_numeric() && to.is_numeric() => {
            let (converted, changed) = convert_number(array, to)?;
            require_unchanged(array, converted, &changed)
        }
        (_, Timestamp(TimeUnit::Microsecond, zone)) if is_time(from) || is_text(from) => {
            Ok(Arc::new(
                micros(array)?
                    .as_primitive::<TimestampMicrosecondType>()
                    .clone()
                    .with_timezone_opt(zone.clone()),
            ))
        }
        (_, DataType::Date32) if is_time(from) || is_text(from) => {
            let instants = micros(array)?;
            let dates = strict_cast(&instants, to)?;

            // A time that is not midnight does not survive the way back from a date.
            let changed = distinct(&micros(&dates)?, &instants)?;
            require_unchanged(array, dates, &changed)
        }
        (List(item) | LargeList(item) | FixedSizeList(item, _), List(to_item)) => {
            let lists = cast(array, &List(Arc::clone(item)))?;
            let (_, offsets, values, nulls) = lists.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(ListArray::try_new(
                Arc::clone(to_item),
                offsets,
                exactly(&values, to_item.data_type())?,
                nulls,
            )?))
        }
        (Struct(fields), Struct(to_fields)) if fields.len() == to_fields.len() => {
            // `struct(1, 2)` has only the generated names c0, c1, ..., so it matches by position.
            let by_position = fields
                .iter()
                .enumerate()
                .all(|(index, field)| *field.name() == format!("c{index}"));
            Ok(Arc::new(convert_struct(
                array.as_struct(),
                to_fields,
                by_position,
            )?))
        }
        (Map(..), Map(entries, sorted)) if let Struct(to_fields) = entries.data_type() => {
            let (_, offsets, pairs, nulls, _) = array.as_map().clone().into_parts();
            Ok(Arc::new(MapArray::try_new(
                Arc::clone(entries),
                offsets,
                convert_struct(&pairs, to_fields, true)?,
                nulls,
                *sorted,
            )?))
        }
        (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), Binary | BinaryView) => {
            strict_cast(array, to)
        }
        _ if is_text(to) && !from.is_nested() && can_cast_types(from, to) => strict_cast(array, to),
        _ => Err(Error::new(format!(
            "expected {}, not {}",
            type_name(to),
            type_name(from)
        ))
        .with_help(
            can_cast_types(from, to)
                .then(|| format!("to convert, write CAST(... AS {})", type_name(to))),
        )),
    }
}

/// Converts numbers to `to`, with NULL for each that it cannot hold.
pub fn number_or_null(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let (converted, changed) = convert_number(array, to)?;
    Ok(nullif(&converted, &changed)?)
}

/// Dates, timestamps or their text as zoneless microseconds in UTC, rounded down.
pub fn micros(array: &ArrayRef) -> Result<ArrayRef> {
    const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
    let floored = match array.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => array
            .as_primitive::<TimestampNanosecondType>()
            .unary(|nanos| nanos.div_euclid(1000)),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            array.as_primitive::<TimestampMicrosecondType>().clone()
        }
        from if is_text(from) => parse_times(array, &MICROS, false)?.as_primitive().clone(),
        _ => strict_cast(array, &MICROS)?.as_primitive().clone(),
    };
    Ok(Arc::new(floored.with_timezone_opt(None::<&str>)))
}

/// Gives floats that are equal the same bits: -0.0 becomes 0.0, and every NaN becomes the one that
/// sorts last. That goes for nested floats too. An array of another type is returned as it is.
pub fn comparable(array: &ArrayRef) -> ArrayRef {
    // Adding zero turns -0.0 into 0.0.
    if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
        Arc::new(floats.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }))
    } else if let Some(floats) = array.as_primitive_opt::<Float32Type>() {
        Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }))
    } else if array.data_type().is_nested() && holds_floats(array.data_type()) {
        let data = array.to_data();
        let children = data.child_data().iter();
        let children = children.map(|child| comparable(&make_array(child.clone())).to_data());
        let children = children.collect();
        // The children keep their types and lengths, so this cannot fail.
        let rebuilt = data.into_builder().child_data(children).build();
        rebuilt.map_or_else(|_| Arc::clone(array), make_array)
    } else {
        Arc::clone(array)
    }
}

/// Whether values of this type are floats, or have floats inside.
pub fn holds_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| holds_floats(field.data_type())),
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => holds_floats(item.data_type()),
        other => other.is_floating(),
    }
}

/// A cast that fails on a value that it cannot convert, where Arrow's default gives NULL.
pub fn strict_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )?)
}

/// The converted numbers, and which of them lost their value.
fn convert_number(array: &ArrayRef, to: &DataType) -> Result<(ArrayRef, BooleanArray)> {
    let from = array.data_type();
    let floats = |array: &ArrayRef| {
        Ok::<_, Error>(
            cast(array, &DataType::Float64)?
                .as_primitive::<Float64Type>()
                .clone(),
        )
    };

    // Convert first. A value that is out of range becomes NULL, or an infinity for a float.
    let converted = match from {
        // A float goes through its shortest text, so that 1.1 does not become the decimal
        // 1.100000000000000089.
        _ if to.is_decimal()
            && let Some(text) = shortest_digits(array) =>
        {
            cast(&text, to)?
        }
        _ => cast(array, to)?,
    };

    // Marks the rows that had a value, and now are NULL or fail `same`.
    let differ = |after: &ArrayRef, same: fn(f64, f64) -> bool| {
        let before = floats(array)?;
        let after = floats(after)?;
        Ok::<_, Error>(
            before
                .iter()
                .zip(&after)
                .map(|(a, b)| Some(a.is_some_and(|a| !b.is_some_and(|b| same(a, b)))))
                .collect(),
        )
    };
    let changed = match from {
        // A fraction may round to the nearest float, but must not overflow.
        _ if to.is_floating() && !from.is_integer() => {
            differ(&converted, |a, b| a.is_finite() == b.is_finite())?
        }
        _ if from.is_floating() && to.is_integer() => differ(&converted, |a, b| a == b)?,
        // A float that became a decimal must read back as the same float.
        _ if from.is_floating() => {
            differ(&cast(&cast(&converted, &DataType::Utf8)?, from)?, |a, b| {
                a == b
            })?
        }

        // Integers and decimals must survive the cast back.
        _ => distinct(&cast(&converted, from)?, array)?,
    };
    Ok((converted, changed))
}

/// Returns `converted`, or an error that quotes the first row of `original` that `changed` marks.
fn require_unchanged(
    original: &ArrayRef,
    converted: ArrayRef,
    changed: &BooleanArray,
) -> Result<ArrayRef> {
    let Some(row) = changed.values().set_indices().next() else {
        return Ok(converted);
    };
    let value = array_value_to_string(original, row)?;
    let to = type_name(converted.data_type());
    Err(Error::new(format!("{to} cannot hold {value}")))
}

/// Converts each field with [`exactly`]. Fields are matched by name, unless `by_position` is set.
fn convert_struct(array: &StructArray, to: &Fields, by_position: bool) -> Result<StructArray> {
    let columns = to.iter().enumerate().map(|(position, field)| {
        let named = array
            .fields()
            .iter()
            .position(|candidate| same_name(candidate.name(), field.name()));
        let index = if by_position { Some(position) } else { named };
        let index = index
            .ok_or_else(|| Error::new(format!("the struct has no field `{}`", field.name())))?;
        exactly(array.column(index), field.data_type())
    });
    Ok(StructArray::try_new_with_length(
        to.clone(),
        columns.collect::<Result<_>>()?,
        array.nulls().cloned(),
        array.len(),
    )?)
}

/// Converts `array` for `column` with [`exactly`], and names the column in any error. Also refuses
/// NULL if the column is NOT NULL.
pub fn into_column(array: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    if !column.is_nullable() && array.logical_null_count() > 0 {
        return Err(Error::new(format!(
            "column `{}` is NOT NULL, and cannot hold a NULL",
            column.name()
        )));
    }
    exactly(array, column.data_type())
        .map_err(|error| error.within(format_args!("column `{}`", column.name())))
}

/// Refuses a type whose values cannot go into `column`, whatever they are.
pub fn check_fits(data_type: &DataType, column: &Field) -> Result<()> {
    into_column(&new_null_array(data_type, 0), column).map(drop)
}

/// [`into_column`] as an expression.
pub fn exactly_expr(value: Expr, column: &Field) -> Expr {
    Exactly::function(column.clone()).call(vec![value])
}

/// The function that [`exactly_expr`] calls.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Exactly {
    /// The column that the values go into.
    pub column: Field,
    signature: Signature,
}

impl Exactly {
    /// The function that converts values for `column`.
    pub fn function(column: Field) -> ScalarUDF {
        Self {
            column,
            signature: Signature::any(1, Volatility::Immutable),
        }
        .into()
    }
}

impl ScalarUDFImpl for Exactly {
    fn name(&self) -> &str {
        "convert"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(self.column.data_type().clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Ok(into_column(&call.args[0].to_array(call.number_rows)?, &self.column)?.into())
    }
}

/// For each float, the shortest text that reads back as it. `None` for another type.
pub fn shortest_digits(values: &ArrayRef) -> Option<StringArray> {
    match values.data_type() {
        DataType::Float32 => Some(
            values
                .as_primitive::<Float32Type>()
                .iter()
                .map(|x| x.map(|x| x.to_string()))
                .collect(),
        ),
        DataType::Float64 => Some(
            values
                .as_primitive::<Float64Type>()
                .iter()
                .map(|x| x.map(|x| x.to_string()))
                .collect(),
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use datafusion::arrow::array::Float64Array;
    use datafusion::arrow::datatypes::Int32Type;

    #[test]
    fn a_float_becomes_an_integer_only_if_it_is_whole() {
        let floats: ArrayRef = Arc::new(Float64Array::from(vec![2.0, 2.5, 3e10]));
        let converted = number_or_null(&floats, &DataType::Int32).unwrap();
        let integers: Vec<Option<i32>> = converted.as_primitive::<Int32Type>().iter().collect();
        assert_eq!(integers, [Some(2), None, None]);
    }
}
