//! What the labels ask for, so that other events are dropped early or never read.

use std::sync::Arc;

use datafusion::arrow::compute::{max, min};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use tarn_windows::{Frame, Micros};

use super::buckets::Keyed;
use super::keys::holding;
use super::{MeasureGroup, OwnLabels};

/// The size of the key filter. It fits the second-level cache, and helps up to about as many keys
/// as it has bits.
const BITS: usize = 1 << 20;

/// A Bloom filter of the labels' keys, which sets one bit for each key's hash.
#[derive(Clone)]
pub struct KeyFilter([u64; BITS / 64]);

impl KeyFilter {
    /// False only if no label has a key with this hash.
    #[inline]
    pub fn may_hold(&self, hash: u64) -> bool {
        let (word, bit) = word_and_bit(hash);
        self.0[word] & bit != 0
    }
}

/// The keys and times of some labels.
#[derive(Clone)]
pub struct Demand {
    keys: Box<KeyFilter>,
    earliest: Micros,
    latest: Micros,
}

impl Demand {
    pub fn new() -> Self {
        Self {
            keys: Box::new(KeyFilter([0; BITS / 64])),
            earliest: Micros::MAX,
            latest: Micros::MIN,
        }
    }

    /// What the labels that a join makes for itself may ask for.
    pub fn of_own_labels(labels: &OwnLabels) -> Self {
        let [earliest, latest] = match labels {
            OwnLabels::At(time) => [*time; 2],
            OwnLabels::WindowEnds(ends) => {
                [ends.first, ends.last].map(|end| end.saturating_add(ends.delay))
            }
        };
        Self {
            keys: Box::new(KeyFilter([u64::MAX; BITS / 64])),
            earliest,
            latest,
        }
    }

    pub fn add(&mut self, labels: &Keyed) {
        labels
            .hashes
            .iter()
            .map(|&hash| word_and_bit(hash))
            .for_each(|(word, bit)| self.keys.0[word] |= bit);
        self.earliest = self
            .earliest
            .min(min(labels.times()).unwrap_or(Micros::MAX));
        self.latest = self.latest.max(max(labels.times()).unwrap_or(Micros::MIN));
    }

    pub fn merge(&mut self, other: &Self) {
        self.keys
            .0
            .iter_mut()
            .zip(&other.keys.0)
            .for_each(|(word, other)| *word |= other);
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
    }

    pub fn keys(&self) -> &KeyFilter {
        &self.keys
    }

    /// The times that some window of `group` can hold.
    pub fn frame(&self, group: &MeasureGroup) -> Frame {
        let measured = group.measures.iter().map(|measure| Frame {
            start: measure.window.frame(self.earliest).start,
            end: measure.window.frame(self.latest).end,
        });
        let Some(OwnLabels::WindowEnds(ends)) = &group.own_labels else {
            return span(measured);
        };
        // The events of the first group also make the labels of the others.
        let labelled = ends.reaches.iter().map(|reach| Frame {
            start: ends.first.saturating_sub(reach.duration),
            end: ends.last,
        });
        span(measured.chain(labelled))
    }
}

/// The index of the filter's word for `hash`, and the mask of its bit in that word.
#[inline]
fn word_and_bit(hash: u64) -> (usize, u64) {
    let index = (hash >> 30) as usize % BITS;
    (index / 64, 1 << (index % 64))
}

/// The least frame that covers all of `frames`.
pub fn span(frames: impl Iterator<Item = Frame>) -> Frame {
    frames.fold(
        Frame {
            start: Micros::MAX,
            end: Micros::MIN,
        },
        |all, frame| Frame {
            start: all.start.min(frame.start),
            end: all.end.max(frame.end),
        },
    )
}

/// A condition on a time column that holds for at least the events inside `frame`.
pub fn predicate(
    time: &Arc<dyn PhysicalExpr>,
    data_type: &DataType,
    frame: Frame,
) -> Arc<dyn PhysicalExpr> {
    let bounds = [(Operator::GtEq, frame.start), (Operator::LtEq, frame.end)];
    conjunction(bounds.into_iter().filter_map(|(operator, t)| {
        Some(Arc::new(BinaryExpr::new(
            Arc::clone(time),
            operator,
            lit(holding(data_type, t)?),
        )) as _)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_covers_the_gaps_between_its_frames() {
        let frames = [Frame { start: 5, end: 9 }, Frame { start: -3, end: 1 }];
        assert_eq!(span(frames.into_iter()), Frame { start: -3, end: 9 });
    }
}
