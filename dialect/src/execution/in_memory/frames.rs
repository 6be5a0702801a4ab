//! The frame of each row, as positions among the rows of whole partitions.

use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::partition;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use tarn_windows::Span;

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
}

/// A frame whose edges take no search.
#[derive(Clone, Copy)]
pub struct Frame {
    pub start: Edge,
    pub end: Edge,
}

impl Frame {
    pub fn of(frame: &WindowFrame) -> Option<Self> {
        let counts_rows = frame.units == WindowFrameUnits::Rows;
        let rows = |count: &ScalarValue| match count {
            ScalarValue::UInt64(Some(count)) if counts_rows => {
                Some((*count).min(u32::MAX.into()) as i64)
            }
            _ => None,
        };
        let edge = |bound: &WindowFrameBound| match bound {
            _ if bound.is_unbounded() => Some(Edge::Partition),
            WindowFrameBound::CurrentRow if counts_rows => Some(Edge::Rows(0)),
            WindowFrameBound::CurrentRow => Some(Edge::Peers),
            WindowFrameBound::Preceding(count) => Some(Edge::Rows(-rows(count)?)),
            WindowFrameBound::Following(count) => Some(Edge::Rows(rows(count)?)),
        };
        Some(Self {
            start: edge(&frame.start_bound)?,
            end: edge(&frame.end_bound)?,
        })
    }

    pub fn has_peers(self) -> bool {
        self.start == Edge::Peers || self.end == Edge::Peers
    }

    /// The frame of each row. Neither their starts nor their ends ever move back.
    pub fn spans(self, partitions: &Groups, peers: &Groups) -> Vec<Span> {
        let mut spans = Vec::with_capacity(partitions.0.last().map_or(0, |last| last.end));
        for (row, (partition, peers)) in (0..).zip(partitions.by_row().zip(peers.by_row())) {
            let within = |position: i64| {
                position.clamp(partition.start as i64, partition.end as i64) as usize
            };
            let start = match self.start {
                Edge::Partition => partition.start,
                Edge::Peers => peers.start,
                Edge::Rows(offset) => within(row + offset),
            };
            let end = match self.end {
                Edge::Partition => partition.end,
                Edge::Peers => peers.end,
                Edge::Rows(offset) => within(row + offset + 1),
            };
            spans.push(Span {
                start: start as u32,
                end: end.max(start) as u32,
            });
        }
        spans
    }
}
