//! `VACUUM`, and its opposite: checking that the files of a version are all there.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use deltalake::kernel::Add;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use tarn_common::logging::OrLog;
use tarn_common::threads::on_thread;
use tarn_common::{Error, ErrorKind, Result};
use url::Url;

use super::Delta;
use super::action::{Action, LogFile};
use super::commit::LONGEST_WRITE;
use super::edit::FEED_FOLDER;
use super::errors::failed;
use super::properties::RETENTION;
use crate::Location;
use crate::files::DELTA_LOG;
use crate::remote::store_error;
use crate::staged::remove_abandoned;

/// How many requests are in flight at once.
const CONCURRENT_REQUESTS: usize = 16;

/// Some files of a table, to be recognized in a listing of its folder.
struct FileSet<'a> {
    table: &'a Url,
    /// Relative to the folder.
    paths: HashSet<Path>,
    /// The last parts of paths that seem to lead elsewhere. A link or another mount may lead back
    /// here.
    names: HashSet<String>,
}

impl<'a> FileSet<'a> {
    fn new(table: &'a Url) -> Self {
        Self {
            table,
            paths: HashSet::new(),
            names: HashSet::new(),
        }
    }

    /// Adds a data file and its deletion vector.
    fn add(&mut self, file: &LogFile) -> Result<()> {
        let folder = Path::from_url_path(self.table.path()).map_err(store_error)?;
        for path in [
            Some(file.location(self.table)?),
            file.vector_location(self.table)?,
        ]
        .iter()
        .flatten()
        {
            match path.prefix_match(&folder) {
                Some(parts) => drop(self.paths.insert(parts.collect())),
                None => self.names.extend(path.filename().map(String::from)),
            }
        }
        Ok(())
    }

    fn has(&self, file: &ObjectMeta) -> bool {
        self.paths.contains(&file.location)
            || file
                .location
                .filename()
                .is_some_and(|name| self.names.contains(name))
    }
}

/// Deletes the table's files that no version has needed for `retention`, and returns their paths.
/// The files of the version `kept` stay in any case. A retention shorter than the table's is
/// refused. A `dry_run` deletes nothing.
pub async fn vacuum(
    delta: &Delta,
    retention: Option<TimeDelta>,
    kept: Option<u64>,
    dry_run: bool,
) -> Result<Vec<String>> {
    // The log is read after the folder, so that it has every commit that names a listed file.
    let now = Utc::now();
    let store = delta.table.object_store();
    let listed = store.list(None).try_collect().await.map_err(store_error)?;
    let latest = delta.clone().advanced(None).await?;
    latest.definition.protocol.check_writable()?;
    let cutoff = now - checked_retention(&latest, retention)?;

    // The files of the latest version, and of `kept`, are needed whatever their age.
    let mut needed = FileSet::new(delta.table.table_url());
    latest
        .files()?
        .iter()
        .try_for_each(|file| needed.add(file))?;
    if let Some(kept) = kept {
        Delta::open(&delta.location, Some(kept))
            .await?
            .files()?
            .iter()
            .try_for_each(|file| needed.add(file))?;
    }
    let mut files = visible_files(&latest, listed);
    files.retain(|file| !needed.has(file));
    let paths = expired_files(&latest, files, cutoff, now - LONGEST_WRITE).await?;

    if !dry_run {
        if let Location::Local(folder) = delta.location.clone() {
            // This fails if a writer finishes a file just then, and the next VACUUM goes on.
            on_thread(move || Ok(remove_abandoned(&folder, (now - LONGEST_WRITE).into())?))
                .await
                .or_log("delete abandoned uploads");
        }
        let deletions =
            store.delete_stream(futures::stream::iter(paths.clone().into_iter().map(Ok)).boxed());
        // Another VACUUM may have been quicker.
        let deletions = deletions.filter(|result| {
            std::future::ready(!matches!(result, Err(object_store::Error::NotFound { .. })))
        });
        deletions
            .try_for_each(async |_| Ok(()))
            .await
            .map_err(store_error)?;
    }
    Ok(paths.into_iter().map(String::from).collect())
}

/// The retention that was `asked` for, or else the table's. A shorter one is refused.
fn checked_retention(delta: &Delta, asked: Option<TimeDelta>) -> Result<TimeDelta> {
    let least = delta.definition.properties().file_retention()?;
    if asked.is_some_and(|asked| asked < least) {
        return Err(Error::new(format!(
            "the table keeps its files for {} hours, since running queries and earlier versions \
             may need them",
            least.num_hours()
        ))
        .with_help([format!(
            "to keep less, write ALTER TABLE ... SET TBLPROPERTIES \
             ('{RETENTION}' = 'interval 1 hour')"
        )]));
    }
    Ok(asked.unwrap_or(least))
}

/// Leaves out hidden files, such as the log's, and those of a table that is in a subfolder.
fn visible_files(delta: &Delta, mut files: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
    let inner_log = format!("/{DELTA_LOG}/");
    let inner_tables: HashSet<String> = files
        .iter()
        .filter_map(|file| {
            Some(format!(
                "{}/",
                file.location.as_ref().split_once(&inner_log)?.0
            ))
        })
        .collect();
    let is_partition = |part: &str| {
        let column = part.split_once('=').map(|(column, _)| column);
        delta
            .definition
            .metadata
            .partition_columns
            .iter()
            .any(|name| Some(name.as_str()) == column)
    };
    let is_hidden =
        |part: &str| part.starts_with(['_', '.']) && part != FEED_FOLDER && !is_partition(part);
    files.retain(|file| {
        let path = file.location.as_ref();
        !path.split('/').any(is_hidden) && !inner_tables.iter().any(|table| path.starts_with(table))
    });
    files
}

/// Those of `files` that no version since `cutoff` needs. One that no commit names may belong
/// to a write that is still running, so it must also be older than `settled`.
async fn expired_files(
    delta: &Delta,
    files: Vec<ObjectMeta>,
    cutoff: DateTime<Utc>,
    settled: DateTime<Utc>,
) -> Result<Vec<Path>> {
    let is_retained = |millis: i64| millis > cutoff.timestamp_millis();
    let mut needed = FileSet::new(delta.table.table_url());
    let mut committed = FileSet::new(delta.table.table_url());

    // A checkpoint still has the removals whose commits have left the log.
    let log = delta.table.log_store();
    let mut tombstones = delta.snapshot()?.all_tombstones(&*log);
    while let Some(tombstone) = tombstones.try_next().await.map_err(failed)? {
        let is_needed = tombstone.deletion_timestamp().is_none_or(is_retained);
        // delta-rs has decoded the path.
        let file = LogFile::written(&Add {
            path: tombstone.path().into(),
            ..Add::default()
        })?;
        if is_needed {
            needed.add(&file)?;
        } else {
            committed.add(&file)?;
        }
    }
    let mut files: Vec<ObjectMeta> = files.into_iter().filter(|file| !needed.has(file)).collect();
    files.retain(|file| committed.has(file) || file.last_modified <= cutoff);

    // Only commits name deletion vectors and change data, and removals that a checkpoint has
    // dropped.
    let is_unsettled = |file: &ObjectMeta, committed: &FileSet| {
        file.last_modified > settled && !committed.has(file)
    };
    let horizon = if files.iter().any(|file| is_unsettled(file, &committed)) {
        cutoff.min(settled)
    } else {
        cutoff
    };
    let versions = (0..=delta.version())
        .rev()
        .take_while(|_| !files.is_empty());
    let mut entries = futures::stream::iter(versions)
        .map(|version| delta.entry(version))
        .buffered(CONCURRENT_REQUESTS);
    while let Some(Some((entry, time))) = entries.try_next().await? {
        for action in &entry.0 {
            match action {
                Action::Remove(file) if is_retained(file.deletion_timestamp.unwrap_or(time)) => {
                    needed.add(file)?
                }
                Action::Cdc(file) if is_retained(time) => needed.add(file)?,
                Action::Remove(file) | Action::Cdc(file) => committed.add(file)?,
                _ => {}
            }
        }

        // Commits are not quite in the order of their times: each is stamped before it competes for
        // a version.
        if time < (horizon - TimeDelta::minutes(10)).timestamp_millis() {
            break;
        }
    }
    drop(entries);
    files.retain(|file| !needed.has(file) && !is_unsettled(file, &committed));
    Ok(files.into_iter().map(|file| file.location).collect())
}

/// Fails unless every data file of the version `delta` exists, at the size that the log gives.
pub async fn check_files(delta: &Delta) -> Result<()> {
    check_present(delta, &delta.files()?).await
}

/// Like [`check_files`], for the given `files` of `delta` and their deletion vectors.
pub(super) async fn check_present(delta: &Delta, files: &[LogFile]) -> Result<()> {
    let mut sizes = HashMap::new();
    for file in files {
        sizes.insert(file.location(delta.table.table_url())?, file.size);
        sizes.extend(
            file.vector_location(delta.table.table_url())?
                .map(|path| (path, None)),
        );
    }
    let store = &delta.table.log_store().root_object_store(None);
    let checks = sizes.into_iter().map(async |(path, size)| {
        let fault = match store.head(&path).await {
            Ok(found) if size.is_none_or(|size| size.cast_unsigned() == found.size) => {
                return Ok(());
            }
            Ok(_) => "is damaged",
            Err(object_store::Error::NotFound { .. }) => "is gone",
            Err(error) => return Err(store_error(error)),
        };
        let name = path.filename().unwrap_or_default();
        Err(Error::of_kind(
            ErrorKind::Storage,
            format!("the data file {name} {fault}"),
        ))
    });
    let checks: Vec<_> = checks.collect();
    futures::stream::iter(checks)
        .buffer_unordered(CONCURRENT_REQUESTS)
        .try_collect()
        .await
}
