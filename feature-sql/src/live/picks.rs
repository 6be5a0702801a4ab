//! Aggregates that give some of their values back. Each is the least or the greatest few by some rank,
//! which does not depend on the order in which events arrive.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use tarn_common::Result;
use tarn_common::convert::comparable;
use tarn_common::rows::{encode_rows, payload};
use tarn_windows::{Summary, Window, nearest_rank};

use super::lane::{Events, Lane, lane};
use crate::define::Aggregate;

/// Bytes that order as the rows of `columns` do, NULL first.
pub fn ranked<'a>(columns: impl Iterator<Item = &'a ArrayRef>) -> Result<Rows> {
    let columns: Vec<ArrayRef> = columns.map(comparable).collect();
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    Ok(RowConverter::new(fields)?.convert_columns(&columns)?)
}

/// A rank, and then a value as a cell.
#[derive(Clone)]
struct Pick(Arc<[u8]>, usize);

impl Pick {
    fn rank(&self) -> &[u8] {
        &self.0[..self.1]
    }

    fn cell(&self) -> &[u8] {
        &self.0[self.1..]
    }
}

fn picks(values: &ArrayRef, mut rank: impl FnMut(usize, &mut Vec<u8>)) -> Result<impl Iterator<Item = Pick>> {
    let mut bytes = Vec::new();
    Ok(encode_rows(std::slice::from_ref(values))?.into_iter().enumerate().map(move |(index, cell)| {
        bytes.clear();
        rank(index, &mut bytes);
        let length = bytes.len();
        bytes.extend(cell);
        Pick(bytes.as_slice().into(), length)
    }))
}

fn by_value(values: &ArrayRef) -> Result<Vec<Pick>> {
    let ranks = ranked([values].into_iter())?;
    Ok(picks(values, |index, rank| rank.extend(ranks.row(index).data()))?.collect())
}

fn by_time(values: &ArrayRef, rows: &[u32], events: &Events) -> Result<Vec<Pick>> {
    let rank = |index: usize, rank: &mut Vec<u8>| {
        let row = rows[index] as usize;
        rank.extend((events.times.value(row) ^ i64::MIN).to_be_bytes());
        events.ties.iter().for_each(|ties| rank.extend(ties.row(row).data()));
    };
    Ok(picks(values, rank)?.collect())
}

/// At most `limit` picks, the best first.
#[derive(Clone)]
struct Best {
    picks: Vec<Pick>,
    limit: u32,
    is_greatest: bool,
    is_distinct: bool,
}

impl Summary for Best {
    fn absorb(&mut self, other: &Self) {
        for pick in &other.picks {
            let at = self.picks.partition_point(|own| {
                if self.is_greatest { own.rank() >= pick.rank() } else { own.rank() <= pick.rank() }
            });
            if at >= self.limit as usize {
                break;
            }
            match self.is_distinct.then(|| self.picks.iter().position(|own| own.cell() == pick.cell())).flatten() {
                Some(same) if same < at => continue,
                Some(same) => drop(self.picks.remove(same)),
                None => self.picks.truncate(self.limit as usize - 1),
            }
            self.picks.insert(at, pick.clone());
        }
    }
}

/// Every pick, in no order.
#[derive(Clone)]
struct All(Vec<Pick>);

impl Summary for All {
    const IS_SMALL: bool = false;

    fn absorb(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }
}

pub fn lane_for(aggregate: Aggregate, window: Window) -> Box<dyn Lane> {
    let alone = |pick: &Pick| Ok(payload(pick.cell())?.map(<[u8]>::to_vec));
    let (limit, is_greatest, is_distinct) = match aggregate {
        Aggregate::Min | Aggregate::First { .. } => (1, false, false),
        Aggregate::Max | Aggregate::Last { .. } => (1, true, false),
        Aggregate::FirstN(n) => (n, false, false),
        Aggregate::LastN(n) => (n, true, false),
        Aggregate::FirstDistinct(n) => (n, false, true),
        Aggregate::LastDistinct(n) => (n, true, true),
        _ => {
            let lift = |values: &ArrayRef, _: &[u32], _: &Events| {
                Ok(by_value(values)?.into_iter().map(|pick| All(vec![pick])).collect())
            };
            return lane(window, lift, move |all| match (aggregate, all.map_or(Vec::new(), |All(all)| all)) {
                (Aggregate::ApproxPercentile(_), all) if all.is_empty() => Ok(None),
                (Aggregate::ApproxPercentile(fraction), mut all) => {
                    let place = nearest_rank(fraction, all.len() as u32) as usize - 1;
                    alone(all.select_nth_unstable_by(place, |a, b| a.rank().cmp(b.rank())).1)
                }
                (_, all) => {
                    Ok(Some((all.iter().map(Pick::rank).collect::<HashSet<_>>().len() as u64).to_le_bytes().into()))
                }
            });
        }
    };
    let lift = move |values: &ArrayRef, rows: &[u32], events: &Events| {
        let picks = match aggregate {
            Aggregate::Min | Aggregate::Max => by_value(values),
            _ if is_distinct => by_time(&comparable(values), rows, events),
            _ => by_time(values, rows, events),
        };
        Ok(picks?
            .into_iter()
            .map(|pick| Best { picks: vec![pick], limit: limit as u32, is_greatest, is_distinct })
            .collect())
    };
    lane(window, lift, move |best| {
        let mut picks = best.map_or(Vec::new(), |best| best.picks);
        if !aggregate.gives_array() {
            return picks.first().map_or(Ok(None), alone);
        }
        if is_greatest {
            picks.reverse();
        }
        Ok(Some(picks.iter().flat_map(Pick::cell).copied().collect()))
    })
}
