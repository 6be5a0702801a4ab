//! `k_means`, and the search that it shares with the other k-means functions.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use linfa::DatasetBase;
use linfa::traits::Fit;
use rand_xoshiro::Xoshiro256Plus;
use rand_xoshiro::rand_core::SeedableRng;
use tarn_common::{Error, Result};
use tarn_kmeans::KMeansOptions;

use super::interrupt::interruptible;
use super::labelling::{self, cluster_ids};
use super::numbers::{kernel_error, matrix, with_selection_parameters};
use super::operator;
use crate::{Arguments, Binding, Partition, Signature, TableFunction};

/// The most restarts that a call may ask for.
const MAX_RESTARTS: i64 = 100_000;

/// The restarts of linfa if the call asks for none.
const LINFA_RESTARTS: usize = 10;

/// The `k_means` table function.
pub struct KMeans;

impl TableFunction for KMeans {
    fn signature(&self) -> Signature {
        KMeansSearch::parameters(labelling::signature("k_means").optional("k", DataType::Int32, 3))
    }

    fn operator(&self) -> Option<&str> {
        operator!("k_means", "columns", "k", "id_column", "seed")
    }

    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        let search = KMeansSearch::new(arguments)?;
        let k = arguments.integer("k")?;
        labelling::bind(arguments, None, move |numbers, partition| {
            Ok(vec![cluster_ids(
                search.labels(&numbers.slices(), k, partition)?.into_iter(),
            )])
        })
    }
}

/// How to search for clusters, from the arguments that follow k.
pub struct KMeansSearch {
    /// The kernel's options. Their `k` is a placeholder, which [`Self::labels`] replaces.
    pub options: KMeansOptions,
    with_linfa: bool,
}

impl KMeansSearch {
    /// Adds the search's parameters to `signature`.
    pub fn parameters(signature: Signature) -> Signature {
        with_selection_parameters(signature.optional("standardize", DataType::Boolean, false))
            .optional("n_init", DataType::Int32, ScalarValue::Null)
            .optional("max_iter", DataType::Int32, 300)
            .optional("seed", DataType::Int64, 42)
            .optional("algorithm", DataType::Utf8, "auto")
    }

    pub fn new(arguments: &Arguments) -> Result<Self> {
        let has_restarts = !arguments.scalar("n_init")?.is_null();
        let options = KMeansOptions {
            k: 1,
            standardize: arguments.flag("standardize")?,
            restarts: has_restarts
                .then(|| arguments.count("n_init", MAX_RESTARTS))
                .transpose()?,
            max_iterations: arguments.count("max_iter", i32::MAX.into())?,
            seed: arguments.integer("seed")?.cast_unsigned(),
        };
        let with_linfa = match arguments.text("algorithm")?.to_lowercase().as_str() {
            "auto" => false,
            "linfa" => true,
            other => {
                return Err(arguments.invalid(
                    "algorithm",
                    Error::new(format!("expected 'auto' or 'linfa', not '{other}'")),
                ));
            }
        };
        Ok(Self {
            options,
            with_linfa,
        })
    }

    /// The cluster of each row. Runs on the current rayon pool.
    pub fn labels(&self, columns: &[&[f64]], k: i64, partition: &Partition) -> Result<Vec<u32>> {
        let options = KMeansOptions {
            k: k.max(1) as usize,
            ..self.options
        };
        let stop = || partition.is_cancelled();
        let labels = if self.with_linfa {
            tarn_kmeans::cluster_with(columns, &options, &stop, |values, k| {
                self.linfa(values, columns.len(), k, partition)
                    .map_err(KernelError)
            })
        } else {
            tarn_kmeans::cluster(columns, &options, &stop).map_err(KernelError::from)
        };
        labels.map_err(|KernelError(error)| error)
    }

    /// The centres that linfa's k-means finds for row-major `values`.
    fn linfa(
        &self,
        mut values: Vec<f64>,
        dims: usize,
        k: usize,
        partition: &Partition,
    ) -> Result<Vec<f64>> {
        // linfa's tolerance is a distance, so the points are given a typical size of 1.
        let size = (values.iter().map(|x| x * x).sum::<f64>() / values.len() as f64).sqrt();
        values.iter_mut().for_each(|x| *x /= size);
        let points = matrix(values, dims)?;
        interruptible(partition, |distance| {
            let random = Xoshiro256Plus::seed_from_u64(self.options.seed);
            let model = linfa_clustering::KMeans::params_with(k, random, distance)
                .n_runs(self.options.restarts.unwrap_or(LINFA_RESTARTS))
                .max_n_iterations(self.options.max_iterations as u64)
                .fit(&DatasetBase::from(points.view()))
                .map_err(|error| Error::new(format!("k_means with linfa: {error}")))?;
            Ok(model.centroids().iter().map(|x| x * size).collect())
        })
    }
}

/// An error of either the kernel or linfa. `cluster_with` needs a type that converts from the
/// kernel's error, which [`Error`] does not.
struct KernelError(Error);

impl From<tarn_kmeans::Error> for KernelError {
    fn from(error: tarn_kmeans::Error) -> Self {
        Self(kernel_error(error))
    }
}
