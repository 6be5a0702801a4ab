//! Rows as bytes. The online stores keep them, so this is part of the warehouse format; Arrow's own
//! row format may change between its versions.
//!
//! A row is a run of cells. A cell is a LEB128 number, 0 for NULL and else one more than the length
//! of its payload, and then the payload: little-endian bytes for a fixed-width type, the bytes of a
//! text or binary, or the cells of a list's items or a struct's fields.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryViewArray, BooleanArray, LargeListArray, MapArray,
    PrimitiveArray, StructArray, downcast_primitive, new_null_array,
};
use datafusion::arrow::buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};

use crate::{Error, ErrorKind, Result};

/// The payload of one encoded value, or `None` for NULL.
type Cell<'a> = Option<&'a [u8]>;

/// Encodes each row of `columns` as bytes of its own. There must be at least one column.
pub fn encode_rows(columns: &[ArrayRef]) -> Result<Vec<Vec<u8>>> {
    Ok(EncodedRows::of(columns)?
        .iter()
        .map(<[u8]>::to_vec)
        .collect())
}

/// Encoded rows, end to end.
pub struct EncodedRows {
    bytes: Vec<u8>,
    /// Where each row starts, and then the end.
    offsets: Vec<usize>,
}

impl EncodedRows {
    /// Encodes each row of `columns`. There must be at least one column.
    pub fn of(columns: &[ArrayRef]) -> Result<Self> {
        Self::with_length(columns, columns[0].len())
    }

    fn with_length(columns: &[ArrayRef], rows: usize) -> Result<Self> {
        let columns = columns
            .iter()
            .map(|column| Ok((Payloads::of(column)?, column.logical_nulls())));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut bytes = Vec::with_capacity(rows * columns.len() * 9);
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        for row in 0..rows {
            for (payloads, nulls) in &columns {
                let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                match is_valid.then(|| payloads.get(row)) {
                    // A copy of a length that is known here takes no call.
                    Some(&[a, b, c, d, e, f, g, h]) => {
                        bytes.extend_from_slice(&[9, a, b, c, d, e, f, g, h])
                    }
                    payload => push_cell(&mut bytes, payload),
                }
            }
            offsets.push(bytes.len());
        }
        Ok(Self { bytes, offsets })
    }

    /// The bytes of each row.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.offsets
            .windows(2)
            .map(|bounds| &self.bytes[bounds[0]..bounds[1]])
    }
}

/// Appends a cell with this payload, or NULL.
#[inline]
pub fn push_cell(row: &mut Vec<u8>, payload: Option<&[u8]>) {
    let mut length = payload.map_or(0, |payload| payload.len() + 1);

    // LEB128: seven bits to a byte, lowest first, with the top bit set on all but the last.
    while length >= 0x80 {
        row.push(length as u8 | 0x80);
        length >>= 7;
    }
    row.push(length as u8);
    row.extend_from_slice(payload.unwrap_or_default());
}

/// The payloads of the cells of one column.
enum Payloads {
    /// The values, and the width of each.
    Fixed(Buffer, usize),
    Bytes(BinaryViewArray),
    Nested(EncodedRows),
}

impl Payloads {
    fn of(column: &ArrayRef) -> Result<Self> {
        Ok(match column.data_type() {
            DataType::Null => Self::Fixed(Buffer::default(), 0),
            DataType::Boolean => Self::Fixed(
                column.as_boolean().values().iter().map(u8::from).collect(),
                1,
            ),
            DataType::Dictionary(_, values) => Self::of(&cast(column, values)?)?,
            DataType::Struct(_) => Self::Nested(EncodedRows::with_length(
                column.as_struct().columns(),
                column.len(),
            )?),
            DataType::Map(..) => {
                let offsets = column
                    .as_map()
                    .offsets()
                    .iter()
                    .map(|&offset| offset as usize);
                Self::of_items(column.as_map().entries(), offsets.collect())?
            }
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                let lists = cast(column, &DataType::LargeList(Arc::clone(item)))?;
                let lists = lists.as_list::<i64>();
                let offsets = lists.offsets().iter().map(|&offset| offset as usize);
                Self::of_items(lists.values(), offsets.collect())?
            }
            DataType::Utf8View => Self::Bytes(column.as_string_view().clone().to_binary_view()),
            other => match other.primitive_width() {
                Some(width) => {
                    let data = column.to_data();
                    Self::Fixed(data.buffers()[0].slice(data.offset() * width), width)
                }
                None => {
                    let binary = cast(column, &DataType::Binary)?;
                    Self::Bytes(binary.as_binary::<i32>().into())
                }
            },
        })
    }

    /// The payloads of lists or maps, whose `items` start at `offsets`.
    fn of_items(items: &dyn Array, mut offsets: Vec<usize>) -> Result<Self> {
        // A slice of a column still has the items of all its rows.
        let first = offsets[0];
        let items = EncodedRows::of(&[items.slice(first, offsets[offsets.len() - 1] - first)])?;
        offsets
            .iter_mut()
            .for_each(|offset| *offset = items.offsets[*offset - first]);
        Ok(Self::Nested(EncodedRows {
            bytes: items.bytes,
            offsets,
        }))
    }

    #[inline]
    fn get(&self, row: usize) -> &[u8] {
        match self {
            Self::Fixed(values, width) => &values[row * width..][..*width],
            Self::Bytes(values) => values.value(row),
            Self::Nested(rows) => &rows.bytes[rows.offsets[row]..rows.offsets[row + 1]],
        }
    }
}

/// Decodes the columns at the indices `chosen`, from rows that were encoded with `fields`.
pub fn decode_rows<'a>(
    rows: impl Iterator<Item = &'a [u8]>,
    fields: &[FieldRef],
    chosen: &[usize],
) -> Result<Vec<ArrayRef>> {
    let columns = transpose(rows.map(Some), fields.len())?;
    chosen
        .iter()
        .map(|&index| decode(&columns[index], fields[index].data_type()))
        .collect()
}

fn damaged() -> Error {
    Error::of_kind(ErrorKind::Storage, "a value in the online store is damaged")
}

/// Reads the cell at the start of `bytes`, and advances `bytes` past it.
#[inline]
fn take_cell<'a>(bytes: &mut &'a [u8]) -> Result<Cell<'a>> {
    let (length, length_bytes) = match bytes.first() {
        Some(&short @ ..0x80) => (usize::from(short), 1),
        _ => leb128(bytes).ok_or_else(damaged)?,
    };

    // It is 0 for NULL, and otherwise one more than the length of the payload.
    let payload;
    (payload, *bytes) = bytes[length_bytes..]
        .split_at_checked(length.saturating_sub(1))
        .ok_or_else(damaged)?;
    Ok((length > 0).then_some(payload))
}

/// The LEB128 number at the start of `bytes`, and its size. It ends at the first byte whose top bit
/// is clear.
fn leb128(bytes: &[u8]) -> Option<(usize, usize)> {
    let size = bytes.iter().take(8).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes[..size].iter().rev();
    let number = digits.fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f));
    Some((number, size))
}

/// Splits `bytes` into all its cells, such as the items of a list.
fn cells(mut bytes: &[u8]) -> Result<Vec<Cell<'_>>> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| take_cell(&mut bytes))).collect()
}

/// Splits rows of `width` cells each into the cells of each column. A row that is `None`, as a NULL
/// struct is, has NULL in every column.
fn transpose<'a>(rows: impl Iterator<Item = Cell<'a>>, width: usize) -> Result<Vec<Vec<Cell<'a>>>> {
    let mut columns = Vec::from_iter((0..width).map(|_| Vec::with_capacity(rows.size_hint().0)));
    for row in rows {
        let mut rest = row.unwrap_or_default();
        for column in &mut columns {
            column.push(if row.is_some() {
                take_cell(&mut rest)?
            } else {
                None
            });
        }
        if !rest.is_empty() {
            return Err(damaged());
        }
    }
    Ok(columns)
}

/// Builds an array of `data_type` from the cells of one column.
fn decode(column: &[Cell], data_type: &DataType) -> Result<ArrayRef> {
    let nulls = column
        .contains(&None)
        .then(|| column.iter().map(Option::is_some).collect::<NullBuffer>());

    // For a list or a map: the number of items in each row, and all the items as one array.
    let items = |item: &FieldRef| {
        let lists = column
            .iter()
            .map(|cell| cells(cell.unwrap_or_default()))
            .collect::<Result<Vec<_>>>()?;
        Ok::<_, Error>((
            lists.iter().map(Vec::len).collect::<Vec<_>>(),
            decode(&lists.concat(), item.data_type())?,
        ))
    };
    Ok(match data_type {
        DataType::Null => new_null_array(data_type, column.len()),
        DataType::Boolean => Arc::new(
            column
                .iter()
                .map(|cell| cell.map(|bytes| bytes == [1]))
                .collect::<BooleanArray>(),
        ),
        DataType::Dictionary(_, values) => cast(&decode(column, values)?, data_type)?,
        DataType::Struct(fields) => {
            let columns = transpose(column.iter().copied(), fields.len())?;
            let columns = columns
                .iter()
                .zip(fields)
                .map(|(cells, field)| decode(cells, field.data_type()));
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns.collect::<Result<_>>()?,
                nulls,
                column.len(),
            )?)
        }
        DataType::Map(entry, sorted) => {
            let (lengths, entries) = items(entry)?;
            Arc::new(MapArray::try_new(
                Arc::clone(entry),
                OffsetBuffer::from_lengths(lengths),
                entries.as_struct().clone(),
                nulls,
                *sorted,
            )?)
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let (lengths, values) = items(item)?;
            cast(
                &LargeListArray::try_new(
                    Arc::clone(item),
                    OffsetBuffer::from_lengths(lengths),
                    values,
                    nulls,
                )?,
                data_type,
            )?
        }
        other => match other.primitive_width() {
            Some(width) => {
                // Copy each payload into its slot. The slot of a NULL stays zero.
                let mut values = MutableBuffer::from_len_zeroed(column.len() * width);
                for (slot, bytes) in values
                    .chunks_exact_mut(width)
                    .zip(column)
                    .filter_map(|(slot, cell)| Some((slot, (*cell)?)))
                {
                    match (slot.as_mut_array::<8>(), bytes.as_array()) {
                        // A copy of a length that is known here takes no call.
                        (Some(slot), Some(bytes)) => *slot = *bytes,
                        _ => slot.copy_from_slice(bytes.get(..width).ok_or_else(damaged)?),
                    }
                }

                // Give the buffer the Arrow type that `other` stands for.
                macro_rules! typed {
                    ($type:ty) => {
                        Arc::new(
                            PrimitiveArray::<$type>::try_new(values.into(), nulls)?
                                .with_data_type(other.clone()),
                        )
                    };
                }
                downcast_primitive! { other => (typed), _ => return Err(damaged()) }
            }
            None => cast(&column.iter().copied().collect::<BinaryArray>(), other)?,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_tells_null_from_empty_and_takes_two_bytes_from_length_127() {
        let mut row = Vec::new();
        push_cell(&mut row, None);
        push_cell(&mut row, Some("".as_bytes()));
        push_cell(&mut row, Some([7_u8; 127].as_slice()));
        assert_eq!(row[..4], [0, 1, 0x80, 1]);
        assert_eq!(cells(&row).unwrap().len(), 3);
        assert!(cells(&row[..row.len() - 1]).is_err());
    }
}
