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

use super::action::{DataFile, through_json};
use super::nested::Matching;
use super::provider::Repaired;
use super::{Delta, FILE_COLUMN, failed};
use crate::floats::NanSafe;
use crate::location::store_error;

impl Delta {
    /// The table that `scan` reads, if it is one from [`Self::provider`].
    pub fn behind(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source)
            .ok()?
            .downcast_ref::<NanSafe>()?
            .delta
            .clone()
    }

    /// This version, to read.
    pub async fn provider(&self) -> Result<Arc<dyn TableProvider>> {
        let table = if self.is_preview {
            Arc::new(EmptyTable::new(self.schema()?))
        } else {
            self.of_files(None, false).await?
        };
        Ok(Arc::new(NanSafe {
            table,
            delta: Some(Self {
                guard: None,
                ..self.clone()
            }),
        }))
    }

    /// The rows of this version, under `name`.
    pub async fn scan(&self, name: &str) -> Result<LogicalPlan> {
        scan(name, self.provider().await?)
    }

    /// The rows of some of its files, or else of all, and then [`FILE_COLUMN`] if `tagged`.
    pub(super) async fn scan_files(
        &self,
        files: Option<&[DataFile]>,
        tagged: bool,
    ) -> Result<LogicalPlan> {
        scan(
            "files",
            Arc::new(NanSafe {
                table: self.of_files(files, tagged).await?,
                delta: None,
            }),
        )
    }

    pub(crate) async fn of_files(
        &self,
        files: Option<&[DataFile]>,
        tagged: bool,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut builder = self.provider_builder().await?;
        if let Some(files) = files {
            let table = self.table.table_url();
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
        let has_ids = self.definition.maps_columns()
            && self.definition.properties().mapping_mode()? == Some("id");
        Ok(Repaired::around(
            builder.await?,
            if has_ids {
                Matching::Ids
            } else {
                Matching::Names
            },
        ))
    }

    async fn provider_builder(&self) -> Result<TableProviderBuilder> {
        let respelled = self.definition.respelled_for_reading()?;
        if respelled == *self.definition {
            return Ok(self.table.table_provider());
        }
        // The one way to a snapshot with another definition is through its serialized form, a list
        // of its parts.
        let log = self.table.log_store();
        let mut parts: Vec<Value> = through_json(
            &Snapshot::try_new(&*log, Some(self.version()))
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
}

pub fn scan(name: &str, table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    Ok(
        LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)?
            .build()?,
    )
}
