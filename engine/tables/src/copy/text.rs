//! Writes the rows of a `COPY` to a CSV or JSON file.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::file_options::csv_writer::CsvWriterOptions;
use datafusion::config::ConfigFileType;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use tarn_common::threads::on_pool;
use tarn_common::{Error, Result};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::csv::csv_lines;
use super::json::json_lines;
use super::options::table_options;
use crate::remote::store_error;

type File = Box<dyn AsyncWrite + Send + Unpin>;

/// Writes the file at `path`, and returns the number of rows.
pub async fn write_json(state: &SessionState, copy: &CopyTo, path: &Path) -> Result<u64> {
    let options = table_options(state, copy, ConfigFileType::JSON)?.json;
    let file = create(
        state,
        path,
        options.compression.into(),
        options.compression_level,
    )?;
    write_lines(state, copy, file, Arc::new(json_lines)).await
}

/// Writes the file at `path`, and returns the number of rows.
pub async fn write_csv(state: &SessionState, copy: &CopyTo, path: &Path) -> Result<u64> {
    let options = table_options(state, copy, ConfigFileType::CSV)?.csv;
    let format = CsvWriterOptions::try_from(&options)?.writer_options;
    let mut file = create(
        state,
        path,
        options.compression.into(),
        options.compression_level,
    )?;
    let no_rows = RecordBatch::new_empty(Arc::clone(copy.input.schema().inner()));
    file.write_all(&csv_lines(&no_rows, &format)?).await?;
    let format = format.with_header(false);
    write_lines(
        state,
        copy,
        file,
        Arc::new(move |batch| csv_lines(batch, &format)),
    )
    .await
}

fn create(
    state: &SessionState,
    path: &Path,
    compression: FileCompressionType,
    level: Option<u32>,
) -> Result<File> {
    let store = state
        .runtime_env()
        .object_store(ObjectStoreUrl::local_filesystem())?;
    let path = object_store::path::Path::from_absolute_path(path).map_err(store_error)?;
    Ok(compression.convert_async_writer_with_level(BufWriter::new(store, path), level)?)
}

type Encoder = Arc<dyn Fn(&RecordBatch) -> Result<Vec<u8>> + Send + Sync>;

/// Encodes the batches in parallel, and writes them in order.
async fn write_lines(
    state: &SessionState,
    copy: &CopyTo,
    mut file: File,
    encoder: Encoder,
) -> Result<u64> {
    let context = state.task_ctx();
    let plan = state.create_physical_plan(&copy.input).await?;
    let batches = execute_stream(plan, Arc::clone(&context))?.map_err(Error::from);
    let mut encoded = batches
        .map_ok(|batch| {
            let encoder = Arc::clone(&encoder);
            on_pool(&context, move || Ok((batch.num_rows(), encoder(&batch)?)))
        })
        .try_buffered(state.config().target_partitions());
    let mut count = 0;
    while let Some((rows, bytes)) = encoded.try_next().await? {
        file.write_all(&bytes).await?;
        count += rows as u64;
    }
    file.shutdown().await?;
    Ok(count)
}
