//! Writes rows as JSON that reads back the same. DataFusion's writer leaves out NULLs, and with
//! them a column that has nothing else.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, AsArray, RecordBatch, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::json::writer::{LineDelimited, WriterBuilder};
use datafusion::config::ConfigFileType;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use tarn_common::rows::AnyMapKeys;
use tarn_common::threads::on_pool;
use tarn_common::{Error, Result};
use tokio::io::AsyncWriteExt;

use crate::remote::store_error;

/// Writes one object on each line of the file at `path`, and returns the number of rows.
pub async fn write_json(state: &SessionState, copy: &CopyTo, path: &Path) -> Result<u64> {
    let mut options = state.default_table_options();
    options.set_config_format(ConfigFileType::JSON);
    options.alter_with_string_hash_map(&copy.options)?;
    let store = state
        .runtime_env()
        .object_store(ObjectStoreUrl::local_filesystem())?;
    let path = object_store::path::Path::from_absolute_path(path).map_err(store_error)?;
    let mut file = FileCompressionType::from(options.json.compression)
        .convert_async_writer_with_level(
            BufWriter::new(store, path),
            options.json.compression_level,
        )?;

    // The batches are encoded in parallel, and written in order.
    let context = state.task_ctx();
    let plan = state.create_physical_plan(&copy.input).await?;
    let batches = execute_stream(plan, Arc::clone(&context))?.map_err(Error::from);
    let mut encoded = batches
        .map_ok(|batch| on_pool(&context, move || Ok((batch.num_rows(), lines(&batch)?))))
        .try_buffered(state.config().target_partitions());
    let mut count = 0;
    while let Some((rows, bytes)) = encoded.try_next().await? {
        file.write_all(&bytes).await?;
        count += rows as u64;
    }
    file.shutdown().await?;
    Ok(count)
}

fn lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if !is_finite(&column.to_data())? {
            let name = field.name();
            let message =
                format!("column `{name}` holds NaN or an infinity, which JSON has no number for");
            let help = "write Parquet or CSV, or CAST the column to STRING";
            return Err(Error::new(message).with_help([help]));
        }
    }
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(AnyMapKeys))
        .build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    Ok(writer.into_inner())
}

/// Whether `values` hold no NaN and no infinity, which Arrow would write as `null`.
fn is_finite(values: &ArrayData) -> Result<bool> {
    if values.data_type().is_floating() {
        let floats = cast(&make_array(values.clone()), &DataType::Float64)?;
        return Ok(floats
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
            .all(f64::is_finite));
    }
    for child in values.child_data() {
        if !is_finite(child)? {
            return Ok(false);
        }
    }
    Ok(true)
}
