//! Taking arrays of structs, lists and maps apart, and putting them together again.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::array::ListArray;
use datafusion::arrow::array::MapArray;
use datafusion::arrow::array::StructArray;
use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::array::new_null_array;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::arrow::datatypes::Fields;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use tarn_common::Error;
use tarn_common::Result;
use tarn_common::convert::exactly;
use tarn_common::same_name;

/// A struct's fields, a list's items, or a map's keys and values.
pub fn parts_of(array: &ArrayRef) -> Vec<ArrayRef> {
    match array.data_type() {
        DataType::Struct(_) => array.as_struct().columns().to_vec(),
        DataType::List(_) => vec![Arc::clone(array.as_list::<i32>().values())],
        DataType::Map(..) => array.as_map().entries().columns().to_vec(),
        _ => Vec::new(),
    }
}

/// The fields of [`parts_of`].
fn fields_of(data_type: &DataType) -> Fields {
    match data_type {
        DataType::Struct(fields) => fields.clone(),
        DataType::List(item) => Fields::from([Arc::clone(item)]),
        DataType::Map(entries, _) => fields_of(entries.data_type()),
        _ => Fields::empty(),
    }
}

/// Builds an array of the type `to` from `parts`, with the NULLs and the offsets of `array`.
fn with_parts(array: &ArrayRef, to: &DataType, mut parts: Vec<ArrayRef>) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (DataType::Struct(_), DataType::Struct(fields)) => {
            Arc::new(StructArray::try_new(fields.clone(), parts, nulls)?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let offsets = array.as_list::<i32>().offsets().clone();
            Arc::new(ListArray::try_new(
                Arc::clone(item),
                offsets,
                parts.swap_remove(0),
                nulls,
            )?)
        }
        (DataType::Map(..), DataType::Map(entries, sorted)) => {
            let pairs = StructArray::try_new(fields_of(to), parts, None)?;
            Arc::new(MapArray::try_new(
                Arc::clone(entries),
                array.as_map().offsets().clone(),
                pairs,
                nulls,
                *sorted,
            )?)
        }
        (from, _) => return Err(Error::new(format!("expected {to}, not {from}"))),
    })
}

/// A copy whose parts hold nothing for its NULL rows, or for rows that a slice has cut off.
pub fn without_hidden_values(array: &ArrayRef) -> Result<ArrayRef> {
    let rows = UInt32Array::new((0..array.len() as u32).collect(), array.nulls().cloned());
    Ok(take(array, &rows, None)?)
}

/// How the fields of two structs are paired.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Matching {
    /// As in Spark, letter case counts only where it tells two fields apart.
    Names,
    /// By Parquet's field ids, or by name in a file that has none.
    Ids,
    /// By position if both have as many fields, or else by name. This fits a single change to a
    /// table, which either renames a field or adds or drops some.
    PlacesIfAsMany,
}

impl Matching {
    /// For each field of `wanted`, the index of its match in `actual`.
    pub fn places(self, actual: &Fields, wanted: &Fields) -> Vec<Option<usize>> {
        fn id(field: &FieldRef) -> Option<&String> {
            field.metadata().get(PARQUET_FIELD_ID_META_KEY)
        }
        let has_ids = actual.iter().any(|field| id(field).is_some());
        let place_of = |(index, field): (usize, &FieldRef)| match self {
            Self::PlacesIfAsMany if actual.len() == wanted.len() => Some(index),
            Self::Ids if has_ids && id(field).is_some() => {
                actual.iter().position(|actual| id(actual) == id(field))
            }
            // Most files have the table's columns in the table's order.
            _ if actual
                .get(index)
                .is_some_and(|actual| actual.name() == field.name()) =>
            {
                Some(index)
            }
            _ => {
                let exact = actual
                    .iter()
                    .position(|actual| actual.name() == field.name());
                exact.or_else(|| {
                    actual
                        .iter()
                        .position(|actual| same_name(actual.name(), field.name()))
                })
            }
        };
        wanted.iter().enumerate().map(place_of).collect()
    }

    /// Whether the structs in the two types have the same fields, under the same names and in the
    /// same places.
    pub fn finds_same_fields(self, actual: &DataType, wanted: &DataType) -> bool {
        let is_struct = matches!(actual, DataType::Struct(_));
        let actual = fields_of(actual);
        let wanted = fields_of(wanted);
        let places = self.places(&actual, &wanted);
        actual.len() == wanted.len()
            && actual
                .iter()
                .zip(&wanted)
                .enumerate()
                .all(|(index, (actual, wanted))| {
                    let is_paired = !is_struct
                        || (places[index] == Some(index) && actual.name() == wanted.name());
                    is_paired && self.finds_same_fields(actual.data_type(), wanted.data_type())
                })
    }
}

/// Converts `array` to the type `to`, whose fields may be wider. A field that `array` lacks is
/// NULL.
pub fn reshaped(array: &ArrayRef, to: &DataType, matching: Matching) -> Result<ArrayRef> {
    let actual = fields_of(array.data_type());
    let wanted = fields_of(to);
    if array.data_type() == to || actual.is_empty() {
        return exactly(array, to);
    }
    let parts = parts_of(array);
    let parts = match to {
        DataType::Struct(_) => reshaped_columns(&parts, &actual, &wanted, matching)?,
        _ => parts
            .iter()
            .zip(&wanted)
            .map(|(part, field)| reshaped(part, field.data_type(), matching))
            .collect::<Result<_>>()?,
    };
    with_parts(array, to, parts)
}

/// [`reshaped`] for each of the fields `wanted`.
pub fn reshaped_columns(
    columns: &[ArrayRef],
    actual: &Fields,
    wanted: &Fields,
    matching: Matching,
) -> Result<Vec<ArrayRef>> {
    let reshape = |(index, field): (Option<usize>, &FieldRef)| match index {
        Some(index) => reshaped(&columns[index], field.data_type(), matching),
        None => Ok(new_null_array(field.data_type(), columns[0].len())),
    };
    matching
        .places(actual, wanted)
        .into_iter()
        .zip(wanted)
        .map(reshape)
        .collect()
}
