//! The few clusters that a point could move to.

use std::ops::Range;
use std::sync::OnceLock;

use super::coarse::CoarseCentres;
use crate::points::Points;
use crate::real::Real;
use crate::simd::{Centres, distances_to};

pub const LENGTH: usize = 8;

/// The cheapest clusters for a point at its last pass over all centres, the cheapest first.
#[derive(Clone, Copy, Default)]
pub struct Shortlist {
    pub clusters: [u32; LENGTH],
    /// The point need not be measured until the distances that those centres have ever moved add up
    /// to this.
    pub due: f64,
    /// The list need not be renewed until the [`Ranking::drift`] reaches this.
    pub expires: f64,
}

/// Makes shortlists from all centres. A cluster's cost is its squared distance times its factor.
pub struct Ranking<'a, T> {
    points: &'a Points<T>,
    centres: &'a [T],
    factors: Vec<T>,
    /// By how much any point's margin over any centre may have shrunk since the first pass.
    drift: f64,
    coarse: Option<CoarseCentres>,
    exact: OnceLock<Centres<T>>,
}

impl<'a, T: Real> Ranking<'a, T> {
    pub fn new(points: &'a Points<T>, centres: &'a [T], factors: Vec<T>, drift: f64) -> Self {
        Self {
            points,
            centres,
            factors,
            drift,
            coarse: pulp::Arch::new().dispatch(
                #[inline(always)]
                || CoarseCentres::new(centres, points.dims),
            ),
            exact: OnceLock::new(),
        }
    }

    /// Renews those of the `shortlists` of `rows` that have expired.
    #[inline(always)]
    pub fn renew(&self, rows: Range<usize>, shortlists: &mut [Shortlist]) {
        let first = rows.start;
        let expired =
            Vec::from_iter(rows.filter(|row| shortlists[row - first].expires <= self.drift));

        // A list from coarse bounds will do if its first cluster beats the bounds of all that it lacks.
        let mut unsure = Vec::new();
        match &self.coarse {
            None => unsure = expired,
            Some(coarse) => coarse.lower_bounds(
                self.points,
                &expired,
                #[inline(always)]
                |row, bounds| {
                    let (shortlist, is_sure) = self.shortlist(row, bounds);
                    shortlists[row - first] = shortlist;
                    unsure.extend((!is_sure).then_some(row));
                },
            ),
        }
        if unsure.is_empty() {
            return;
        }

        let exact = self.exact.get_or_init(|| {
            Centres::new(
                &Vec::from_iter(self.centres.iter().map(|x| x.to_f64())),
                self.points.dims,
            )
        });
        let mut distances = Vec::new();
        for rows in unsure.chunks(32) {
            exact.distances(self.points, rows.iter().copied(), &mut distances);
            for (row, distances) in rows.iter().zip(distances.chunks_exact_mut(exact.width())) {
                shortlists[row - first] = self.shortlist(*row, distances).0;
            }
        }
    }

    /// The shortlist of a point, and whether its first cluster is cheaper than any that it lacks.
    #[inline(always)]
    fn shortlist(&self, row: usize, bounds: &mut [T]) -> (Shortlist, bool) {
        let (clusters, last) = self.cheapest(bounds);
        let [distance] = distances_to(self.points.row(row), self.centres, &[clusters[0]]);
        let first = distance * self.factors[clusters[0] as usize];
        let margin = last.to_f64().max(0.0).sqrt() - first.to_f64().sqrt();
        (
            Shortlist {
                clusters,
                due: 0.0,
                expires: self.drift + margin,
            },
            margin >= 0.0,
        )
    }

    /// The cheapest clusters, and the cost of the last of them.
    #[inline(always)]
    fn cheapest(&self, distances: &mut [T]) -> ([u32; LENGTH], T) {
        let costs = &mut distances[..self.factors.len()];
        costs
            .iter_mut()
            .zip(&self.factors)
            .for_each(|(cost, &factor)| *cost = *cost * factor);

        // Deal the costs into as many heaps as the list is long. No cost above the greatest of their
        // minimums can be on it, which rules out most.
        let (groups, _) = costs.as_chunks::<LENGTH>();
        let mut minimums = [T::INFINITY; LENGTH];
        for group in groups {
            for lane in 0..LENGTH {
                minimums[lane] = if group[lane] < minimums[lane] {
                    group[lane]
                } else {
                    minimums[lane]
                };
            }
        }
        let mut limit = minimums
            .into_iter()
            .fold(minimums[0], |a, b| if b > a { b } else { a });

        // Insert the others in order.
        let mut best = [(T::INFINITY, 0); LENGTH];
        for (first, group) in (0..).step_by(32).zip(costs.chunks(32)) {
            let mut passing = (0..).zip(group).fold(0_u32, |mask, (lane, &cost)| {
                mask | u32::from(cost <= limit) << lane
            });
            while passing != 0 {
                let lane = passing.trailing_zeros();
                passing &= passing - 1;
                let mut entry = (group[lane as usize], first + lane);
                for slot in &mut best {
                    let is_less = entry.0 < slot.0;
                    (*slot, entry) =
                        std::hint::select_unpredictable(is_less, (entry, *slot), (*slot, entry));
                }
            }
            limit = if best[LENGTH - 1].0 < limit {
                best[LENGTH - 1].0
            } else {
                limit
            };
        }
        (best.map(|(_, cluster)| cluster), best[LENGTH - 1].0)
    }
}
