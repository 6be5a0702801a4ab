//! `COPY ... TO`: a result as files, which appear whole or not at all.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, AsArray, make_array};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, UInt64Type};
use datafusion::execution::SessionState;
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarUDF, Volatility, cast, create_udf,
    lit,
};
use datafusion::physical_plan::collect;
use tarn_common::logging::OrLog;
use tarn_common::{Error, Result, column_index, distinct_names};

use crate::Location;
use crate::disk::{create_folder, folder_of, sync_folder};
use crate::files::NULL_PARTITION;

/// Runs a planned `COPY`, whose path means `target`, and returns the number of rows.
///
/// The target is a folder if it ends in `/` or the rows are partitioned, and must then be empty.
pub async fn copy_to(state: &SessionState, copy: CopyTo, target: &Location) -> Result<u64> {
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

    // Spell the partition columns as the query does.
    let schema = Arc::clone(copy.input.schema());
    distinct_names(schema.fields().iter().map(|field| field.name()))?;
    for column in &mut copy.partition_by {
        *column = schema
            .field(column_index(schema.as_arrow(), column)?)
            .name()
            .clone();
    }

    // DataFusion would put a NULL partition key under 0, false or '', and refuses Hive's name for
    // NULL. So NULL is written as a random stand-in, whose folders are renamed at the end.
    let null_stand_in = uuid::Uuid::new_v4().simple().to_string();
    let is_json = copy.file_type.get_ext() == "json";
    let columns = schema.iter().map(|(qualifier, field)| {
        match (Expr::from((qualifier, field)), field.data_type()) {
            (column, _) if copy.partition_by.contains(field.name()) => {
                coalesce(vec![cast(column, DataType::Utf8), lit(&null_stand_in)])
                    .alias(field.name())
            }
            (column, data_type)
                if is_json && (data_type.is_floating() || data_type.is_nested()) =>
            {
                only_finite(field).call(vec![column]).alias(field.name())
            }
            // Other Arrow programs would get string views back, which many cannot work with.
            (column, DataType::Utf8View) => cast(column, DataType::Utf8).alias(field.name()),
            (column, DataType::BinaryView) => cast(column, DataType::Binary).alias(field.name()),
            (column, _) => column,
        }
    });
    copy.input = Arc::new(
        LogicalPlanBuilder::from(copy.input)
            .project(columns)?
            .build()?,
    );

    // Point the plan at the staging folder.
    let folder = folder_of(target);
    let cannot_write = |error: std::io::Error| {
        Error::from(error).within(format_args!("cannot write {}", target.display()))
    };
    let staging = Staging(folder.join(format!(".tarn-copy-{}", uuid::Uuid::new_v4().simple())));
    let staged = staging.0.join("rows");
    create_folder(if is_folder { &staged } else { &staging.0 }).map_err(cannot_write)?;
    let url = if is_folder {
        url::Url::from_directory_path(&staged)
    } else {
        url::Url::from_file_path(&staged)
    };
    copy.output_url = url
        .map_err(|()| Error::new(format!("cannot write {}", target.display())))?
        .into();
    copy.options
        .insert("single_file_output".into(), (!is_folder).to_string());

    // Run the plan, and move its output into place.
    let state = with_parquet_defaults(state, &copy);
    let counts = collect(
        state.create_physical_plan(&LogicalPlan::Copy(copy)).await?,
        state.task_ctx(),
    )
    .await?;
    name_null_partitions(&staged, &null_stand_in)
        .and_then(|()| fs::rename(&staged, target))
        .and_then(|()| sync_folder(folder))
        .map_err(cannot_write)?;
    Ok(counts
        .iter()
        .flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>())
        .flatten()
        .sum())
}

/// Renames the folders under `path` that have `stand_in` as their key.
fn name_null_partitions(path: &Path, stand_in: &str) -> std::io::Result<()> {
    if !path.is_dir() {
        return Ok(());
    }
    for entry in fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()? {
        name_null_partitions(&entry.path(), stand_in)?;
        if let Some(column) = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_suffix(stand_in))
        {
            fs::rename(entry.path(), path.join(format!("{column}{NULL_PARTITION}")))
                .and_then(|()| sync_folder(path))?;
        }
    }
    Ok(())
}

/// Passes a column through, unless it holds NaN or an infinity, which JSON would get as `null`.
fn only_finite(field: &Field) -> ScalarUDF {
    fn is_finite(values: &ArrayData) -> bool {
        let floats = values
            .data_type()
            .is_floating()
            .then(|| compute::cast(&make_array(values.clone()), &DataType::Float64).ok())
            .flatten();
        floats.is_none_or(|floats| {
            floats
                .as_primitive::<Float64Type>()
                .iter()
                .flatten()
                .all(f64::is_finite)
        }) && values.child_data().iter().all(is_finite)
    }
    let refusal = Error::new(format!(
        "column `{}` holds NaN or an infinity, which JSON has no number for",
        field.name()
    ))
    .with_help(["write Parquet or CSV, or CAST the column to STRING"]);
    let check = move |values: &[ColumnarValue]| {
        let column = ColumnarValue::values_to_arrays(values)?[0].to_data();
        if is_finite(&column) {
            Ok(values[0].clone())
        } else {
            Err(refusal.clone().into())
        }
    };
    create_udf(
        "only_finite",
        vec![field.data_type().clone()],
        field.data_type().clone(),
        Volatility::Immutable,
        Arc::new(check),
    )
}

/// Turns Parquet's dictionary encoding off for primitive columns, unless the statement has a
/// dictionary option. For numbers it rarely pays, and trying it takes most of the time.
fn with_parquet_defaults(state: &SessionState, copy: &CopyTo) -> SessionState {
    let mut state = state.clone();
    if !copy.options.keys().any(|key| key.contains("dictionary")) {
        state
            .config_mut()
            .options_mut()
            .execution
            .parquet
            .dictionary_enabled = Some(false);
        for field in copy
            .input
            .schema()
            .fields()
            .iter()
            .filter(|field| !field.data_type().is_primitive())
        {
            state
                .table_options_mut()
                .parquet
                .column_specific_options
                .entry(field.name().clone())
                .or_default()
                .dictionary_enabled = Some(true);
        }
    }
    state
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
