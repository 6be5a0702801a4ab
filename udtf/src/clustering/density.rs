//! `dbscan` and `gaussian_mixture`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array};
use datafusion::arrow::datatypes::{DataType, Field};
use tarn_common::{Error, Result};
use tarn_kmeans::{KMeansOptions, Space, dbscan, gaussian_mixture, number_by_centroid};

use super::labelling::{self, cluster_ids};
use super::numbers::{kernel_error, with_selection_parameters};
use super::operator;
use crate::{Arguments, Binding, Signature, TableFunction};

/// Puts values that follow [`Space::order`] in the order of the input.
fn by_input<T: Clone + Default>(space: &Space, values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut ordered = vec![T::default(); space.order().len()];
    for (&row, value) in space.order().iter().zip(values) {
        ordered[row] = value;
    }
    ordered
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

            // Cluster the rows in the order of their values. Squares of huge distances would overflow,
            // and scaling by a power of two is exact.
            let scale = (-eps.max(1.0).log2().floor()).exp2();
            let mut points = space.matrix();
            points.iter_mut().for_each(|x| *x *= scale);
            let stop = || partition.is_cancelled();
            let found = dbscan(&points, columns.len(), eps * scale, min_points, &stop);
            let found = by_input(&space, found.map_err(kernel_error)?);

            // Renumber the clusters by their centroids, leaving out the noise.
            let without_noise = |column: &&[f64]| {
                column
                    .iter()
                    .zip(&found)
                    .filter_map(|(&x, label)| label.map(|_| x))
                    .collect::<Vec<_>>()
            };
            let members: Vec<_> = columns.iter().map(without_noise).collect();
            let mut labels: Vec<u32> = found.iter().flatten().copied().collect();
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
        let options = KMeansOptions {
            standardize: arguments.flag("standardize")?,
            seed: arguments.integer("seed")?.cast_unsigned(),
            ..KMeansOptions::new(arguments.integer("k")?.max(1) as usize)
        };
        let probability = Field::new("probability", DataType::Float64, true);
        labelling::bind(arguments, Some(probability), move |numbers, partition| {
            let stop = || partition.is_cancelled();
            let (labels, probabilities) =
                gaussian_mixture(&numbers.slices(), &options, &stop).map_err(kernel_error)?;
            Ok(vec![
                cluster_ids(labels.into_iter()),
                Arc::new(Float64Array::from(probabilities)),
            ])
        })
    }
}
