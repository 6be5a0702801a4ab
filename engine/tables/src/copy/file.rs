//! Writes the rows of a `COPY` to one file.

use std::path::Path;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::physical_plan::collect;
use tarn_common::{Error, Result};

use super::text::{write_csv, write_json};

/// Writes and syncs the file at `path`, and returns the number of rows.
pub async fn write_file(state: &SessionState, mut copy: CopyTo, path: &Path) -> Result<u64> {
    match copy.file_type.get_ext().as_str() {
        "csv" => return write_csv(state, &copy, path).await,
        "json" => return write_json(state, &copy, path).await,
        _ => {}
    }
    copy.output_url = url::Url::from_file_path(path)
        .map_err(|()| Error::new(format!("cannot write {}", path.display())))?
        .into();
    copy.options
        .insert("single_file_output".into(), true.to_string());

    let state = with_parquet_defaults(state, &copy);
    let plan = state.create_physical_plan(&LogicalPlan::Copy(copy)).await?;
    let counts = collect(plan, state.task_ctx()).await?;
    let counts = counts
        .iter()
        .flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>());
    Ok(counts.flatten().sum())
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
