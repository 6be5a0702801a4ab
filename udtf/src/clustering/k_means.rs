//! The `k_means` table function.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array};
use datafusion::arrow::compute::{can_cast_types, cast};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use linfa::DatasetBase;
use linfa::traits::{Fit, Predict};
use rand_xoshiro::Xoshiro256Plus;
use rand_xoshiro::rand_core::SeedableRng;
use tarn_kmeans::Options;

use super::numbers::Selection;
use crate::{Arguments, Binding, Error, Partition, Result, Signature, TableFunction, type_name};

/// The most restarts that a call may ask for.
const MAX_RESTARTS: i64 = 100_000;

pub struct KMeans;

impl TableFunction for KMeans {
    fn signature(&self) -> Signature {
        Signature::new("k_means")
            .table("input_data")
            .optional("id_column", DataType::Utf8, ScalarValue::Null)
            .required("columns", DataType::new_list(DataType::Utf8, true))
            .optional("k", DataType::Int32, 3)
            .optional("standardize", DataType::Boolean, false)
            .optional("nulls", DataType::Utf8, "zero")
            .optional("n_init", DataType::Int32, 10)
            .optional("max_iter", DataType::Int32, 300)
            .optional("seed", DataType::Int64, 42)
            .optional("algorithm", DataType::Utf8, "auto")
    }

    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        let table = arguments.table()?;
        let id = arguments.optional_text("id_column")?.map(|name| table.column(name));
        let id = id.transpose().map_err(|error| arguments.invalid("id_column", error))?;
        let passed = match id {
            Some(_) => table.partition_columns(),
            None => (0..table.schema().fields().len()).collect(),
        };
        let mut columns: Vec<Field> = passed.iter().map(|&column| table.schema().field(column).clone()).collect();
        if let Some(data_type) = id.map(|id| table.schema().field(id).data_type()) {
            if !can_cast_types(data_type, &DataType::Utf8) {
                return Err(
                    arguments.invalid("id_column", Error::new(format!("a {} cannot be an id", type_name(data_type))))
                );
            }
            columns.push(Field::new("id", DataType::Utf8, true));
        }
        columns.push(Field::new("cluster_id", DataType::Int32, true));

        let job = Job::new(arguments, id.is_some())?;
        let reads = job.selection.columns.iter().copied().chain(passed).chain(id).collect();
        Ok(Binding::new(columns, move |partition| job.run(partition)).reading(reads))
    }
}

struct Job {
    selection: Selection,
    options: Options,
    with_linfa: bool,
    has_id: bool,
}

impl Job {
    fn new(arguments: &Arguments, has_id: bool) -> Result<Self> {
        let count = |name: &str, most: i64| match arguments.integer(name)? {
            count if (1..=most).contains(&count) => Ok(count as usize),
            count => Err(arguments.invalid(name, Error::new(format!("{count} is outside the limits of 1 and {most}")))),
        };
        let options = Options {
            k: arguments.integer("k")?.max(1) as usize,
            standardize: arguments.flag("standardize")?,
            restarts: count("n_init", MAX_RESTARTS)?,
            max_iterations: count("max_iter", i32::MAX.into())?,
            seed: arguments.integer("seed")?.cast_unsigned(),
        };
        let with_linfa = match arguments.text("algorithm")?.to_lowercase().as_str() {
            "auto" => false,
            "linfa" => true,
            other => {
                return Err(
                    arguments.invalid("algorithm", Error::new(format!("expected 'auto' or 'linfa', not '{other}'")))
                );
            }
        };
        Ok(Self { selection: Selection::new(arguments)?, options, with_linfa, has_id })
    }

    fn run(&self, partition: &mut Partition) -> Result<()> {
        let batches = partition.collect_batches()?;
        let (rows, dims) = (batches.iter().map(|batch| batch.num_rows()).sum(), self.selection.columns.len());
        partition.reserve(rows * dims * size_of::<f64>() + tarn_kmeans::working_bytes(rows, dims))?;

        let clusters = partition.in_parallel(|| {
            let numbers = self.selection.numbers(&batches).map_err(|error| error.within("k_means"))?;
            let columns: Vec<&[f64]> = numbers.columns.iter().map(Vec::as_slice).collect();
            let labels = match self.with_linfa {
                true => tarn_kmeans::cluster_with(&columns, &self.options, |matrix, k| self.linfa(matrix, k))?,
                false => tarn_kmeans::cluster(&columns, &self.options, &|| partition.is_cancelled())?,
            };
            let mut labels = labels.into_iter().map(u32::cast_signed);
            Ok::<_, Error>(match numbers.kept {
                None => Int32Array::from_iter_values(labels),
                Some(kept) => kept.iter().map(|kept| kept.then(|| labels.next()).flatten()).collect(),
            })
        })?;

        let mut first = 0;
        for batch in batches {
            let mut columns: Vec<ArrayRef> = batch.columns()[dims..].to_vec();
            if let Some(id) = columns.last_mut().filter(|_| self.has_id) {
                *id = cast(id, &DataType::Utf8)?;
            }
            columns.push(Arc::new(clusters.slice(first, batch.num_rows())));
            first += batch.num_rows();
            partition.emit(columns)?;
        }
        Ok(())
    }

    fn linfa(&self, mut matrix: Vec<f64>, k: usize) -> Result<Vec<u32>> {
        let failed = |error: &dyn std::fmt::Display| Error::new(format!("k_means with linfa: {error}"));
        // linfa's tolerance is a distance, so the points are given a typical size of 1.
        let size = (matrix.iter().map(|x| x * x).sum::<f64>() / matrix.len() as f64).sqrt();
        matrix.iter_mut().for_each(|x| *x /= size);
        let dims = self.selection.columns.len();
        let points =
            ndarray::Array2::from_shape_vec((matrix.len() / dims, dims), matrix).map_err(|error| failed(&error))?;
        let model = linfa_clustering::KMeans::params_with_rng(k, Xoshiro256Plus::seed_from_u64(self.options.seed))
            .n_runs(self.options.restarts)
            .max_n_iterations(self.options.max_iterations as u64)
            .fit(&DatasetBase::from(points.view()))
            .map_err(|error| failed(&error))?;
        let labels: ndarray::Array1<usize> = model.predict(&points);
        Ok(labels.iter().map(|&label| label as u32).collect())
    }
}

impl From<tarn_kmeans::Error> for Error {
    fn from(error: tarn_kmeans::Error) -> Self {
        Self::new(error.to_string())
    }
}
