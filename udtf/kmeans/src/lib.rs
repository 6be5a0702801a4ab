//! The k-means kernel of Tarn: columns of numbers in, a cluster number for each row out.
//!
//! [`cluster`] takes the data through these steps:
//!
//! 1. `rows` merges equal rows and orders the rest by a hash of their values. Every later step
//!    works in that order and in fixed chunks, so neither input order nor thread count matters.
//! 2. `sample` draws weighted samples of a large input that keep its small, far clusters.
//! 3. `search` runs the restarts (`seed`, then `lloyd`) on the smallest sample, lets `improve`
//!    move the centres that Lloyd's algorithm left stuck, and carries the best up to all rows.
//!    For many clusters in many dimensions, `large` repairs one try instead.
//! 4. `numbering` orders the clusters by their centroids.
//!
//! [`gaussian_mixture`] starts from those clusters, and goes on in `mixture`. [`dbscan`] is in
//! `density`.
//!
//! All searches for the nearest centre go through `simd`. Work runs on the current rayon pool.
//!
//! ```
//! let age = [25.0, 61.0, 23.0, 60.0];
//! let options = tarn_kmeans::KMeansOptions::new(2);
//! assert_eq!(tarn_kmeans::cluster(&[&age], &options, &|| false), Ok(vec![0, 1, 0, 1]));
//! ```

mod density;
mod error;
mod improve;
mod large;
mod lloyd;
mod margins;
mod mean;
mod mixture;
mod numbering;
mod options;
mod points;
mod quality;
mod random;
mod real;
mod rows;
mod sample;
mod search;
mod seed;
mod simd;

pub use density::dbscan;
pub use mean::mean;
pub use numbering::number_by_centroid;
pub use quality::{ClusterSummary, SILHOUETTE_ROWS, Space};

pub use error::Error;
pub use options::KMeansOptions;
use options::Stop;
use rows::DistinctRows;

/// Inputs of up to this many numbers gain nothing from single precision.
const ALWAYS_DOUBLE: usize = 4096;

/// Returns each row's cluster. Clusters are numbered from 0 in the order of their centroids.
///
/// `stop` is called between steps, and the work ends with [`Error::Stopped`] once it returns true.
pub fn cluster(columns: &[&[f64]], options: &KMeansOptions, stop: Stop) -> Result<Vec<u32>, Error> {
    label_rows(columns, options, |rows, k| {
        // Single precision is quicker, so try it first. The search gives no labels if it was too
        // coarse for this data.
        if rows.len() * columns.len() > ALWAYS_DOUBLE
            && let Some(labels) = search::search(&rows.points::<f32>(), k, options, stop)?
        {
            return Ok(labels);
        }
        Ok(search::search(&rows.points::<f64>(), k, options, stop)?.unwrap_or_default())
    })
}

/// Like [`cluster`], with another implementation doing the search.
///
/// `fit` gets every row (row-major, shifted and scaled, in an order that depends only on the
/// values) and k, and returns k centres in the same form. Lloyd's algorithm then settles them, so
/// that each row is in the cluster of its nearest centroid.
pub fn cluster_with<E: From<Error>>(
    columns: &[&[f64]],
    options: &KMeansOptions,
    stop: Stop,
    fit: impl FnOnce(Vec<f64>, usize) -> Result<Vec<f64>, E>,
) -> Result<Vec<u32>, E> {
    label_rows(columns, options, |rows, k| {
        let points = rows.points::<f64>();

        // The other implementation takes no weights, so repeat each point as often as it occurs.
        let mut matrix = Vec::new();
        for (index, &copies) in points.weights.iter().enumerate() {
            (0..copies as usize).for_each(|_| matrix.extend_from_slice(points.row(index)));
        }
        let centres = fit(matrix, k)?;
        if centres.len() != k * points.dims {
            return Err(Error::Shape.into());
        }
        let limits = lloyd::Limits {
            iterations: options.max_iterations,
            tolerance: 0.0,
            stop,
        };
        Ok(lloyd::lloyd(&points, centres, limits)?.labels)
    })
}

/// Fits a mixture of at most `k` Gaussians, starting from the clusters of k-means. Returns each
/// row's most likely component, numbered as [`cluster`] does, and its probability.
pub fn gaussian_mixture(
    columns: &[&[f64]],
    options: &KMeansOptions,
    stop: Stop,
) -> Result<(Vec<u32>, Vec<f64>), Error> {
    let mut probabilities = None;
    let labels = label_rows(columns, options, |rows, k| {
        let points = rows.points::<f64>();
        let start = search::search(&points, k, options, stop)?.unwrap_or_default();
        let likeliest = mixture::fit(&points, &start, k, stop)?;
        let distinct_rows = rows.spread(&Vec::from_iter(0..rows.len() as u32));
        let of_row = |&row: &u32| likeliest[row as usize].1;
        probabilities = Some(distinct_rows.iter().map(of_row).collect());
        Ok::<_, Error>(likeliest.iter().map(|&(label, _)| label).collect())
    })?;
    let probabilities = probabilities.unwrap_or_else(|| vec![1.0; labels.len()]);
    Ok((labels, probabilities))
}

/// About how many bytes [`cluster`] needs beside its input.
pub fn working_bytes(rows: usize, columns: usize) -> usize {
    rows.saturating_mul(16 * columns + 56)
}

/// Does what surrounds any search: merges equal rows, has `search` label the distinct ones, and
/// gives the labels back to the input rows in their final numbering.
fn label_rows<E: From<Error>>(
    columns: &[&[f64]],
    options: &KMeansOptions,
    search: impl FnOnce(&DistinctRows, usize) -> Result<Vec<u32>, E>,
) -> Result<Vec<u32>, E> {
    let rows = DistinctRows::new(columns, options.standardize)?;
    let k = options.k.max(1).min(rows.len());

    // With a cluster for each distinct row, or one for all, there is nothing to search for.
    let distinct_labels = match k {
        _ if k == rows.len() => (0..k as u32).collect(),
        1 => vec![0; rows.len()],
        _ => search(&rows, k)?,
    };
    let mut labels = rows.spread(&distinct_labels);
    number_by_centroid(columns, &mut labels);
    Ok(labels)
}
