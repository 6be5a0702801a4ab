//! A k-means clustering that is stored, to assign new rows to its clusters.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};
use serde::{Deserialize, Serialize};
use tarn_common::{Error, Result};
use tarn_kmeans::Space;

use super::KMeansCentroids;
use super::k_means::KMeansSearch;
use super::numbers::{Nulls, Selection, kernel_error, only_numbers};
use crate::{Arguments, Binding, Signature, TableFunction};

/// Centroids, and how rows are compared with them. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KMeansModel {
    /// The centroids, in the columns' own units.
    centroids: Vec<Vec<f64>>,
    /// What each column is multiplied by before distances are taken.
    scales: Vec<f64>,
    /// Each column's mean in the training data, which stands in for NULL under `Nulls::Mean`.
    means: Vec<f64>,
    nulls: Nulls,
}

/// Takes the arguments of `k_means_centroids`, and returns the JSON of a [`KMeansModel`].
pub struct FitKMeans;

impl TableFunction for FitKMeans {
    fn signature(&self) -> Signature {
        Signature {
            name: "k_means".into(),
            ..KMeansCentroids.signature()
        }
    }

    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        let search = KMeansSearch::new(arguments)?;
        let k = arguments.integer("k")?;
        let selection = Selection::new(arguments)?;
        let reads = selection.columns.clone();
        let binding = Binding::new(
            [Field::new("model", DataType::Utf8, false)],
            move |partition| {
                let (_, numbers) = selection.read(partition)?;
                let columns = numbers.slices();

                // If every row was skipped for a NULL, there is no model.
                if columns[0].is_empty() {
                    return Ok(());
                }

                // Add back what was subtracted from each column when it was read.
                let in_units = |point: Vec<f64>| {
                    point
                        .iter()
                        .zip(&numbers.origins)
                        .map(|(x, origin)| x + origin)
                        .collect()
                };
                let model = partition.in_parallel(|| {
                    let space =
                        Space::new(&columns, search.options.standardize).map_err(kernel_error)?;
                    let clusters = space.summaries(&search.labels(&columns, k, partition)?);
                    Ok::<_, Error>(KMeansModel {
                        centroids: clusters
                            .into_iter()
                            .map(|cluster| in_units(cluster.centroid))
                            .collect(),
                        scales: space.scales().to_vec(),
                        means: in_units(
                            columns
                                .iter()
                                .map(|column| tarn_kmeans::mean(column.iter().copied()))
                                .collect(),
                        ),
                        nulls: selection.nulls,
                    })
                })?;
                let json =
                    serde_json::to_string(&model).map_err(|error| Error::new(error.to_string()))?;
                partition.emit(vec![Arc::new(StringArray::from(vec![json]))])
            },
        );
        Ok(binding.reading(reads))
    }
}

impl KMeansModel {
    /// The number of clusters.
    pub fn k(&self) -> usize {
        self.centroids.len()
    }

    /// The number of each row's nearest centroid, as an `INT`. `rows` has the columns that the
    /// model was fitted to, in the same order.
    pub fn predict(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        only_numbers(rows.schema_ref().fields().iter().map(AsRef::as_ref))?;
        let columns = rows
            .columns()
            .iter()
            .map(|column| cast(column, &DataType::Float64));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let mut columns: Vec<_> = columns
            .iter()
            .map(|column| column.as_primitive::<Float64Type>().iter())
            .collect();

        // Each row takes the next value of every column. A skipped NULL makes its result NULL.
        let nearest = (0..rows.num_rows()).map(|_| {
            let values = columns
                .iter_mut()
                .zip(&self.means)
                .zip(rows.schema_ref().fields());
            let point =
                values.map(
                    |((column, mean), field)| match (column.next().flatten(), self.nulls) {
                        (Some(x), _) if x.is_finite() => Ok(Some(x)),
                        (Some(x), _) => Err(Error::new(format!(
                            "`{}` is {x}, which is in no cluster",
                            field.name()
                        ))),
                        (None, Nulls::Zero) => Ok(Some(0.0)),
                        (None, Nulls::Mean) => Ok(Some(*mean)),
                        (None, Nulls::Skip) => Ok(None),
                        (None, Nulls::Error) => Err(Error::new(format!(
                            "`{}` is NULL, which the model refuses",
                            field.name()
                        ))),
                    },
                );
            let point: Option<Vec<f64>> = point.collect::<Result<Vec<_>>>()?.into_iter().collect();
            Ok(point.and_then(|point| self.nearest(&point)))
        });
        Ok(Arc::new(nearest.collect::<Result<Int32Array>>()?))
    }

    /// The number of the centroid that is nearest to `point`.
    fn nearest(&self, point: &[f64]) -> Option<i32> {
        let distance = |centroid: &Vec<f64>| -> f64 {
            point
                .iter()
                .zip(centroid)
                .zip(&self.scales)
                .map(|((a, b), scale)| ((a - b) * scale).powi(2))
                .sum()
        };
        self.centroids
            .iter()
            .map(distance)
            .zip(0..)
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, cluster)| cluster)
    }
}
