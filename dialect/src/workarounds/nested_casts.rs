//! Casts of arrays, maps and structs.
//!
//! DataFusion matches the fields of structs by their exact spelling, and makes the others NULL:
//!
//! ```text
//! SELECT s['Name'] FROM (SELECT named_struct('id', 1, 'Name', 'a') AS s
//! UNION ALL SELECT named_struct('id', 2, 'name', 'b')) ORDER BY 1
//! DataFusion: a; NULL
//! Tarn: a; b
//! ```
//!
//! It also reads a timestamp without a zone as a local time, where Tarn reads it as UTC.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, ArrayRef, AsArray, make_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::Result;
use tarn_common::{Error, same_name, type_name};

use crate::helper::sort_keys;

/// The type that a value of `from` must be given, without changing it, before its cast to `to`.
pub(super) fn relabeled_type(from: &DataType, to: &DataType) -> DataType {
    let relabeled = |field: &FieldRef, target: &Field| {
        let data_type = relabeled_type(field.data_type(), target.data_type());
        Field::clone(field).with_data_type(data_type)
    };
    match (from, to) {
        (DataType::Timestamp(unit, None), DataType::Timestamp(_, Some(_))) => {
            DataType::Timestamp(*unit, Some("UTC".into()))
        }
        (DataType::Struct(fields), DataType::Struct(targets)) => {
            let named = fields
                .iter()
                .map(|field| match counterpart(field, fields, targets) {
                    Some(target) => relabeled(field, target).with_name(target.name()),
                    None => Field::clone(field),
                });
            DataType::Struct(named.collect())
        }
        _ => match (from, item(to)) {
            (DataType::List(item), Some(target)) => {
                DataType::List(Arc::new(relabeled(item, target)))
            }
            (DataType::LargeList(item), Some(target)) => {
                DataType::LargeList(Arc::new(relabeled(item, target)))
            }
            (DataType::Map(entry, sorted), Some(target)) => {
                DataType::Map(Arc::new(relabeled(entry, target)), *sorted)
            }
            _ => from.clone(),
        },
    }
}

fn item(container: &DataType) -> Option<&FieldRef> {
    match container {
        DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => Some(item),
        _ => None,
    }
}

/// The one of `targets` that takes the values of `field`, which is one of `fields`. An exact match
/// wins over one in another letter case.
fn counterpart<'a>(field: &Field, fields: &Fields, targets: &'a Fields) -> Option<&'a FieldRef> {
    let exact = targets.find(field.name()).map(|(_, target)| target);
    exact.or_else(|| {
        let mut unmatched = targets
            .iter()
            .filter(|target| fields.find(target.name()).is_none());
        unmatched.find(|target| same_name(target.name(), field.name()))
    })
}

/// `values` with the [`relabeled_type`] for a cast to `to`.
pub(super) fn relabeled(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    fn with_type(data: &ArrayData, data_type: &DataType) -> Result<ArrayData> {
        let parts = match data_type {
            _ if data.data_type() == data_type => return Ok(data.clone()),
            DataType::Struct(fields) => fields.iter().collect(),
            other => Vec::from_iter(item(other)),
        };
        let children = data.child_data().iter().zip(parts);
        let children = children.map(|(child, part)| with_type(child, part.data_type()));
        let builder = data.clone().into_builder().data_type(data_type.clone());
        Ok(builder
            .child_data(children.collect::<Result<_>>()?)
            .build()?)
    }
    let data_type = relabeled_type(values.data_type(), to);
    Ok(make_array(with_type(&values.to_data(), &data_type)?))
}

/// Refuses a cast between nested types that would drop a field, unless the statement wrote it, or that
/// would convert between times and numbers in another unit than a plain cast.
pub(super) fn check_parts(from: &DataType, to: &DataType, is_declared: bool) -> Result<(), Error> {
    let is_time = |of: &DataType| matches!(of, DataType::Timestamp(..) | DataType::Duration(_));
    let names = || [from, to].map(type_name);
    match (from, to) {
        (DataType::Struct(fields), DataType::Struct(targets)) => {
            for field in fields {
                if let Some(target) = counterpart(field, fields, targets) {
                    check_parts(field.data_type(), target.data_type(), is_declared)?;
                } else if !is_declared {
                    let [from, to] = names();
                    let error = Error::new(format!("{to} and {from} have different fields"));
                    return Err(error.with_help(["CAST one to the type of the other"]));
                }
            }
            Ok(())
        }
        // The key and the value of a map go by position.
        (DataType::Map(..), _) => Ok(()),
        _ if is_time(from) && to.is_numeric() || from.is_numeric() && is_time(to) => {
            let [from, to] = names();
            let error = Error::new(format!(
                "inside an array or a struct, {from} cannot be cast to {to}"
            ));
            Err(error.with_help(["cast each value, as with array_transform"]))
        }
        _ => item(from).zip(item(to)).map_or(Ok(()), |(from, to)| {
            check_parts(from.data_type(), to.data_type(), is_declared)
        }),
    }
}

/// Refuses maps in which a cast has made two keys equal.
pub(super) fn check_map_keys(values: &ArrayRef) -> Result<()> {
    let Some(maps) = values.as_map_opt() else {
        return Ok(());
    };
    let keys = sort_keys(maps.keys())?;
    let keys = keys.as_binary::<i32>();
    for ends in maps.value_offsets().windows(2) {
        let mut seen = HashSet::new();
        if !(ends[0]..ends[1]).all(|entry| seen.insert(keys.value(entry as usize))) {
            return Err(Error::new("the cast makes two keys of a map equal").into());
        }
    }
    Ok(())
}
