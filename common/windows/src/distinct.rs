//! Aggregates over the distinct values in a span.

use crate::slide::follow;
use crate::timeline::Span;

/// Stands for no class or no position. It is past the end of any vector that it indexes.
const NONE: u32 = u32::MAX;

/// The positions that a top-n aggregate selects from each span, laid out as Arrow lays out lists.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct TopNPositions {
    /// The positions of the first span, ascending, then those of the second, and so on.
    pub positions: Vec<u32>,
    /// How many positions each span has.
    pub lengths: Vec<usize>,
}

/// A dictionary encoding of the values on a timeline. Equal values form a class, and the classes
/// are numbered from 0 in ascending order of their values.
#[derive(Debug)]
pub struct ValueClasses {
    /// The class of the value at each position.
    pub(crate) of: Vec<u32>,
    /// For each class, one position that holds its value.
    pub(crate) examples: Vec<u32>,
}

impl ValueClasses {
    /// Finds the classes, given for each position an integer that orders as its value does.
    pub fn new(ranks: &[i64]) -> Self {
        // Sorting brings equal values together, and each run of them becomes a class.
        let mut sorted: Vec<(i64, u32)> = ranks.iter().copied().zip(0..).collect();
        sorted.sort_unstable_by_key(|&(rank, _)| rank);
        let mut classes = Self {
            of: vec![0; ranks.len()],
            examples: Vec::new(),
        };
        for (class, equal) in (0..).zip(sorted.chunk_by(|a, b| a.0 == b.0)) {
            classes.examples.push(equal[0].1);
            equal
                .iter()
                .for_each(|&(_, position)| classes.of[position as usize] = class);
        }
        classes
    }

    /// How many distinct values each span holds.
    pub fn count(&self, spans: &[Span]) -> Vec<i64> {
        // Count each class's occurrences inside the span as it moves. The number of distinct values
        // changes only when such a count reaches zero or leaves it.
        let mut inside = vec![0_u32; self.examples.len()];
        let mut distinct = 0;
        let mut counts = Vec::with_capacity(spans.len());
        follow(spans, |_, leaving, entering| {
            for &class in &self.of[leaving] {
                inside[class as usize] -= 1;
                distinct -= i64::from(inside[class as usize] == 0);
            }
            for &class in &self.of[entering] {
                distinct += i64::from(inside[class as usize] == 0);
                inside[class as usize] += 1;
            }
            counts.push(distinct);
        });
        counts
    }

    /// In each span, the last occurrences of its last `n` distinct values.
    pub fn last(&self, spans: &[Span], n: usize) -> TopNPositions {
        last_distinct(self.examples.len(), |position| self.of[position], spans, n)
    }

    /// In each span, the first occurrences of its first `n` distinct values: [`Self::last`] with
    /// time running backwards.
    pub fn first(&self, spans: &[Span], n: usize) -> TopNPositions {
        let len = self.of.len() as u32;

        // Mirror the timeline. The spans are reversed too, so that they still move forward.
        let mirrored: Vec<Span> = spans
            .iter()
            .rev()
            .map(|span| Span {
                start: len - span.end,
                end: len - span.start,
            })
            .collect();
        let mut top_n = last_distinct(
            self.examples.len(),
            |position| self.of[len as usize - 1 - position],
            &mirrored,
            n,
        );

        // Mirror the answer back.
        top_n.lengths.reverse();
        top_n.positions.reverse();
        top_n
            .positions
            .iter_mut()
            .for_each(|position| *position = len - 1 - *position);
        top_n
    }
}

/// For each span, the last occurrences of its last `n` distinct values.
///
/// The classes are kept in a doubly linked list, as in an LRU cache: each event moves its class to
/// the head. The answer for a span is then the first `n` entries of the list, less those whose
/// latest occurrence is before the span. So an event that leaves needs no work.
fn last_distinct(
    classes: usize,
    class_at: impl Fn(usize) -> u32,
    spans: &[Span],
    n: usize,
) -> TopNPositions {
    /// A class's entry in the list: its latest position, and the classes next to it.
    #[derive(Clone, Copy)]
    struct RecencyLink {
        position: u32,
        older: u32,
        newer: u32,
    }
    let mut links = vec![
        RecencyLink {
            position: NONE,
            older: NONE,
            newer: NONE
        };
        classes
    ];
    let mut newest = NONE;
    let mut top_n = TopNPositions::default();
    follow(spans, |span, _, entering| {
        for position in entering {
            let class = class_at(position);
            if class != newest {
                // Unlink the class by joining its two neighbours. `get_mut(NONE)` finds nothing,
                // which covers the ends of the list and a class that is not in it yet.
                let RecencyLink { older, newer, .. } = links[class as usize];
                if let Some(link) = links.get_mut(older as usize) {
                    link.newer = newer;
                }
                if let Some(link) = links.get_mut(newer as usize) {
                    link.older = older;
                }

                // Put it at the head.
                if let Some(link) = links.get_mut(newest as usize) {
                    link.newer = class;
                }
                links[class as usize] = RecencyLink {
                    position: NONE,
                    older: newest,
                    newer: NONE,
                };
                newest = class;
            }
            links[class as usize].position = position as u32;
        }

        // Read the answer from the head, newest first, and then turn it into ascending order.
        let by_age = std::iter::successors(links.get(newest as usize), |link| {
            links.get(link.older as usize)
        });
        let first = top_n.positions.len();
        top_n.positions.extend(
            by_age
                .map(|link| link.position)
                .take_while(|&position| position >= span.start)
                .take(n),
        );
        top_n.positions[first..].reverse();
        top_n.lengths.push(top_n.positions.len() - first);
    });
    top_n
}
