//! Checkpoints, and the expiry of the log entries that they sum up.

use std::sync::Arc;

use chrono::Utc;
use delta_kernel::Snapshot;
use delta_kernel::table_configuration::TableConfiguration;
use deltalake::checkpoints::cleanup_expired_logs_for;
use object_store::ObjectStoreExt;
use tarn_common::Result;
use tarn_common::logging::OrLog;

use super::Delta;
use super::action::Metadata;
use super::errors::failed;
use super::json::through_json;
use super::properties::{FOREVER, Properties, RETENTION};
use super::protocol::{CHECKPOINT_PROTECTION, Protocol};
use crate::Location;
use crate::remote::store_error;

/// Spark's checksum of the file that names the latest checkpoint, on a local disk.
const POINTER_CHECKSUM: &str = "_delta_log/._last_checkpoint.crc";

/// Writes a checkpoint of the table at `version`, then deletes the log entries that have expired.
pub(super) async fn write_checkpoint(delta: &Delta, version: u64) -> Result<()> {
    let log = delta.table.log_store();
    let engine = log.engine(None);
    let root = delta.table.table_url().clone();
    let write = move || {
        let snapshot = Snapshot::builder_for(root.clone())
            .at_version(version)
            .build(&*engine)
            .map_err(failed)?;
        let protocol = snapshot.table_configuration().protocol().clone();
        let metadata: Metadata = through_json(snapshot.table_configuration().metadata())?;
        let settings: (Protocol, Properties) =
            (through_json(&protocol)?, metadata.configuration.clone());

        // A checkpoint leaves out the files that were removed before the retention period, and
        // a VACUUM then deletes them. The kernel is told that period in the one spelling that
        // it reads. What the checkpoint says of the properties still comes from the log.
        let mut respelled = metadata;
        let seconds = respelled
            .configuration
            .file_retention()
            .unwrap_or(FOREVER)
            .num_seconds()
            + 1;
        let since_1970 = Utc::now().timestamp() - 1;
        respelled.configuration.0.insert(
            RETENTION.into(),
            format!("interval {} seconds", seconds.min(since_1970)),
        );
        let configuration =
            TableConfiguration::try_new(through_json(&respelled)?, protocol, root, version)
                .map_err(failed)?;
        let snapshot = Arc::new(Snapshot::new(snapshot.log_segment().clone(), configuration));
        snapshot
            .checkpoint(&*engine, None)
            .map(|_| settings)
            .map_err(failed)
    };
    let (protocol, properties) = tokio::task::spawn_blocking(write)
        .await
        .map_err(store_error)??;

    // Spark's checksum is stale after this write. It is absent unless Spark wrote the previous
    // checkpoint.
    if let Location::Local(_) = delta.location {
        let deleted = delta
            .table
            .object_store()
            .delete(&POINTER_CHECKSUM.into())
            .await;
        if !matches!(deleted, Err(object_store::Error::NotFound { .. })) {
            deleted
                .map_err(store_error)
                .or_log("delete the checksum of the checkpoint pointer");
        }
    }

    // Protected checkpoints may only be deleted all at once, by a writer that knows every feature
    // before them, so the log of such a table is left alone.
    if let Some(retention) = properties
        .log_retention()?
        .filter(|_| !protocol.has(CHECKPOINT_PROTECTION))
    {
        let cutoff = (Utc::now() - retention).timestamp_millis();
        cleanup_expired_logs_for(version, &*log, cutoff, None)
            .await
            .map_err(failed)?;
    }
    Ok(())
}
