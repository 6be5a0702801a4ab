//! What a clustering looks like, and how good it is.

use rayon::prelude::*;

use crate::Error;
use crate::mean::group_means;
use crate::random::{Random, mix};
use crate::rows::DistinctRows;

/// The most rows that a silhouette is computed on. Its cost grows with their square.
pub const SILHOUETTE_ROWS: usize = 5000;

/// The size, error and centroid of one cluster.
#[derive(Debug, Clone, PartialEq)]
pub struct ClusterSummary {
    /// Its number of rows.
    pub size: usize,
    /// Their squared distances to the centroid, summed, in the space that was clustered.
    pub error: f64,
    /// Their mean, in the columns' own units.
    pub centroid: Vec<f64>,
}

/// Columns, and the space in which their rows are compared. No result depends on the rows' order.
pub struct Space<'a> {
    columns: &'a [&'a [f64]],
    /// What each column is multiplied by.
    scales: Vec<f64>,
    /// The rows in an order that depends only on their values.
    order: Vec<usize>,
    distinct: usize,
}

impl<'a> Space<'a> {
    /// The columns as they are, or each divided by its standard deviation.
    pub fn new(columns: &'a [&'a [f64]], standardize: bool) -> Result<Self, Error> {
        let rows = DistinctRows::new(columns, standardize)?;
        Ok(Self {
            columns,
            scales: rows.scales(),
            order: rows.order(),
            distinct: rows.len(),
        })
    }

    /// What each column is multiplied by before rows are compared.
    pub fn scales(&self) -> &[f64] {
        &self.scales
    }

    /// The number of distinct rows.
    pub fn distinct(&self) -> usize {
        self.distinct
    }

    /// The input row for each row of [`Self::matrix`].
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// All rows, row-major, for another implementation to work on.
    pub fn matrix(&self) -> Vec<f64> {
        self.order.iter().flat_map(|&row| self.point(row)).collect()
    }

    /// The scaled coordinates of one input row.
    fn point(&self, row: usize) -> impl Iterator<Item = f64> {
        self.columns
            .iter()
            .zip(&self.scales)
            .map(move |(column, scale)| column[row] * scale)
    }

    /// The squared distance, after scaling, between two points in the columns' own units.
    fn squared_distance(&self, a: impl Iterator<Item = f64>, b: &[f64]) -> f64 {
        a.zip(b)
            .zip(&self.scales)
            .map(|((a, b), scale)| ((a - b) * scale).powi(2))
            .sum()
    }

    /// Each cluster's summary and its spread, which is the mean distance of its rows from its
    /// centroid.
    fn clusters(&self, labels: &[u32]) -> Vec<(ClusterSummary, f64)> {
        let k = labels.iter().max().map_or(0, |&last| last as usize + 1);
        let means: Vec<Vec<f64>> = self
            .columns
            .iter()
            .map(|column| group_means(column, labels, k))
            .collect();
        let centroid = |cluster: usize| means.iter().map(|means| means[cluster]).collect();
        let mut clusters: Vec<_> = (0..k)
            .map(|cluster| {
                (
                    ClusterSummary {
                        size: 0,
                        error: 0.0,
                        centroid: centroid(cluster),
                    },
                    0.0,
                )
            })
            .collect();

        // Sum in the order of the values, so that the input's order cannot change the rounding.
        for &row in &self.order {
            let (cluster, spread) = &mut clusters[labels[row] as usize];
            let error = self.squared_distance(
                self.columns.iter().map(|column| column[row]),
                &cluster.centroid,
            );
            cluster.size += 1;
            cluster.error += error;
            *spread += error.sqrt();
        }
        clusters
            .iter_mut()
            .for_each(|(cluster, spread)| *spread /= cluster.size as f64);
        clusters
    }

    /// The clusters of `labels`, by number.
    pub fn summaries(&self, labels: &[u32]) -> Vec<ClusterSummary> {
        self.clusters(labels)
            .into_iter()
            .map(|(summary, _)| summary)
            .collect()
    }

    /// The Davies-Bouldin index, lower for better clusters; `None` for fewer than two.
    pub fn davies_bouldin(&self, labels: &[u32]) -> Option<f64> {
        let clusters = self.clusters(labels);

        // For each cluster, find the other that it is least well separated from: the one with the
        // greatest ratio of their summed spreads to the distance between their centroids.
        let worst = clusters.iter().map(|(cluster, spread)| {
            let apart = clusters.iter().map(|(other, other_spread)| {
                (
                    spread + other_spread,
                    self.squared_distance(cluster.centroid.iter().copied(), &other.centroid),
                )
            });
            apart
                .filter(|&(_, distance)| distance > 0.0)
                .map(|(spreads, distance)| spreads / distance.sqrt())
                .fold(0.0, f64::max)
        });
        (clusters.len() > 1).then(|| worst.sum::<f64>() / clusters.len() as f64)
    }

    /// The mean silhouette, from -1 to 1, of at most [`SILHOUETTE_ROWS`] rows that `seed` picks;
    /// `None` if they are all in one cluster.
    pub fn silhouette(&self, labels: &[u32], seed: u64) -> Option<f64> {
        // Shuffle the rows by a seeded hash of their position, and take the first as the sample.
        let salt = Random::new(seed, 0).unit().to_bits();
        let mut drawn: Vec<(u64, usize)> = (0..)
            .zip(&self.order)
            .map(|(position, &row)| (mix(position ^ salt), row))
            .collect();
        drawn.par_sort_unstable();
        let sample: Vec<(usize, Vec<f64>)> = drawn
            .iter()
            .take(SILHOUETTE_ROWS)
            .map(|&(_, row)| {
                (
                    labels[row] as usize,
                    self.columns.iter().map(|column| column[row]).collect(),
                )
            })
            .collect();
        let mut sizes = vec![0.0; sample.iter().map(|(label, _)| label + 1).max()?];
        sample.iter().for_each(|(label, _)| sizes[*label] += 1.0);

        // A row's score compares its mean distance to the rest of its own cluster (`inside`) with
        // its mean distance to the nearest other cluster (`outside`).
        let scores = sample.par_iter().map(|(own_label, point)| {
            let mut sums = vec![0.0; sizes.len()];
            sample.iter().for_each(|(label, other)| {
                sums[*label] += self.squared_distance(point.iter().copied(), other).sqrt()
            });
            let others = (0..sizes.len()).filter(|label| label != own_label && sizes[*label] > 0.0);
            let inside = sums[*own_label] / (sizes[*own_label] - 1.0);
            let outside = others
                .map(|label| sums[label] / sizes[label])
                .reduce(f64::min)?;
            // A cluster of one has no inside to compare, and scores 0.
            Some(if sizes[*own_label] > 1.0 {
                (outside - inside) / inside.max(outside)
            } else {
                0.0
            })
        });
        scores
            .collect::<Option<Vec<f64>>>()
            .map(|scores| scores.iter().sum::<f64>() / scores.len() as f64)
    }
}
