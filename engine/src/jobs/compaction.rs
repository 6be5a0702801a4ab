//! Merges the small files that frequent appends leave in a table, which slow every query of it.

use std::sync::Arc;
use std::time::Duration;

use tarn_catalog::Id;
use tarn_common::logging::OrLog;
use tarn_common::threads::locked;
use tarn_common::{ErrorKind, Result};
use tarn_tables::delta::{TIDY_FILES, tidy};

use crate::execution::Task;
use crate::warehouse::{
    CompactionGuard, Storage, TableDefinition, Warehouse, definition, owners_context,
    writable_delta,
};

/// The pause between two rounds, in which the writers of a busy table have it to themselves.
const INTERVAL: Duration = Duration::from_secs(1);

/// Compacts the tables that this process keeps appending to, one at a time, until it is dropped.
pub async fn compact_tables(warehouse: Arc<Warehouse>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let due: Vec<_> = locked(&warehouse.appends)
            .extract_if(|_, appends| *appends >= TIDY_FILES)
            .collect();
        for (table, _) in due {
            // In a task of its own, a panic ends only this table's turn.
            Task::spawn(&warehouse.handle, compact(Arc::clone(&warehouse), table))
                .await
                .or_log("merge the small files of a table");
        }
    }
}

async fn compact(warehouse: Arc<Warehouse>, table: Id) -> Result<()> {
    let Some((context, object)) = owners_context(&warehouse, table)? else {
        return Ok(());
    };
    // The layout of an external table is for its owner to choose.
    if !matches!(
        definition::<TableDefinition>(&object)?.storage,
        Storage::Managed { .. }
    ) {
        return Ok(());
    }
    let merged = async {
        let guard = CompactionGuard::new(&warehouse, &object)?;
        let delta = writable_delta(&context, &object).await?.guarded(guard);
        tidy(&delta, &context.defaults).await
    };
    let merged = merged.await;
    context.folders.finish().await;
    match merged {
        // Another writer is at work on the files, so the table gets a turn in the next round.
        Err(error) if error.kind() == ErrorKind::Conflict => {
            locked(&warehouse.appends).insert(table, TIDY_FILES);
            Ok(())
        }
        other => other.map(drop),
    }
}
