//! The frame of each row, as positions among the rows of whole partitions.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::{SortColumn, cast, partition};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use tarn_windows::Span;

use crate::clock::Clock;

const DAY_NANOS: i128 = 86_400_000_000_000;
/// The place of a NULL key, before or after 0. No distance reaches it from a value.
pub const NULL_PLACE: i128 = 1 << 100;

/// The runs of rows that have equal keys: partitions, or the peers within them.
pub struct Groups(pub Vec<Range<usize>>);

impl Groups {
    pub fn of(keys: &[ArrayRef], rows: usize) -> Result<Self> {
        if keys.is_empty() {
            return Ok(Self(Vec::from_iter(std::iter::once(0..rows))));
        }
        Ok(Self(partition(keys)?.ranges()))
    }

    /// The group of each row.
    pub fn by_row(&self) -> impl Iterator<Item = &Range<usize>> {
        self.0
            .iter()
            .flat_map(|group| std::iter::repeat_n(group, group.len()))
    }
}

/// Where a frame starts or ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    Partition,
    Peers,
    /// This many rows after the current one.
    Rows(i64),
    /// The rows whose [place](places) is this far after that of the current one.
    Distance(i128),
}

/// Each row's sort key as a number that rises along the rows of a partition.
pub fn places(key: &SortColumn) -> Result<Vec<i128>> {
    let order = key.options.unwrap_or_default();
    let sign = if order.descending { -1 } else { 1 };
    let null = if order.nulls_first {
        -NULL_PLACE
    } else {
        NULL_PLACE
    };
    let numbers = cast(&key.values, &DataType::Int64)?;
    let numbers = numbers.as_primitive::<Int64Type>().iter();
    Ok(numbers
        .map(|number| number.map_or(null, |number| sign * i128::from(number)))
        .collect())
}

/// The distance of a `RANGE` frame in the units of its key, if it is the same from every row.
fn distance(length: &ScalarValue, key: &DataType) -> Option<i128> {
    if key.is_signed_integer() {
        return match length.cast_to(&DataType::Int64) {
            Ok(ScalarValue::Int64(number)) if length.data_type() == *key => number.map(i128::from),
            _ => None,
        };
    }
    let ScalarValue::IntervalMonthDayNano(Some(span)) = length else {
        return None;
    };
    let unit_nanos = match key {
        DataType::Date32 => DAY_NANOS,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1000,
        _ => return None,
    };
    // Months differ in length, and so do the days of a clock that changes.
    let varies = span.months != 0 || (span.days != 0 && Clock::of(key).ok()?.is_some());
    let nanos = i128::from(span.days) * DAY_NANOS + i128::from(span.nanoseconds);
    (!varies && nanos % unit_nanos == 0).then_some(nanos / unit_nanos)
}

/// A frame whose edges are found in one pass over the rows.
#[derive(Clone, Copy)]
pub struct Frame {
    pub start: Edge,
    pub end: Edge,
}

impl Frame {
    /// `key` is the type of the sort key, if there is just one.
    pub fn of(frame: &WindowFrame, key: &DataType) -> Option<Self> {
        let counts_rows = frame.units == WindowFrameUnits::Rows;
        let away = |sign: i64, length: &ScalarValue| match (frame.units, length) {
            (WindowFrameUnits::Rows, ScalarValue::UInt64(Some(count))) => {
                Some(Edge::Rows(sign * (*count).min(u32::MAX.into()) as i64))
            }
            (WindowFrameUnits::Range, _) => {
                Some(Edge::Distance(i128::from(sign) * distance(length, key)?))
            }
            _ => None,
        };
        let edge = |bound: &WindowFrameBound| match bound {
            _ if bound.is_unbounded() => Some(Edge::Partition),
            WindowFrameBound::CurrentRow if counts_rows => Some(Edge::Rows(0)),
            WindowFrameBound::CurrentRow => Some(Edge::Peers),
            WindowFrameBound::Preceding(length) => away(-1, length),
            WindowFrameBound::Following(length) => away(1, length),
        };
        Some(Self {
            start: edge(&frame.start_bound)?,
            end: edge(&frame.end_bound)?,
        })
    }

    pub fn has_peers(self) -> bool {
        self.start == Edge::Peers || self.end == Edge::Peers
    }

    pub fn has_distance(self) -> bool {
        matches!(self.start, Edge::Distance(_)) || matches!(self.end, Edge::Distance(_))
    }

    /// The frame of each row. Neither their starts nor their ends ever move back. `peers` and `places`
    /// are read only if the frame has such edges.
    pub fn spans(self, partitions: &Groups, peers: &Groups, places: &[i128]) -> Vec<Span> {
        let (mut start, mut end) = (0, 0);
        let mut spans = Vec::with_capacity(partitions.0.last().map_or(0, |last| last.end));
        for (row, (partition, peers)) in (0..).zip(partitions.by_row().zip(peers.by_row())) {
            let within = |position: i64| {
                position.clamp(partition.start as i64, partition.end as i64) as usize
            };
            // The first row at `distance + step` or beyond. The search goes on from the last edge.
            let search = |from: usize, distance: i128, step: i128| {
                let place = places[row as usize];
                // The frame of a NULL key reaches just to its peers.
                let target = if place.abs() == NULL_PLACE {
                    place
                } else {
                    place + distance
                };
                (from.max(partition.start)..partition.end)
                    .find(|&other| places[other] >= target + step)
                    .unwrap_or(partition.end)
            };
            start = match self.start {
                Edge::Partition => partition.start,
                Edge::Peers => peers.start,
                Edge::Rows(offset) => within(row + offset),
                Edge::Distance(distance) => search(start, distance, 0),
            };
            end = match self.end {
                Edge::Partition => partition.end,
                Edge::Peers => peers.end,
                Edge::Rows(offset) => within(row + offset + 1),
                Edge::Distance(distance) => search(end, distance, 1),
            };
            spans.push(Span {
                start: start as u32,
                end: end.max(start) as u32,
            });
        }
        spans
    }
}
