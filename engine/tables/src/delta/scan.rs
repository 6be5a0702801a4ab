//! Reading a version's rows, through delta-rs.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableScan};
use deltalake::delta_datafusion::TableProviderBuilder;
use deltalake::kernel::Snapshot;
use object_store::path::Path;
use serde_json::Value;
use tarn_common::{Error, Result};

use super::Delta;
use super::action::LogFile;
use super::errors::failed;
use super::json::through_json;
use super::nested::Matching;
use super::provider::Repaired;
use crate::floats::NanSafe;
use crate::remote::store_error;

/// The table that `scan` reads, if its source came from [`table_provider`].
pub fn table_behind(scan: &TableScan) -> Option<Delta> {
    let provider = source_as_provider(&scan.source).ok()?;
    Some(provider.downcast_ref::<NanSafe<Delta>>()?.origin.clone())
}

/// A provider that reads the version `delta`. That of a preview has no rows.
pub async fn table_provider(delta: &Delta) -> Result<Arc<dyn TableProvider>> {
    let table = if delta.is_preview {
        Arc::new(EmptyTable::new(delta.schema()?))
    } else {
        provider_of_files(delta, None, false).await?
    };
    Ok(Arc::new(NanSafe {
        table,
        origin: Delta {
            guard: None,
            ..delta.clone()
        },
    }))
}

/// A plan that scans the version `delta` under the table name `name`.
pub async fn scan_table(delta: &Delta, name: &str) -> Result<LogicalPlan> {
    scan(name, table_provider(delta).await?)
}

/// A plan that scans the given `files` of `delta`, or else all of them. If `tagged`,
/// [`FILE_COLUMN`] follows the table's columns.
pub(super) async fn scan_files(
    delta: &Delta,
    files: Option<&[LogFile]>,
    tagged: bool,
) -> Result<LogicalPlan> {
    scan(
        "files",
        Arc::new(NanSafe {
            table: provider_of_files(delta, files, tagged).await?,
            origin: (),
        }),
    )
}

/// The provider behind [`scan_files`], without the [`NanSafe`] wrapper.
pub(crate) async fn provider_of_files(
    delta: &Delta,
    files: Option<&[LogFile]>,
    tagged: bool,
) -> Result<Arc<dyn TableProvider>> {
    let mut builder = provider_builder(delta).await?;
    if let Some(files) = files {
        let table = delta.table.table_url();
        let folder = Path::from_url_path(table.path()).map_err(store_error)?;
        if files.iter().any(|file| {
            !file
                .location(table)
                .is_ok_and(|path| path.prefix_matches(&folder))
        }) {
            return Err(Error::new(
                "the table has files outside its folder, which Tarn does not rewrite",
            ));
        }
        builder = builder.with_file_paths(files.iter().map(|file| file.path.clone()));
    }
    if tagged {
        builder = builder.with_file_column(FILE_COLUMN);
    }
    let has_ids = delta.definition.maps_columns()
        && delta.definition.properties().mapping_mode()? == Some("id");
    Ok(Repaired::around(
        builder.await?,
        if has_ids {
            Matching::Ids
        } else {
            Matching::Names
        },
    ))
}

/// Starts a provider for `delta`, with its definition respelled where delta-rs needs that.
async fn provider_builder(delta: &Delta) -> Result<TableProviderBuilder> {
    let respelled = delta.definition.respelled_for_reading()?;
    if respelled == *delta.definition {
        return Ok(delta.table.table_provider());
    }
    // The one way to a snapshot with another definition is through its serialized form, a list
    // of its parts.
    let log = delta.table.log_store();
    let mut parts: Vec<Value> = through_json(
        &Snapshot::try_new(&*log, Some(delta.version()))
            .await
            .map_err(failed)?,
    )?;
    for part in &mut parts {
        if part.get("minReaderVersion").is_some() {
            *part = through_json(&respelled.protocol)?;
        } else if part.get("schemaString").is_some() {
            *part = through_json(&respelled.metadata)?;
        }
    }
    let snapshot: Snapshot = through_json(&parts)?;
    Ok(TableProviderBuilder::default()
        .with_log_store(log)
        .with_snapshot(snapshot))
}

pub fn scan(name: &str, table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    Ok(
        LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)?
            .build()?,
    )
}

/// The column that tells which file a row is in.
pub const FILE_COLUMN: &str = "#file";
