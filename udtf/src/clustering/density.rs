//! `dbscan` and `gaussian_mixture`, on linfa-clustering.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array};
use datafusion::arrow::datatypes::{DataType, Field};
use linfa::DatasetBase;
use linfa::traits::{Fit, Transformer};
use linfa_nn::KdTree;
use linfa_nn::distance::{Distance, L2Dist};
use ndarray::{Array2, ArrayView, ArrayView1, Dimension};
use rand_xoshiro::Xoshiro256Plus;
use rand_xoshiro::rand_core::SeedableRng;
use tarn_common::threads::cancelled;
use tarn_common::{Error, Result};
use tarn_kmeans::{Space, number_by_centroid};

use super::labelling::{self, cluster_ids};
use super::numbers::{kernel_error, matrix, with_selection_parameters};
use super::operator;
use crate::{Arguments, Binding, Partition, Signature, TableFunction};

/// The most steps of expectation-maximization.
const MAX_STEPS: u64 = 1000;
/// The least gain of a step in log-likelihood. linfa's own 1e-3 stops on plateaus.
const TOLERANCE: f64 = 1e-4;

/// Puts values that follow [`Space::order`] in the order of the input.
fn by_input<T: Clone + Default>(space: &Space, values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut ordered = vec![T::default(); space.order().len()];
    for (&row, value) in space.order().iter().zip(values) {
        ordered[row] = value;
    }
    ordered
}

/// The Euclidean distance, with a way to cancel. linfa cannot be told to stop, so once the call is
/// cancelled every distance is infinite, which leaves linfa nothing to do.
#[derive(Clone)]
struct Euclidean<'a>(&'a Partition);

impl Distance<f64> for Euclidean<'_> {
    fn distance<D: Dimension>(&self, a: ArrayView<f64, D>, b: ArrayView<f64, D>) -> f64 {
        self.rdistance(a, b).sqrt()
    }

    fn rdistance<D: Dimension>(&self, a: ArrayView<f64, D>, b: ArrayView<f64, D>) -> f64 {
        if self.0.is_cancelled() {
            f64::INFINITY
        } else {
            L2Dist.rdistance(a, b)
        }
    }

    fn rdist_to_dist(&self, squared: f64) -> f64 {
        squared.sqrt()
    }

    fn dist_to_rdist(&self, distance: f64) -> f64 {
        distance * distance
    }
}

/// The `dbscan` table function. A row that is noise gets a NULL `cluster_id`.
pub struct Dbscan;

impl TableFunction for Dbscan {
    fn signature(&self) -> Signature {
        let leading = labelling::signature("dbscan")
            .optional("eps", DataType::Float64, 0.5)
            .optional("min_points", DataType::Int32, 5);
        with_selection_parameters(leading.optional("standardize", DataType::Boolean, false))
    }

    fn operator(&self) -> Option<&str> {
        operator!("dbscan", "columns", "id_column")
    }

    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        let eps = f64::try_from(arguments.scalar("eps")?.clone())
            .ok()
            .filter(|eps| eps.is_finite() && *eps > 0.0);
        let eps =
            eps.ok_or_else(|| arguments.invalid("eps", Error::new("expected a distance above 0")))?;
        let min_points = arguments.count("min_points", i32::MAX.into())?;
        let standardize = arguments.flag("standardize")?;
        labelling::bind(arguments, None, move |numbers, partition| {
            let columns = numbers.slices();
            let space = Space::new(&columns, standardize).map_err(kernel_error)?;
            let rows = space.order().len();

            // Cluster the rows in the order of their values. Too few for one cluster are all noise.
            let found = if rows < min_points.max(2) {
                vec![None; rows]
            } else {
                let found = linfa_clustering::Dbscan::params_with(
                    min_points.max(2),
                    Euclidean(partition),
                    KdTree,
                )
                .tolerance(eps)
                .transform(&matrix(space.matrix(), columns.len())?);
                found
                    .map_err(|error| Error::new(format!("dbscan: {error}")))?
                    .to_vec()
            };
            if partition.is_cancelled() {
                return Err(cancelled());
            }

            // linfa needs two points for a cluster. If one is enough, each row that it calls noise
            // becomes a cluster of its own.
            let mut unused = found.iter().flatten().max().map_or(0, |last| last + 1)..;
            let found = by_input(
                &space,
                found.into_iter().map(|label| match label {
                    None if min_points == 1 => unused.next(),
                    _ => label,
                }),
            );

            // Renumber the clusters by their centroids, leaving out the noise.
            let without_noise = |column: &&[f64]| {
                column
                    .iter()
                    .zip(&found)
                    .filter_map(|(&x, label)| label.map(|_| x))
                    .collect::<Vec<_>>()
            };
            let members: Vec<_> = columns.iter().map(without_noise).collect();
            let mut labels: Vec<u32> = found.iter().flatten().map(|&label| label as u32).collect();
            number_by_centroid(
                &members.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                &mut labels,
            );

            // Put the noise back in, as NULLs.
            let mut labels = labels.into_iter().map(u32::cast_signed);
            Ok(vec![Arc::new(
                found
                    .iter()
                    .map(|label| label.and_then(|_| labels.next()))
                    .collect::<Int32Array>(),
            ) as ArrayRef])
        })
    }
}

/// The `gaussian_mixture` table function: each row's most likely cluster, and its probability.
pub struct GaussianMixture;

impl TableFunction for GaussianMixture {
    fn signature(&self) -> Signature {
        let leading = labelling::signature("gaussian_mixture")
            .optional("k", DataType::Int32, 3)
            .optional("standardize", DataType::Boolean, false);
        with_selection_parameters(leading.optional("seed", DataType::Int64, 42))
    }

    fn operator(&self) -> Option<&str> {
        operator!("gaussian_mixture", "columns", "k", "id_column", "seed")
    }

    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        let k = arguments.integer("k")?.max(1) as usize;
        let standardize = arguments.flag("standardize")?;
        let seed = arguments.integer("seed")?;
        labelling::bind(
            arguments,
            Some(Field::new("probability", DataType::Float64, true)),
            move |numbers, _| {
                let columns = numbers.slices();
                let space = Space::new(&columns, standardize).map_err(kernel_error)?;
                let likeliest = match k.min(space.distinct()) {
                    0 | 1 => vec![(0, 1.0); space.order().len()],
                    k => mixture(
                        matrix(space.matrix(), columns.len())?,
                        k,
                        seed.cast_unsigned(),
                    )?,
                };
                let (mut labels, probabilities): (Vec<u32>, Vec<f64>) =
                    by_input(&space, likeliest).into_iter().unzip();
                number_by_centroid(&columns, &mut labels);
                Ok(vec![
                    cluster_ids(labels.into_iter()),
                    Arc::new(Float64Array::from(probabilities)),
                ])
            },
        )
    }
}

/// Each row's most likely component, and its probability.
fn mixture(mut points: Array2<f64>, k: usize, seed: u64) -> Result<Vec<(u32, f64)>> {
    // Move the points near the origin. linfa multiplies before it subtracts, which loses all
    // precision on data with a large offset.
    let first = points.row(0).to_owned();
    points -= &first;
    let model = linfa_clustering::GaussianMixtureModel::params_with_rng(
        k,
        Xoshiro256Plus::seed_from_u64(seed),
    )
    .max_n_iterations(MAX_STEPS)
    .tolerance(TOLERANCE)
    .fit(&DatasetBase::from(points.view()))
    .map_err(|error| {
        Error::new(format!("gaussian_mixture found no fit: {error}"))
            .with_help(["try standardize => true, a smaller k, or fewer columns"])
    })?;
    let likeliest = |row: ArrayView1<f64>| {
        (0..)
            .zip(row.iter().copied())
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .unwrap_or((0, 1.0))
    };
    Ok(model
        .predict_proba(&points)
        .rows()
        .into_iter()
        .map(likeliest)
        .collect())
}
