//! `COPY ... TO`: a result as files, which appear whole or not at all.

mod csv;
mod file;
mod json;
mod options;
mod text;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::GetExt;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use object_store::path::PathPart;
use tarn_common::convert::{decoded, strict_cast};
use tarn_common::logging::OrLog;
use tarn_common::one_stream::OneStream;
use tarn_common::{Error, Result, column_index, distinct_names};

use self::file::write_file;
use self::options::check_options;
use crate::Location;
use crate::disk::{create_folder, folder_of, sync_folder};
use crate::files::NULL_PARTITION;
use crate::partitioner::Partitioner;

/// The option that has the files hold the partition columns too.
const KEEP_PARTITION_COLUMNS: &str = "execution.keep_partition_by_columns";

/// Runs a planned `COPY`, whose path means `target`, and returns the number of rows.
///
/// The target is a folder if it ends in `/` or the rows are partitioned, and must then be empty.
pub async fn copy_to(state: &SessionState, copy: CopyTo, target: &Location) -> Result<u64> {
    check_options(&copy)?;
    if let Location::Local(path) = target {
        return copy_to_disk(state, copy, path).await;
    }
    if copy.output_url.ends_with('/') || !copy.partition_by.is_empty() {
        return Err(Error::new(
            "COPY writes one file to an object store, where a folder could not appear all at once",
        )
        .with_help(["name a file, or write CREATE TABLE in a schema that has a LOCATION"]));
    }

    // Write the file to a temporary folder, and upload it once it is complete.
    let (store, path) = target.open()?;
    let staging = tempfile::tempdir()?;
    let staged = staging.path().canonicalize()?.join("rows");
    let count = copy_to_disk(state, copy, &staged).await?;
    let mut upload = object_store::buffered::BufWriter::new(store, path);
    tokio::io::copy(&mut tokio::fs::File::open(staged).await?, &mut upload).await?;
    tokio::io::AsyncWriteExt::shutdown(&mut upload).await?;
    Ok(count)
}

/// Writes the rows into a hidden folder beside `target`, and then renames them into place.
async fn copy_to_disk(state: &SessionState, mut copy: CopyTo, target: &Path) -> Result<u64> {
    let is_folder =
        copy.output_url.ends_with('/') || !copy.partition_by.is_empty() || target.is_dir();
    let is_replaceable = || {
        if is_folder {
            fs::read_dir(target).is_ok_and(|mut entries| entries.next().is_none())
        } else {
            target.is_file()
        }
    };
    if target.exists() && !is_replaceable() {
        return Err(Error::new(format!("{} is in the way", target.display()))
            .with_help(["COPY replaces a file, and fills only a new or empty folder"]));
    }

    // Other Arrow programs would get string views back, which many cannot work with. An Arrow file
    // cannot hold a dictionary that changes between batches.
    let schema = Arc::clone(copy.input.schema());
    distinct_names(schema.fields().iter().map(|field| field.name()))?;
    let columns = schema.iter().map(|(qualifier, field)| {
        let column = Expr::from((qualifier, field));
        let plain = match decoded(field.data_type()) {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            other => other.clone(),
        };
        if plain == *field.data_type() {
            column
        } else {
            cast(column, plain).alias(field.name())
        }
    });
    copy.input = Arc::new(
        LogicalPlanBuilder::from(copy.input)
            .project(columns)?
            .build()?,
    );

    let folder = folder_of(target);
    let cannot_write = |error: std::io::Error| {
        Error::from(error).within(format_args!("cannot write {}", target.display()))
    };
    let staging = Staging(folder.join(format!(".tarn-copy-{}", uuid::Uuid::new_v4().simple())));
    let staged = staging.0.join("rows");
    create_folder(if is_folder { &staged } else { &staging.0 }).map_err(cannot_write)?;
    let count = if !copy.partition_by.is_empty() {
        write_partitions(state, copy, &staged).await?
    } else if is_folder {
        let path = staged.join(file_name(&copy));
        write_file(state, copy, &path).await?
    } else {
        write_file(state, copy, &staged).await?
    };
    fs::rename(&staged, target)
        .and_then(|()| sync_folder(folder))
        .map_err(cannot_write)?;
    Ok(count)
}

/// A name for a file in a folder. It is random, so that the files of two folders can be put
/// together.
fn file_name(copy: &CopyTo) -> String {
    let format = copy.file_type.get_ext();
    let compression = copy
        .options
        .get("format.compression")
        .filter(|_| format != "parquet");
    let compression = compression.and_then(|name| name.parse::<FileCompressionType>().ok());
    let suffix = compression.map(|compression| compression.get_ext());
    let name = uuid::Uuid::new_v4().simple();
    format!("{name}.{format}{}", suffix.unwrap_or_default())
}

/// Writes a file for each partition, in folders named `column=value` under `root`.
async fn write_partitions(state: &SessionState, mut copy: CopyTo, root: &Path) -> Result<u64> {
    let schema = copy.input.schema().as_arrow();
    let keys = std::mem::take(&mut copy.partition_by).into_iter();
    let keys = keys
        .map(|name| column_index(schema, &name))
        .collect::<Result<Vec<_>>>()?;
    let keeps_keys = copy.options.remove(KEEP_PARTITION_COLUMNS).map_or(
        state.config_options().execution.keep_partition_by_columns,
        |value| value.eq_ignore_ascii_case("true"),
    );
    let stored = (0..schema.fields().len()).filter(|index| keeps_keys || !keys.contains(index));
    let stored: Arc<[usize]> = stored.collect();
    if stored.is_empty() {
        return Err(Error::new(
            "a column must be left that is not a partition column",
        ));
    }

    let context = state.task_ctx();
    let mut partitioner = Partitioner::new(keys.clone(), &context);
    let mut rows = execute_stream(state.create_physical_plan(&copy.input).await?, context)?;
    while let Some(batch) = rows.try_next().await? {
        partitioner.push(batch)?;
    }

    let mut count = 0;
    for mut batches in partitioner.finish() {
        let Some(first) = batches.next().transpose()? else {
            continue;
        };
        let folder = root.join(partition_folder(&first.project(&keys)?)?);
        create_folder(&folder)?;

        let schema = Arc::new(first.schema().project(&stored)?);
        let stored = Arc::clone(&stored);
        let batches = std::iter::once(Ok(first)).chain(batches);
        let batches = stream::iter(batches.map(move |batch| Ok(batch?.project(&stored)?)));
        let mut part = copy.clone();
        let rows = Box::pin(RecordBatchStreamAdapter::new(schema, batches));
        part.input = Arc::new(OneStream::scan(rows)?);
        count += write_file(state, part, &folder.join(file_name(&copy))).await?;
    }
    Ok(count)
}

/// The folders for the first row of `keys`, with the characters that a path cannot hold escaped.
fn partition_folder(keys: &RecordBatch) -> Result<PathBuf> {
    let escaped = |text: &str| PathPart::from(text).as_ref().replace('=', "%3D");
    let mut folder = PathBuf::new();
    for (field, column) in keys.schema_ref().fields().iter().zip(keys.columns()) {
        let text = strict_cast(&column.slice(0, 1), &DataType::Utf8)
            .map_err(|error| error.within(format_args!("partition column `{}`", field.name())))?;
        let value = match escaped(&array_value_to_string(&text, 0)?) {
            _ if text.is_null(0) => NULL_PARTITION.into(),
            value if value == NULL_PARTITION => value.replacen('_', "%5F", 1),
            value => value,
        };

        // Readers skip a folder whose name starts with a dot.
        let name = escaped(field.name());
        let name = name
            .strip_prefix('.')
            .map_or(name.clone(), |rest| format!("%2E{rest}"));
        folder.push(format!("{name}={value}"));
    }
    Ok(folder)
}

/// A hidden folder that is removed however the statement ends.
struct Staging(PathBuf);

impl Drop for Staging {
    fn drop(&mut self) {
        // Readers of the folder skip hidden names, so one that stays does no harm.
        if self.0.exists() {
            fs::remove_dir_all(&self.0).or_log("delete the staging folder of a COPY");
        }
    }
}
