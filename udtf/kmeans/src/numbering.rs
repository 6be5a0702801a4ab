//! Cluster numbers that mean the same on every run.

use crate::mean::group_means;

/// Renumbers the clusters from 0 by the first column of their centroids, then the second, and so
/// on. A label that no row carries takes no number.
pub fn number_by_centroid(columns: &[&[f64]], labels: &mut [u32]) {
    let Some(k) = labels.iter().max().map(|&last| last as usize + 1) else {
        return;
    };

    // List the clusters in use, each with the coordinates of its centroid that are known so far.
    let mut used = vec![false; k];
    labels.iter().for_each(|&label| used[label as usize] = true);
    let mut order: Vec<(Vec<f64>, usize)> = (0..k)
        .filter(|&c| used[c])
        .map(|c| (Vec::new(), c))
        .collect();

    // The first column nearly always decides, so later means are computed only on a tie.
    for column in columns {
        let means = group_means(column, labels, k);
        order
            .iter_mut()
            .for_each(|(centroid, cluster)| centroid.push(means[*cluster]));
        order.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        if order.windows(2).all(|pair| pair[0].0 != pair[1].0) {
            break;
        }
    }

    // A cluster's new number is its place in that order.
    let mut numbers = vec![0; k];
    for (number, (_, cluster)) in order.iter().enumerate() {
        numbers[*cluster] = number as u32;
    }
    labels
        .iter_mut()
        .for_each(|label| *label = numbers[*label as usize]);
}
