//! The chosen columns of a partition, as the plain numbers that the kernels take.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type};
use ndarray::Array2;
use rayon::prelude::*;
use tarn_common::convert::decoded;
use tarn_common::{Error, Result, type_name};

use crate::{Arguments, Partition, Signature};

/// What a NULL counts as.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nulls {
    Zero,
    Mean,
    Error,
    Skip,
}

/// The `columns` and `nulls` arguments.
pub struct Selection {
    function: String,
    /// Indices into the table argument. A partition's batches start with these columns.
    pub columns: Vec<usize>,
    pub names: Vec<String>,
    pub nulls: Nulls,
}

/// The coordinates of the rows of a partition that are clustered, by column.
pub struct Numbers {
    columns: Vec<Vec<f64>>,
    /// What has been subtracted from each column.
    pub origins: Vec<f64>,
    /// Which of the partition's rows these are, or `None` if no row was skipped.
    pub kept: Option<NullBuffer>,
}

impl Numbers {
    pub fn slices(&self) -> Vec<&[f64]> {
        self.columns.iter().map(Vec::as_slice).collect()
    }
}

/// One column's values, what has been subtracted from them, and which rows to keep if not all.
type NumericColumn = (Vec<f64>, f64, Option<NullBuffer>);

/// Adds the `nulls` parameter, which [`Selection`] reads.
pub fn with_selection_parameters(signature: Signature) -> Signature {
    signature.optional("nulls", DataType::Utf8, "zero")
}

/// Row-major values as linfa takes them.
pub fn matrix(values: Vec<f64>, dims: usize) -> Result<Array2<f64>> {
    Array2::from_shape_vec((values.len() / dims, dims), values)
        .map_err(|error| Error::new(error.to_string()))
}

impl Selection {
    pub fn new(arguments: &Arguments) -> Result<Self> {
        let table = arguments.table()?;
        let invalid = |error| arguments.invalid("columns", error);
        let columns = arguments
            .texts("columns")?
            .iter()
            .map(|name| table.column(name))
            .collect::<Result<Vec<_>>>()
            .map_err(invalid)?;
        if columns.is_empty() {
            return Err(invalid(Error::new("it names no column")));
        }
        let fields = || columns.iter().map(|&column| table.schema().field(column));
        only_numbers(fields()).map_err(invalid)?;
        let nulls = match arguments.text("nulls")?.to_lowercase().as_str() {
            "zero" => Nulls::Zero,
            "mean" => Nulls::Mean,
            "error" => Nulls::Error,
            "skip" => Nulls::Skip,
            other => {
                return Err(arguments.invalid(
                    "nulls",
                    Error::new(format!(
                        "expected 'zero', 'mean', 'error' or 'skip', not '{other}'"
                    )),
                ));
            }
        };
        Ok(Self {
            function: arguments.function().into(),
            names: fields().map(|field| field.name().clone()).collect(),
            columns,
            nulls,
        })
    }

    /// Reads the whole partition, and reserves the memory to cluster it. Returns the batches
    /// without the selected columns, and those columns as numbers.
    pub fn read(&self, partition: &mut Partition) -> Result<(Vec<RecordBatch>, Numbers)> {
        let batches = partition.collect_batches()?;
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let dims = self.columns.len();
        partition
            .reserve(rows * dims * size_of::<f64>() + tarn_kmeans::working_bytes(rows, dims))?;
        let numbers = partition
            .in_parallel(|| self.numbers(&batches))
            .map_err(|error| error.within(&self.function))?;
        let others = |batch: RecordBatch| batch.project(&Vec::from_iter(dims..batch.num_columns()));
        Ok((
            batches.into_iter().map(others).collect::<Result<_, _>>()?,
            numbers,
        ))
    }

    /// Converts the selected columns in parallel, and drops the rows that any of them skips.
    fn numbers(&self, batches: &[RecordBatch]) -> Result<Numbers> {
        let read = (0..self.columns.len())
            .into_par_iter()
            .map(|index| self.column(batches, index));

        // Collect all results first, so that the error is that of the first column at fault.
        let (mut columns, origins, validity): (Vec<_>, Vec<_>, Vec<_>) = read
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<_>>()?;
        let kept = validity.iter().fold(None, |kept, valid| {
            NullBuffer::union(kept.as_ref(), valid.as_ref())
        });
        if let Some(kept) = &kept {
            columns
                .par_iter_mut()
                .for_each(|column| *column = kept.valid_indices().map(|row| column[row]).collect());
        }
        Ok(Numbers {
            columns,
            origins,
            kept,
        })
    }

    /// Converts the selected column at `index` to floats, and applies the rule for NULLs.
    fn column(&self, batches: &[RecordBatch], index: usize) -> Result<NumericColumn> {
        let name = &self.names[index];
        let arrays = || batches.iter().map(|batch| batch.column(index));

        // Cast to floats, with 0 for each NULL for now.
        let mut values = Vec::with_capacity(arrays().map(|array| array.len()).sum());
        let mut missing = Vec::new();
        for array in arrays() {
            if let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
                missing.extend((!nulls.inner()).set_indices().map(|row| values.len() + row));
            }
            values.extend_from_slice(
                cast(array, &DataType::Float64)?
                    .as_primitive::<Float64Type>()
                    .values(),
            );
        }
        missing.iter().for_each(|&row| values[row] = 0.0);
        if let Some(value) = values.iter().find(|x| !x.is_finite()) {
            return Err(Error::new(format!(
                "column `{name}` holds {value}, which cannot be clustered"
            )));
        }

        // Past 2^53 a float cannot tell neighbouring integers apart, as in epoch nanoseconds. So
        // subtract the median from such a column first, exactly, unless it has NULLs that count as
        // 0.
        let mut origin = 0;
        let has_zeros = self.nulls == Nulls::Zero && !missing.is_empty();
        if !has_zeros
            && arrays().all(|array| array.data_type().is_integer())
            && values.iter().any(|x| x.abs() > 9e15)
        {
            let exact = arrays()
                .map(|array| cast(array, &DataType::Decimal128(38, 0)))
                .collect::<Result<Vec<_>, _>>()?;
            let exact = || {
                exact
                    .iter()
                    .flat_map(|array| array.as_primitive::<Decimal128Type>())
            };
            let mut sorted: Vec<i128> = exact().flatten().collect();
            let middle = sorted.len() / 2;
            origin = *sorted.select_nth_unstable(middle).1;
            values = exact()
                .map(|x| x.map_or(0.0, |x| (x - origin) as f64))
                .collect();
        }

        // Skip, fill or refuse the NULLs, unless 0 is what they count as.
        if missing.is_empty() || self.nulls == Nulls::Zero {
            return Ok((values, origin as f64, None));
        }
        let mut valid = vec![true; values.len()];
        missing.iter().for_each(|&row| valid[row] = false);
        match self.nulls {
            Nulls::Skip => Ok((values, origin as f64, Some(valid.into()))),
            Nulls::Mean => {
                let mean = tarn_kmeans::mean(
                    values
                        .iter()
                        .zip(&valid)
                        .filter(|(_, valid)| **valid)
                        .map(|(x, _)| *x),
                );
                missing.iter().for_each(|&row| values[row] = mean);
                Ok((values, origin as f64, None))
            }
            _ => Err(Error::new(format!("column `{name}` holds a NULL"))
                .with_help(["nulls => 'zero', 'mean' or 'skip' would accept it"])),
        }
    }
}

/// Refuses a column that cannot be a coordinate.
pub fn only_numbers<'a>(mut fields: impl Iterator<Item = &'a Field>) -> Result<()> {
    match fields
        .find(|field| !decoded(field.data_type()).is_numeric() && !field.data_type().is_null())
    {
        Some(field) => Err(Error::new(format!(
            "column `{}` is {}, not a number",
            field.name(),
            type_name(field.data_type())
        ))),
        None => Ok(()),
    }
}

/// An error of the clustering kernel, which knows nothing of SQL.
pub fn kernel_error(error: tarn_kmeans::Error) -> Error {
    Error::new(error.to_string())
}
