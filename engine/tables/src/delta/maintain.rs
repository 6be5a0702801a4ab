//! `OPTIMIZE` and `VACUUM`.

use std::collections::{BTreeMap, HashSet};

use chrono::{TimeDelta, Utc};
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream;
use deltalake::kernel::{Action, Add, AddCDCFile, Remove};
use deltalake::operations::vacuum::VacuumMode;
use deltalake::protocol::DeltaOperation;
use deltalake::table::config::TablePropertiesExt;
use futures::{StreamExt, TryStreamExt};
use tarn_udtf::{Error, Result};

use super::log::{Reads, removal};
use super::properties::RETENTION;
use super::{Delta, failed};
use crate::location::store_error;

/// [`Delta::tidy`] merges this many files of about one size, each of them smaller than that.
const TIDY_FILES: usize = 16;
const TIDY_BYTES: i64 = 8 << 20;

/// A file that no commit names may belong to a write that is still running.
const LONGEST_WRITE: TimeDelta = TimeDelta::days(1);

impl Delta {
    /// Merges the small files of each partition. Returns how many files went, and how many came.
    pub async fn optimize(&self, state: &SessionState) -> Result<(usize, usize)> {
        self.check_rewritable("OPTIMIZE", false)?;
        let target = self.snapshot()?.table_config().target_file_size().get().cast_signed();
        let mut files = self.files()?;
        files.sort_by_key(|file| file.modification_time);
        let mut partitions: BTreeMap<BTreeMap<_, _>, Vec<(i64, Vec<Add>)>> = BTreeMap::new();
        for file in files {
            let bins = partitions.entry(file.partition_values.clone().into_iter().collect()).or_default();
            match bins.iter_mut().find(|(bytes, _)| bytes + file.size <= target) {
                Some((bytes, bin)) => {
                    *bytes += file.size;
                    bin.push(file);
                }
                None => bins.push((file.size, vec![file])),
            }
        }
        let bins = partitions.into_values().flatten().map(|(_, bin)| bin);
        let bins = bins.filter(|bin| bin.len() > 1 || bin[0].deletion_vector.is_some()).collect();
        self.merge_files(state, bins, target).await.map(|(_, counts)| counts)
    }

    /// Keeps a table that is written often from piling up files, and returns its version. Only files
    /// of about one size are merged, so each row is copied a few times at most.
    pub async fn tidy(&self, state: &SessionState) -> Result<u64> {
        let mut classes: BTreeMap<u32, Vec<Add>> = BTreeMap::new();
        for file in self.files()?.into_iter().filter(|file| file.size < TIDY_BYTES) {
            classes.entry((file.size >> 12).max(1).ilog2() / 3).or_default().push(file);
        }
        let bins = classes.into_values().filter(|files| files.len() >= TIDY_FILES).collect();
        self.merge_files(state, bins, TIDY_BYTES).await.map(|(version, _)| version)
    }

    async fn merge_files(
        &self,
        state: &SessionState,
        bins: Vec<Vec<Add>>,
        target_size: i64,
    ) -> Result<(u64, (usize, usize))> {
        let (layout, mut added) = (self.layout()?, Vec::new());
        for bin in &bins {
            let plan = state.create_physical_plan(&self.scan_files(Some(bin.clone()), false).await?).await?;
            let (mut batches, mut stager) = (execute_stream(plan, state.task_ctx())?, layout.stager(None));
            while let Some(batch) = batches.try_next().await? {
                stager.write(batch.columns()).await?;
            }
            added.extend(stager.close().await?.into_iter().map(|file| Action::Add(Add { data_change: false, ..file })));
        }
        let removed: Vec<Action> = bins.into_iter().flatten().map(|file| removal(file, false)).collect();
        let counts = (removed.len(), added.len());
        if removed.is_empty() {
            return Ok((self.version(), counts));
        }
        let metrics = [("numRemovedFiles", counts.0 as u64), ("numAddedFiles", counts.1 as u64)];
        let operation = DeltaOperation::Optimize { predicate: None, target_size };
        Ok((self.commit([removed, added].concat(), operation, Reads::Nothing, &metrics).await?, counts))
    }

    /// Deletes the files that no version has needed for `retention`, nor the version `kept`, and
    /// returns their paths. A retention shorter than the table's own is refused.
    pub async fn vacuum(&self, retention: Option<TimeDelta>, kept: Option<u64>, dry_run: bool) -> Result<Vec<String>> {
        deltalake::kernel::transaction::PROTOCOL.can_write_to(self.snapshot()?).map_err(failed)?;
        let least = TimeDelta::from_std(self.snapshot()?.table_config().deleted_file_retention_duration());
        let least = least.unwrap_or(TimeDelta::MAX).min(TimeDelta::days(365_000));
        let retention = retention.unwrap_or(least);
        if retention < least {
            return Err(Error::new(format!(
                "the table keeps its files for {} hours, since running queries and earlier versions may need them",
                least.num_hours()
            ))
            .with_help([format!(
                "to keep less, write ALTER TABLE ... SET TBLPROPERTIES ('{RETENTION}' = 'interval 1 hour')"
            )]));
        }
        let unneeded = async |mode| {
            let plan = self.table.clone().vacuum().with_retention_period(retention).with_mode(mode).with_dry_run(true);
            let (_, found) = plan.with_keep_versions(kept.as_slice()).await.map_err(failed)?;
            Ok::<HashSet<String>, Error>(found.files_deleted.into_iter().collect())
        };
        let (removed, unnamed) = (unneeded(VacuumMode::Lite).await?, unneeded(VacuumMode::Full).await?);
        let (store, settled) = (self.table.object_store(), Utc::now() - LONGEST_WRITE);
        let mut files: Vec<_> = store.list(None).try_collect().await.map_err(store_error)?;
        files.retain(|file| removed.contains(file.location.as_ref()) || unnamed.contains(file.location.as_ref()));
        let is_young = |file: &object_store::ObjectMeta| {
            file.last_modified >= settled && !removed.contains(file.location.as_ref())
        };
        if files.iter().any(is_young) {
            let committed = self.files_committed_since(settled.timestamp_millis()).await?;
            files.retain(|file| !is_young(file) || committed.contains(file.location.as_ref()));
        }
        let paths: Vec<_> = files.into_iter().map(|file| file.location).collect();
        if !dry_run {
            let deletions = store.delete_stream(futures::stream::iter(paths.clone().into_iter().map(Ok)).boxed());
            deletions.try_for_each(async |_| Ok(())).await.map_err(store_error)?;
        }
        Ok(paths.into_iter().map(String::from).collect())
    }

    async fn files_committed_since(&self, millis: i64) -> Result<HashSet<String>> {
        let mut found = HashSet::new();
        for commit in self.history(|commit| commit.time.is_none_or(|time| time < millis)).await? {
            for action in self.entry(commit.version).await?.into_iter().flat_map(|entry| entry.0) {
                if let Action::Add(Add { path, .. })
                | Action::Remove(Remove { path, .. })
                | Action::Cdc(AddCDCFile { path, .. }) = action
                {
                    found.insert(path);
                }
            }
        }
        Ok(found)
    }
}
