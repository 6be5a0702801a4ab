//! Turns a column's cells into values.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, StringViewArray,
    TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use tarn_common::{Error, Result};

use super::cells::{boolean, is_missing, trimmed};
use super::dates::{DateOrder, Stamp};
use super::numbers::{Number, number};
use super::options::TextOptions;

/// How a column's cells become values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reading {
    Text,
    Boolean,
    /// The byte is the decimal separator, as it is for `Float`.
    Integer(u8),
    Float(u8),
    Date(DateOrder),
    /// The flag says whether any value has a time zone.
    Timestamp(DateOrder, bool),
}

impl Reading {
    pub fn data_type(self) -> DataType {
        match self {
            Self::Text => DataType::Utf8View,
            Self::Boolean => DataType::Boolean,
            Self::Integer(_) => DataType::Int64,
            Self::Float(_) => DataType::Float64,
            Self::Date(_) => DataType::Date32,
            Self::Timestamp(_, zone) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.then(|| "UTC".into()))
            }
        }
    }

    pub fn read<'a>(
        self,
        cells: impl ExactSizeIterator<Item = Option<&'a str>>,
        options: &TextOptions,
    ) -> Result<ArrayRef> {
        let cells = cells.map(|cell| {
            cell.filter(|cell| !options.null_values.iter().any(|null| null == cell.trim()))
        });
        let stamp = |cell: &str| {
            options
                .date_format
                .as_ref()
                .and_then(|format| Stamp::in_format(cell, format))
                .or_else(|| Stamp::parse(cell))
        };
        Ok(match self {
            Self::Text => Arc::new(cells.collect::<StringViewArray>()),
            Self::Boolean => Arc::new(BooleanArray::from(values(cells, boolean)?)),
            Self::Integer(point) => {
                let integer = |cell: &str| {
                    if let Number::Integer(integer) = number(cell, point)? {
                        Some(integer)
                    } else {
                        None
                    }
                };
                Arc::new(Int64Array::from(values(cells, integer)?))
            }
            Self::Float(point) => Arc::new(Float64Array::from(values(cells, |cell| {
                number(cell, point).map(Number::to_f64)
            })?)),
            Self::Date(order) => Arc::new(Date32Array::from(values(cells, |cell| {
                stamp(cell).filter(|stamp| stamp.time.is_none())?.days[order as usize]
            })?)),
            Self::Timestamp(order, _) => Arc::new(
                TimestampMicrosecondArray::from(values(cells, |cell| stamp(cell)?.micros(order))?)
                    .with_data_type(self.data_type()),
            ),
        })
    }
}

/// Parses each cell. A missing value becomes `None`. Any other cell must parse, since the first
/// pass saw that it does.
fn values<'a, T>(
    cells: impl ExactSizeIterator<Item = Option<&'a str>>,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<Option<T>>> {
    let mut values = Vec::with_capacity(cells.len());
    for cell in cells {
        let cell = cell.map_or("", trimmed);
        values.push(match parse(cell) {
            None if !is_missing(cell) => {
                return Err(Error::new(format!(
                    "'{cell}' does not fit its column; the file changed while it was read"
                )));
            }
            value => value,
        });
    }
    Ok(values)
}
