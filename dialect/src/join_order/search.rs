//! Estimates the size of each join, and searches for an order with small intermediate results.

use std::collections::BTreeMap;

use super::graph::{InputSet, JoinGraph, JoinTree};
use super::sizes::{FILTER_SELECTIVITY, Sizes};

/// How many times cheaper a new order must seem. The estimates are rough, and a skewed key that
/// the sample has missed can cost far more than a small gain is worth.
const REQUIRED_GAIN: f64 = 4.0;

/// How many first joins the search tries. The smallest may be of two small tables that together
/// multiply the rows of a large one.
const FIRST_JOINS: usize = 3;

/// What the size of a join of any inputs follows from.
pub struct Estimates {
    /// The number of rows of each input.
    rows: Vec<f64>,
    /// For each pair of inputs that has keys, the share of the pairs of rows that match.
    keys: BTreeMap<InputSet, f64>,
    /// The inputs of each other condition.
    filters: Vec<InputSet>,
}

impl Estimates {
    /// Returns `None` if the size of an input is not known.
    pub fn of(graph: &JoinGraph, sizes: &Sizes) -> Option<Self> {
        let input = |set: InputSet| &graph.inputs[set.trailing_zeros() as usize];

        // A row matches those with its own key, among the keys of the side that has more. Several
        // keys together have no more combinations than the larger table has rows.
        let mut keys = BTreeMap::new();
        for [a, b] in &graph.keys {
            let [left, right] = [a, b].map(|key| sizes.of_key(input(key.inputs), &key.expr));
            let (left, right) = left.zip(right)?;
            let share: &mut f64 = keys.entry(a.inputs | b.inputs).or_insert(1.0);
            *share /= left.distinct.max(right.distinct);
            *share = share.max(left.rows.max(right.rows).recip());
        }
        let rows = graph.inputs.iter().map(|input| sizes.rows(input));
        Some(Self {
            rows: rows.collect::<Option<_>>()?,
            keys,
            filters: graph.filters.iter().map(|term| term.inputs).collect(),
        })
    }

    /// The number of rows that joining `inputs` gives.
    fn rows(&self, inputs: InputSet) -> f64 {
        let is_within = |set: InputSet| set & !inputs == 0;
        let rows = (0..)
            .zip(&self.rows)
            .filter(|(index, _)| is_within(1 << index));
        let keys = self.keys.iter().filter(|(pair, _)| is_within(**pair));
        let filters = self.filters.iter().filter(|set| is_within(**set));
        let factors = rows
            .map(|(_, rows)| rows)
            .chain(keys.map(|(_, share)| share));
        factors
            .chain(filters.map(|_| &FILTER_SELECTIVITY))
            .product::<f64>()
            .max(1.0)
    }

    /// The pairs of rows that joining two sets of inputs compares.
    fn pairs(&self, left: InputSet, right: InputSet) -> f64 {
        let between = self
            .keys
            .iter()
            .filter(|(pair, _)| *pair & left != 0 && *pair & right != 0);
        self.rows(left) * self.rows(right) * between.map(|(_, share)| share).product::<f64>()
    }

    /// The rows that all joins of `order` read, and the pairs that they compare.
    fn cost(&self, order: &JoinTree) -> f64 {
        let JoinTree::Join(sides) = order else {
            return 0.0;
        };
        let read = sides
            .iter()
            .map(|side| self.cost(side) + self.rows(side.inputs()));
        read.sum::<f64>() + self.pairs(sides[0].inputs(), sides[1].inputs())
    }

    /// An order that is clearly cheaper than `written`, if the greedy search finds one.
    pub fn better_order(&self, written: &JoinTree) -> Option<JoinTree> {
        let orders = (0..FIRST_JOINS).filter_map(|first| self.greedy_order(first));
        orders
            .min_by(|a, b| self.cost(a).total_cmp(&self.cost(b)))
            .filter(|order| REQUIRED_GAIN * self.cost(order) < self.cost(written))
    }

    /// Makes the smallest join again and again, but begins with the one of rank `first`.
    fn greedy_order(&self, mut first: usize) -> Option<JoinTree> {
        let mut parts = Vec::from_iter((0..self.rows.len()).map(JoinTree::Input));
        while parts.len() > 1 {
            // Parts without a key between them are joined last, since they pair all rows.
            let rank = |(a, b): (usize, usize)| {
                let [left, right] = [a, b].map(|part| parts[part].inputs());
                let has_key = self
                    .keys
                    .keys()
                    .any(|pair| pair & left != 0 && pair & right != 0);
                (!has_key, self.pairs(left, right).to_bits())
            };
            let mut pairs =
                Vec::from_iter((0..parts.len()).flat_map(|b| (0..b).map(move |a| (a, b))));
            pairs.sort_by_cached_key(|&pair| rank(pair));
            let &(a, b) = pairs.get(std::mem::take(&mut first))?;

            // The smaller side is the one that is held in memory.
            let mut sides = [parts.remove(b), parts.remove(a)];
            sides.sort_by(|a, b| self.rows(a.inputs()).total_cmp(&self.rows(b.inputs())));
            parts.push(JoinTree::Join(Box::new(sides)));
        }
        parts.pop()
    }
}
