//! `OPTIMIZE`: merging small files.

use std::collections::BTreeMap;

use datafusion::execution::SessionState;
use futures::TryStreamExt;
use tarn_common::Result;

use super::Delta;
use super::action::LogFile;
use super::commit::{ReadScope, Transaction, commit_transaction};
use super::scan::scan_files;
use super::stage::{layout_of, run};

/// [`tidy`] merges files of about one size once there are this many.
pub const TIDY_FILES: usize = 16;
/// [`tidy`] leaves files of this size or more alone.
const TIDY_BYTES: i64 = 8 << 20;

/// Merges the small files of each partition of `delta`. Returns the numbers of files removed and
/// added.
pub async fn optimize(delta: &Delta, state: &SessionState) -> Result<(usize, usize)> {
    let target = delta
        .definition
        .properties()
        .target_file_size()
        .cast_signed();

    // Pack each partition's files, oldest first, into the first bin that has room.
    let mut files = delta.files()?;
    files.sort_by_key(|file| file.modification_time);
    let mut partitions: BTreeMap<_, Vec<(i64, Vec<LogFile>)>> = BTreeMap::new();
    for file in files {
        let bins = partitions.entry(file.partition_values.clone()).or_default();
        match bins
            .iter_mut()
            .find(|(bytes, _)| bytes + file.bytes() <= target)
        {
            Some((bytes, bin)) => {
                *bytes += file.bytes();
                bin.push(file);
            }
            None => bins.push((file.bytes(), vec![file])),
        }
    }

    // A file that is alone in its bin is rewritten only to apply its deletion vector.
    let bins = partitions.into_values().flatten().map(|(_, bin)| bin);
    let bins = bins
        .filter(|bin| bin.len() > 1 || bin[0].deletion_vector.is_some())
        .collect();
    merge_files(delta, state, bins, target)
        .await
        .map(|(_, counts)| counts)
}

/// Keeps a table that is written often from piling up files, and returns the table's version
/// afterwards. Only files of about one size are merged, so each row is copied a few times at most.
pub async fn tidy(delta: &Delta, state: &SessionState) -> Result<u64> {
    let properties = delta.definition.properties();
    if !properties.allows_compaction()? {
        return Ok(delta.version());
    }

    // Group each partition's small files by size: under 32 KiB, and then in steps of a factor of eight.
    let small = TIDY_BYTES.min(properties.target_file_size().cast_signed() / 2);
    let mut classes: BTreeMap<_, Vec<LogFile>> = BTreeMap::new();
    for file in delta.files()? {
        if file.bytes() < small {
            let size_class = (file.bytes() >> 12).max(1).ilog2() / 3;
            let class = (file.partition_values.clone(), size_class);
            classes.entry(class).or_default().push(file);
        }
    }
    let bins = classes
        .into_values()
        .filter(|files| files.len() >= TIDY_FILES)
        .collect();
    merge_files(delta, state, bins, TIDY_BYTES)
        .await
        .map(|(version, _)| version)
}

/// Rewrites the files of each bin together, in one commit. Returns the table's version afterwards,
/// and the numbers of files removed and added. `target_size` only goes into the history.
async fn merge_files(
    delta: &Delta,
    state: &SessionState,
    bins: Vec<Vec<LogFile>>,
    target_size: i64,
) -> Result<(u64, (usize, usize))> {
    let layout = layout_of(delta)?;
    let mut written = Vec::new();
    for bin in &bins {
        let mut batches = run(state, &scan_files(delta, Some(bin), false).await?).await?;
        let mut stager = layout.stager(&state.task_ctx(), None);
        while let Some(batch) = batches.try_next().await? {
            stager.write(batch.columns()).await?;
        }
        written.extend(stager.close().await?);
    }
    let removed = bins.concat();
    let counts = (removed.len(), written.len());
    if removed.is_empty() {
        return Ok((delta.version(), counts));
    }
    let transaction = Transaction {
        operation: "OPTIMIZE",
        parameters: vec![("targetSize", target_size.to_string())],
        metrics: vec![
            ("numRemovedFiles", counts.0 as u64),
            ("numAddedFiles", counts.1 as u64),
        ],
        reads: ReadScope::Nothing,
        removed,
        written,
        only_moves_rows: true,
        ..Transaction::default()
    };
    Ok((commit_transaction(delta, transaction).await?, counts))
}
