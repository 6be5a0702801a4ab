//! Exact quantiles of spans that move forward.

use crate::distinct::ValueClasses;
use crate::slide::follow;
use crate::timeline::Span;

/// Each level of the tree of counts resolves this many bits of a class number, so a node has 32
/// children.
const BITS: usize = 5;

/// The rank, from 1 for the least, of the first of `count` sorted values that has `fraction` of
/// them at or below it.
pub fn nearest_rank(fraction: f64, count: u32) -> u32 {
    // 0.07 * 100 is a hair above 7, and must not round up to 8.
    ((fraction * f64::from(count) * (1.0 - 4.0 * f64::EPSILON)).ceil() as u32)
        .clamp(1, count.max(1))
}

/// For each span, a position whose value is the least that has `fraction` of the span at or below
/// it (the nearest rank).
///
/// The values inside the span are counted in a shallow tree. That is cheap to update and dearer to
/// search, which suits the usual case of many more events than spans.
pub fn quantiles(classes: &ValueClasses, spans: &[Span], fraction: f64) -> Vec<Option<u32>> {
    // Level 0 has a count for each class. Each level above has one for every 32 of the level below.
    let depth = (classes.examples.len().max(2).ilog2() as usize + 1).div_ceil(BITS);
    let mut levels: Vec<Vec<u32>> = (0..depth)
        .map(|level| vec![0; (classes.examples.len() >> (level * BITS)) + 1])
        .collect();
    let mut results = Vec::with_capacity(spans.len());
    follow(spans, |span, leaving, entering| {
        // Bring the counts from the previous span to this one.
        for (level, counts) in levels.iter_mut().enumerate() {
            classes.of[leaving.clone()]
                .iter()
                .for_each(|&class| counts[class as usize >> (level * BITS)] -= 1);
            classes.of[entering.clone()]
                .iter()
                .for_each(|&class| counts[class as usize >> (level * BITS)] += 1);
        }

        // Descend from the top. On each level, skip the nodes whose values all come before the
        // wanted rank, and enter the first that is left. The node reached on level 0 is the class.
        results.push((!span.is_empty()).then(|| {
            let mut rank = nearest_rank(fraction, span.len());
            let mut node = 0;
            for counts in levels.iter().rev() {
                node <<= BITS;
                while counts[node] < rank {
                    rank -= counts[node];
                    node += 1;
                }
            }
            classes.examples[node]
        }));
    });
    results
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_rank_is_not_raised_by_a_rounding_error() {
        assert_eq!(nearest_rank(0.07, 100), 7);
        assert_eq!(nearest_rank(0.071, 100), 8);
        assert_eq!(nearest_rank(0.0, 100), 1);
        assert_eq!(nearest_rank(1.0, 100), 100);
    }
}
