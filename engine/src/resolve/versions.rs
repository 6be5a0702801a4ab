//! Implements [`Versions`], which tells features how their sources change, from the logs of Delta
//! tables.

use datafusion::logical_expr::{LogicalPlan, TableScan};
use futures::future::BoxFuture;
use sha2::{Digest, Sha256};
use tarn_catalog::Kind;
use tarn_common::logging::OrLog;
use tarn_common::{Error, Result};
use tarn_dialect::planner::Bindings;
use tarn_feature_sql::{TableVersion, Versions};
use tarn_tables::delta::{changes_since, scan_table, table_behind};
use tarn_tables::{CHANGE_FEED, Delta};

use super::resolver::Resolver;
use crate::warehouse::{ViewDefinition, definition};

/// The Delta table that `scan` reads.
fn delta(scan: &TableScan) -> Result<Delta> {
    table_behind(scan).ok_or_else(|| {
        Error::new(format!(
            "{} is neither a Delta table nor a stream",
            scan.table_name
        ))
    })
}

impl Versions for Resolver<'_> {
    fn views_of(&self, bindings: &Bindings) -> Result<Vec<(i64, i64)>> {
        let mut views = Vec::new();
        for target in bindings.targets() {
            if let Some(view) = self
                .context
                .get(target.id)?
                .filter(|object| object.kind == Kind::View)
            {
                views.push((view.id, view.revision));
                views.extend(self.views_of(&definition::<ViewDefinition>(&view)?.bindings)?);
            }
        }
        views.sort_unstable();
        views.dedup();
        Ok(views)
    }

    fn version_of(&self, scan: &TableScan) -> Option<TableVersion> {
        table_behind(scan).map(|delta| TableVersion {
            table: delta.id(),
            version: delta.version(),
        })
    }

    /// Hashes the paths of the data files, in any order. The paths identify the contents, because a
    /// data file is never rewritten under the same name.
    fn contents_of(&self, scan: &TableScan) -> Option<u64> {
        let hash = |path: &String| u64::from_le_bytes(Sha256::digest(path).as_chunks().0[0]);
        let delta = table_behind(scan)?;
        let paths = delta.paths().or_log("list the data files of a table")?;
        Some(paths.iter().map(hash).fold(0, u64::wrapping_add))
    }

    fn changes<'a>(
        &'a self,
        scan: &'a TableScan,
        since: u64,
    ) -> BoxFuture<'a, Result<[Vec<LogicalPlan>; 2]>> {
        Box::pin(async move { changes_since(&delta(scan)?, &self.context.defaults, since).await })
    }

    fn scan_at<'a>(
        &'a self,
        scan: &'a TableScan,
        version: u64,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            scan_table(
                &Delta::open(delta(scan)?.location(), Some(version)).await?,
                scan.table_name.table(),
            )
            .await
        })
    }

    fn check_streams(&self, scan: &TableScan) -> Result<()> {
        if delta(scan)?.has_change_feed() {
            return Ok(());
        }
        let message = format!("STREAMING needs a table whose property {CHANGE_FEED} is true");
        let help = format!("write ALTER TABLE ... SET TBLPROPERTIES ('{CHANGE_FEED}' = 'true')");
        Err(Error::new(message).with_help([help]))
    }
}
