//! States for aggregates that give some of their input values back, of whatever type.
//!
//! Each value gets a rank: bytes that sort by the value itself, or by its event's time. An
//! aggregate then keeps the least or the greatest few, which does not depend on the order in which
//! events arrive.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use tarn_common::Result;
use tarn_common::convert::comparable;
use tarn_common::rows::{decode_rows, encode_rows, push_cell};
use tarn_windows::Summary;

use super::fold::Events;

/// Bytes that sort as the rows of `columns` do, NULL first.
pub fn sort_keys<'a>(columns: impl Iterator<Item = &'a ArrayRef>) -> Result<Rows> {
    let columns: Vec<ArrayRef> = columns.map(comparable).collect();
    let fields = columns
        .iter()
        .map(|column| SortField::new(column.data_type().clone()))
        .collect();
    Ok(RowConverter::new(fields)?.convert_columns(&columns)?)
}

/// A value with its rank. Clones share the bytes, as the states of a tree hold many.
#[derive(Clone)]
pub struct RankedValue {
    /// The rank, and then the value as a cell of the row codec.
    bytes: Arc<[u8]>,
    rank_length: usize,
}

impl RankedValue {
    pub fn rank(&self) -> &[u8] {
        &self.bytes[..self.rank_length]
    }

    fn cell(&self) -> &[u8] {
        &self.bytes[self.rank_length..]
    }
}

/// Ranks each of `values` by the bytes that `write_rank` appends for its index.
pub fn ranked_by(
    values: &ArrayRef,
    write_rank: &dyn Fn(usize, &mut Vec<u8>),
) -> Result<Vec<RankedValue>> {
    let mut ranked = Vec::with_capacity(values.len());
    let mut bytes = Vec::new();
    for (index, cell) in encode_rows(std::slice::from_ref(values))?
        .into_iter()
        .enumerate()
    {
        bytes.clear();
        write_rank(index, &mut bytes);
        let rank_length = bytes.len();
        bytes.extend(cell);
        ranked.push(RankedValue {
            bytes: bytes.as_slice().into(),
            rank_length,
        });
    }
    Ok(ranked)
}

/// Ranks the events by their values.
pub fn ranked_by_value(events: &Events) -> Result<Vec<RankedValue>> {
    let keys = sort_keys([events.values].into_iter())?;
    ranked_by(events.values, &|index, rank| {
        rank.extend(keys.row(index).data())
    })
}

/// Which end of an order an aggregate takes its values from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Least,
    Greatest,
}

/// Which values a [`TopN`] keeps.
#[derive(Clone, Copy)]
pub struct RankedSelection {
    pub end: End,
    /// How many at most; 1 or more.
    pub limit: u32,
    /// Whether equal values count once, with their best rank.
    pub is_distinct: bool,
}

impl RankedSelection {
    /// The one value at `end`.
    pub fn single(end: End) -> Self {
        Self {
            end,
            limit: 1,
            is_distinct: false,
        }
    }

    /// A state for each value alone.
    pub fn states(self, values: Vec<RankedValue>) -> Vec<TopN> {
        values
            .into_iter()
            .map(|value| TopN {
                values: vec![value],
                selection: self,
            })
            .collect()
    }
}

/// The few values that are nearest to one end of the order, the nearest first.
#[derive(Clone)]
pub struct TopN {
    values: Vec<RankedValue>,
    selection: RankedSelection,
}

impl Summary for TopN {
    fn absorb(&mut self, other: &Self) {
        let RankedSelection {
            end,
            limit,
            is_distinct,
        } = self.selection;
        for value in &other.values {
            let place = self.values.partition_point(|kept| match end {
                End::Least => kept.rank() <= value.rank(),
                End::Greatest => kept.rank() >= value.rank(),
            });
            // The rest of `other` is further from the end still.
            if place >= limit as usize {
                break;
            }
            // Make room: an equal value of a worse rank goes, or else the worst of all.
            let equal = if is_distinct {
                self.values
                    .iter()
                    .position(|kept| kept.cell() == value.cell())
            } else {
                None
            };
            match equal {
                Some(equal) if equal < place => continue,
                Some(equal) => drop(self.values.remove(equal)),
                None => self.values.truncate(limit as usize - 1),
            }
            self.values.insert(place, value.clone());
        }
    }
}

/// Every value, in no order. It grows with its events, so a stream reads it in linear time.
#[derive(Clone)]
pub struct AllValues(pub Vec<RankedValue>);

impl AllValues {
    /// A state for each event alone, ranked by its value.
    pub fn states(events: &Events) -> Result<Vec<Self>> {
        Ok(ranked_by_value(events)?
            .into_iter()
            .map(|value| Self(vec![value]))
            .collect())
    }
}

impl Summary for AllValues {
    const IS_SMALL: bool = false;

    fn absorb(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }
}

/// The values as an array of the type of `result`, with NULL for `None`.
pub fn to_array<'a>(
    values: impl Iterator<Item = Option<&'a RankedValue>>,
    result: &FieldRef,
) -> Result<ArrayRef> {
    const NULL_CELL: &[u8] = &[0];
    decode_column(
        values.map(|value| value.map_or(NULL_CELL, RankedValue::cell)),
        result,
    )
}

/// The first value that each state has kept.
pub fn best_values(states: &[Option<TopN>], result: &FieldRef) -> Result<ArrayRef> {
    to_array(
        states.iter().map(|state| state.as_ref()?.values.first()),
        result,
    )
}

/// The values that each state has kept, as an array in the order of their ranks.
pub fn value_lists(states: Vec<Option<TopN>>, result: &FieldRef) -> Result<ArrayRef> {
    let mut cells = Vec::with_capacity(states.len());
    for state in states {
        let mut items = Vec::new();
        if let Some(mut state) = state {
            if state.selection.end == End::Greatest {
                state.values.reverse();
            }
            items.extend(state.values.iter().flat_map(RankedValue::cell));
        }
        let mut cell = Vec::new();
        push_cell(&mut cell, Some(&items));
        cells.push(cell);
    }
    decode_column(cells.iter().map(Vec::as_slice), result)
}

fn decode_column<'a>(cells: impl Iterator<Item = &'a [u8]>, field: &FieldRef) -> Result<ArrayRef> {
    Ok(decode_rows(cells, std::slice::from_ref(field), &[0])?.swap_remove(0))
}
