//! Aggregates over the distinct values in a span.

use crate::slide::follow;
use crate::timeline::Span;

const NONE: u32 = u32::MAX;

/// Some positions for each span.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Picks {
    /// Those of the first span, ascending, then those of the second, and so on.
    pub positions: Vec<u32>,
    /// How many each span has.
    pub lengths: Vec<usize>,
}

/// The value at each position, as its place among the distinct values in ascending order.
#[derive(Debug)]
pub struct Classes {
    pub(crate) of: Vec<u32>,
    /// A position of each class.
    pub(crate) examples: Vec<u32>,
}

impl Classes {
    /// Classes of the values that these ranks order.
    pub fn new(ranks: &[i64]) -> Self {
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
        let (mut inside, mut distinct, mut counts) = (
            vec![0_u32; self.examples.len()],
            0,
            Vec::with_capacity(spans.len()),
        );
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
    pub fn last(&self, spans: &[Span], n: usize) -> Picks {
        latest(self.examples.len(), |position| self.of[position], spans, n)
    }

    /// In each span, the first occurrences of its first `n` distinct values: [`Self::last`] with
    /// time running backwards.
    pub fn first(&self, spans: &[Span], n: usize) -> Picks {
        let len = self.of.len() as u32;
        let mirrored: Vec<Span> = spans
            .iter()
            .rev()
            .map(|span| Span {
                start: len - span.end,
                end: len - span.start,
            })
            .collect();
        let mut picks = latest(
            self.examples.len(),
            |position| self.of[len as usize - 1 - position],
            &mirrored,
            n,
        );
        picks.lengths.reverse();
        picks.positions.reverse();
        picks
            .positions
            .iter_mut()
            .for_each(|position| *position = len - 1 - *position);
        picks
    }
}

/// Keeps the classes in a list by their latest occurrence, and reads each answer off its head.
fn latest(classes: usize, class_at: impl Fn(usize) -> u32, spans: &[Span], n: usize) -> Picks {
    #[derive(Clone, Copy)]
    struct Link {
        position: u32,
        older: u32,
        newer: u32,
    }
    let mut links = vec![
        Link {
            position: NONE,
            older: NONE,
            newer: NONE
        };
        classes
    ];
    let (mut newest, mut picks) = (NONE, Picks::default());
    follow(spans, |span, _, entering| {
        for position in entering {
            let class = class_at(position);
            if class != newest {
                // NONE indexes nothing, so the ends of the list need no test of their own.
                let Link { older, newer, .. } = links[class as usize];
                links
                    .get_mut(older as usize)
                    .into_iter()
                    .for_each(|link| link.newer = newer);
                links
                    .get_mut(newer as usize)
                    .into_iter()
                    .for_each(|link| link.older = older);
                links
                    .get_mut(newest as usize)
                    .into_iter()
                    .for_each(|link| link.newer = class);
                links[class as usize] = Link {
                    position: NONE,
                    older: newest,
                    newer: NONE,
                };
                newest = class;
            }
            links[class as usize].position = position as u32;
        }
        let by_age = std::iter::successors(links.get(newest as usize), |link| {
            links.get(link.older as usize)
        });
        let first = picks.positions.len();
        picks.positions.extend(
            by_age
                .map(|link| link.position)
                .take_while(|&position| position >= span.start)
                .take(n),
        );
        picks.positions[first..].reverse();
        picks.lengths.push(picks.positions.len() - first);
    });
    picks
}
