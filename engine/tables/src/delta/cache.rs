//! The tables that were opened last, so that the next statement reads only the new part of their logs.

use std::sync::Mutex;

use deltalake::logstore::commit_uri_from_version;
use object_store::{ObjectMeta, ObjectStoreExt};
use tarn_common::Result;
use tarn_common::threads::locked;

use super::Delta;
use crate::Location;

/// How many tables are kept. Each holds the list of its files.
const CAPACITY: usize = 32;
/// The most commits that an append reads one by one. Past that, a checkpoint is quicker.
const MAX_SKIPPED: usize = 16;

/// The latest known version of some tables, the most recently used last.
#[derive(Default)]
pub struct DeltaCache(Mutex<Vec<CachedVersion>>);

#[derive(Clone)]
struct CachedVersion {
    delta: Delta,
    /// The file of the last commit that is known. If it differs later, the table has been replaced or
    /// restored, and the same version number stands for other rows.
    commit: ObjectMeta,
}

impl DeltaCache {
    /// The latest version of the table in `folder`.
    pub async fn latest(&self, folder: &Location) -> Result<Delta> {
        // If advancing fails, opening the table from the start tells why.
        if let Some(cached) = self.get(folder).await
            && let Ok(delta) = cached.advanced(None).await
        {
            return Ok(self.keep(delta).await);
        }
        Ok(self.keep(Delta::open(folder, None).await?).await)
    }

    /// The table in `folder`, for an append that reads none of its rows. It has the latest definition,
    /// but may have an old list of files: bringing that up to date takes time for each file.
    pub async fn for_append(&self, folder: &Location) -> Result<Delta> {
        if let Some(mut delta) = self.get(folder).await {
            for _ in 0..MAX_SKIPPED {
                let next = delta.last_known_version() + 1;
                match delta.entry(next).await {
                    Ok(None) => return Ok(self.keep(delta).await),
                    Ok(Some((entry, _))) if !entry.changes_definition() => {
                        delta.skipped_to = Some(next)
                    }
                    _ => break,
                }
            }
        }
        self.latest(folder).await
    }

    /// The cached version, if the table's log still has it.
    async fn get(&self, folder: &Location) -> Option<Delta> {
        let cached = locked(&self.0)
            .iter()
            .find(|cached| cached.delta.location() == folder)
            .cloned()?;
        (commit_file(&cached.delta).await? == cached.commit).then_some(cached.delta)
    }

    async fn keep(&self, delta: Delta) -> Delta {
        let commit = commit_file(&delta).await;
        let mut all = locked(&self.0);
        all.retain(|cached| cached.delta.location() != delta.location());
        all.extend(commit.map(|commit| CachedVersion {
            delta: delta.clone(),
            commit,
        }));
        if all.len() > CAPACITY {
            all.remove(0);
        }
        delta
    }
}

async fn commit_file(delta: &Delta) -> Option<ObjectMeta> {
    let path = commit_uri_from_version(Some(delta.last_known_version()));
    delta.table.object_store().head(&path).await.ok()
}
