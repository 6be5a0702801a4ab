//! `k_means_centroids` and `k_means_scores`: a row for each cluster, or for each k.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{DataType, Field};
use tarn_common::threads::cancelled;
use tarn_common::{Error, Result};
use tarn_kmeans::Space;

use super::k_means::KMeansSearch;
use super::labelling::cluster_ids;
use super::numbers::{Numbers, Selection, kernel_error};
use super::operator;
use crate::{Arguments, Binding, Partition, Signature, TableFunction};

/// The most values of k in one call.
const MAX_K_VALUES: usize = 1000;

/// The parameters that both functions start with.
fn signature(name: &str) -> Signature {
    Signature::new(name)
        .table("input_data")
        .required("columns", DataType::new_list(DataType::Utf8, true))
}

/// Binds a function that returns the partition's keys and then `columns`. `summarize` computes
/// those, and runs on the session's threads.
fn bind(
    arguments: &Arguments,
    selection: Selection,
    columns: Vec<Field>,
    summarize: impl Fn(&Numbers, &Partition) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
) -> Result<Binding> {
    let table = arguments.table()?;
    let keys = table.partition_columns();
    let columns: Vec<Field> = keys
        .iter()
        .map(|&key| table.schema().field(key).clone())
        .chain(columns)
        .collect();
    let reads = [&selection.columns[..], &keys].concat();
    let run = move |partition: &mut Partition| {
        let (batches, numbers) = selection.read(partition)?;
        let summary = partition.in_parallel(|| summarize(&numbers, partition))?;

        // Repeat the keys of the partition's first row for each row of the summary.
        let keys = take_arrays(
            batches[0].columns(),
            &UInt32Array::from_value(0, summary[0].len()),
            None,
        )?;
        partition.emit([keys, summary].concat())
    };
    Ok(Binding::new(columns, run).reading(reads))
}

fn floats(values: impl Iterator<Item = Option<f64>>) -> ArrayRef {
    Arc::new(values.collect::<Float64Array>())
}

/// The `k_means_centroids` table function: each cluster's size, error and centroid.
pub struct KMeansCentroids;

impl TableFunction for KMeansCentroids {
    fn signature(&self) -> Signature {
        KMeansSearch::parameters(signature("k_means_centroids").optional("k", DataType::Int32, 3))
    }

    fn operator(&self) -> Option<&str> {
        operator!("k_means_centroids", "columns", "k", "seed")
    }

    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        let search = KMeansSearch::new(arguments)?;
        let k = arguments.integer("k")?;
        let selection = Selection::new(arguments)?;
        let statistics = [
            ("cluster_id", DataType::Int32),
            ("size", DataType::Int64),
            ("sse", DataType::Float64),
        ];
        let columns = statistics.into_iter().chain(
            selection
                .names
                .iter()
                .map(|name| (name.as_str(), DataType::Float64)),
        );
        let columns = columns
            .map(|(name, data_type)| Field::new(name, data_type, true))
            .collect();
        bind(arguments, selection, columns, move |numbers, partition| {
            let columns = numbers.slices();
            let clusters = Space::new(&columns, search.options.standardize)
                .map_err(kernel_error)?
                .summaries(&search.labels(&columns, k, partition)?);
            let sizes = Arc::new(Int64Array::from_iter_values(
                clusters.iter().map(|cluster| cluster.size as i64),
            ));
            let statistics = [
                cluster_ids(0..clusters.len() as u32),
                sizes,
                floats(clusters.iter().map(|cluster| Some(cluster.error))),
            ];

            // Add back what was subtracted from each column when it was read.
            let centroids = numbers.origins.iter().enumerate().map(|(dim, origin)| {
                floats(
                    clusters
                        .iter()
                        .map(|cluster| Some(origin + cluster.centroid[dim])),
                )
            });
            Ok(statistics.into_iter().chain(centroids).collect())
        })
    }
}

/// The `k_means_scores` table function: three measures of the clustering for each k.
pub struct KMeansScores;

impl TableFunction for KMeansScores {
    fn signature(&self) -> Signature {
        KMeansSearch::parameters(
            signature("k_means_scores")
                .required("k_values", DataType::new_list(DataType::Int32, true)),
        )
    }

    fn operator(&self) -> Option<&str> {
        operator!("k_means_scores", "columns", "seed")
    }

    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        let k_values: Vec<i32> = arguments
            .texts("k_values")?
            .iter()
            .filter_map(|k| k.parse().ok())
            .collect();
        if !(1..=MAX_K_VALUES).contains(&k_values.len()) {
            return Err(arguments.invalid(
                "k_values",
                Error::new(format!(
                    "it takes from 1 value to the limit of {MAX_K_VALUES}"
                )),
            ));
        }
        let search = KMeansSearch::new(arguments)?;
        let columns = ["sse", "silhouette", "davies_bouldin"]
            .map(|name| Field::new(name, DataType::Float64, true));
        let columns = [Field::new("k", DataType::Int32, true)]
            .into_iter()
            .chain(columns)
            .collect();
        bind(
            arguments,
            Selection::new(arguments)?,
            columns,
            move |numbers, partition| {
                let columns = numbers.slices();
                let space =
                    Space::new(&columns, search.options.standardize).map_err(kernel_error)?;
                let scores = k_values.iter().map(|&k| {
                    // For some k there is no search, which would check this.
                    if partition.is_cancelled() {
                        return Err(cancelled());
                    }
                    let labels = search.labels(&columns, k.into(), partition)?;
                    let error = space
                        .summaries(&labels)
                        .iter()
                        .map(|cluster| cluster.error)
                        .reduce(|a, b| a + b);
                    Ok([
                        error,
                        space.silhouette(&labels, search.options.seed),
                        space.davies_bouldin(&labels),
                    ])
                });
                let scores = scores.collect::<Result<Vec<_>>>()?;

                // Turn the row of scores for each k into columns.
                let k: ArrayRef = Arc::new(Int32Array::from(k_values.clone()));
                Ok([k]
                    .into_iter()
                    .chain((0..3).map(|score| floats(scores.iter().map(|scores| scores[score]))))
                    .collect())
            },
        )
    }
}
