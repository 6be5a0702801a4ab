//! Adding an entry to a table's log, beside concurrent writers.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use chrono::{TimeDelta, Utc};
use deltalake::logstore::commit_uri_from_version;
use object_store::{ObjectStoreExt, PutMode};
use serde_json::{Value, json};
use tarn_common::logging::OrLog;
use tarn_common::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::Delta;
use super::action::{Action, Counter, ENGINE, LogEntry, LogFile};
use super::checkpoint::write_checkpoint;
use super::definition::DeltaDefinition;
use crate::Location;
use crate::remote::store_error;

/// The longest that any write is assumed to run.
pub const LONGEST_WRITE: TimeDelta = TimeDelta::days(1);
/// How often a commit is sent again after a store has said that another is in flight.
const MAX_RESENDS: u32 = 8;

/// How much of the table a transaction read. This decides which concurrent commits it can follow
/// without a conflict.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ReadScope {
    /// No row. It can follow any commit that leaves its files alone.
    Nothing,
    /// Each row independently. It can follow blind appends, as if it had come first.
    Rows,
    /// The table as a whole. It can follow only commits that change no rows.
    #[default]
    Everything,
}

/// The changes of one commit.
#[derive(Default)]
pub struct Transaction {
    /// The commit's name in the history.
    pub operation: &'static str,
    /// Shown in the history. Conditions and values stay out, since they would outlive the rows that
    /// they name.
    pub parameters: Vec<(&'static str, String)>,
    pub metrics: Vec<(&'static str, u64)>,
    pub reads: ReadScope,
    /// The table's new definition, if the commit sets one.
    pub definition: Option<DeltaDefinition>,
    pub removed: Vec<LogFile>,
    /// Data files that were written for this commit. They are deleted if it is refused.
    pub written: Vec<LogFile>,
    /// Change data files that were written for this commit, and are deleted likewise.
    pub feed: Vec<LogFile>,
    /// Files of an earlier version that are added back. They are never deleted on failure.
    pub reinstated: Vec<LogFile>,
    /// Set if the added files hold just the rows of the removed ones.
    pub only_moves_rows: bool,
    pub counters: Vec<Counter>,
}

impl Transaction {
    fn is_blind_append(&self) -> bool {
        self.reads == ReadScope::Nothing && self.removed.is_empty() && self.definition.is_none()
    }
}

/// The version that `transaction` is known to be valid after, unless it creates the table.
fn read_version(delta: &Delta, transaction: &Transaction) -> Option<u64> {
    let may_skip = transaction.is_blind_append() && transaction.counters.is_empty();
    delta
        .skipped_to
        .filter(|_| may_skip)
        .or(delta.table.version())
}

/// The error for a commit that lost to a concurrent writer.
pub fn conflict() -> Error {
    Error::of_kind(
        ErrorKind::Conflict,
        "another session changed the table while this statement ran; run it again",
    )
}

/// The paths that a commit removes and the counters that it sets. Paths are decoded, since other
/// writers may escape them differently.
fn claims(entry: &LogEntry) -> impl Iterator<Item = String> {
    entry.0.iter().filter_map(|action| match action {
        Action::Remove(file) => Some(
            percent_encoding::percent_decode_str(&file.path)
                .decode_utf8_lossy()
                .into(),
        ),
        Action::Txn(counter) => Some(counter.app_id.clone()),
        _ => None,
    })
}

/// Whether `pending` is still valid after `winner`, which took the version that it was meant for.
fn can_follow(pending: &LogEntry, winner: &LogEntry, reads: ReadScope) -> bool {
    let claimed: HashSet<String> = claims(winner).collect();
    let rows_are_safe = match reads {
        ReadScope::Nothing => true,
        ReadScope::Rows if winner.info("isBlindAppend") == Some(&Value::Bool(true)) => true,
        _ => !winner.changes_rows(),
    };
    rows_are_safe
        && !winner.changes_definition()
        && !claims(pending).any(|claim| claimed.contains(&claim))
}

/// Commits `transaction` after the version `delta` and any concurrent commits that it can follow.
/// Returns the new version. On failure the table is unchanged, unless the error says that it may
/// have changed.
pub(super) async fn commit_transaction(delta: &Delta, transaction: Transaction) -> Result<u64> {
    let result = try_commit(delta, &transaction).await;
    if let Err(error) = &result {
        abandon(delta, &transaction, error).await;
    }
    result
}

/// Like [`commit_transaction`], but a failure keeps the written files for another try.
pub(super) async fn try_commit(delta: &Delta, transaction: &Transaction) -> Result<u64> {
    delta.definition.protocol.check_writable()?;
    if !transaction.removed.is_empty() && !transaction.only_moves_rows {
        delta.definition.properties().check_removable()?;
    }
    delta.location.check_exclusive_writes().await?;
    check_log_reaches_back(delta, read_version(delta, transaction)).await?;
    if let Some(guard) = &delta.guard {
        guard.allow_commit().await?;
    }

    // Take the first free version, checking for a conflict with each commit that got in first.
    let pending = entry_for(delta, transaction);
    let bytes = pending.to_bytes()?;
    let mut version = read_version(delta, transaction).map_or(0, |version| version + 1);
    while let Some(winner) = put_entry(delta, version, &bytes).await? {
        if !can_follow(
            &pending,
            &LogEntry::parse(version, &winner)?,
            transaction.reads,
        ) {
            return Err(conflict());
        }
        version += 1;
    }

    // The commit stands without a checkpoint, which only makes the table quicker to open.
    if (version + 1).is_multiple_of(delta.definition.properties().checkpoint_interval()) {
        write_checkpoint(delta, version)
            .await
            .or_log("write a checkpoint");
    }
    Ok(version)
}

/// Deletes the files of a commit that failed with `error`. A file that is left behind takes space
/// until a `VACUUM`.
pub(super) async fn abandon(delta: &Delta, transaction: &Transaction, error: &Error) {
    // After a failure of the store, the log may name them all the same.
    if error.kind() == ErrorKind::Storage {
        return;
    }
    let store = delta.table.log_store().root_object_store(None);
    for file in transaction.written.iter().chain(&transaction.feed) {
        if let Ok(path) = file.location(delta.table.table_url()) {
            store
                .delete(&path)
                .await
                .map_err(store_error)
                .or_log("delete a file of a failed commit");
        }
    }
}

/// Builds the log entry that applies `transaction` to the version `delta`.
fn entry_for(delta: &Delta, transaction: &Transaction) -> LogEntry {
    let now = Utc::now().timestamp_millis();
    let data_change = !transaction.only_moves_rows;
    let mut info = json!({
        "timestamp": now,
        "userName": delta.user,
        "operation": transaction.operation,
        "operationParameters": BTreeMap::from_iter(transaction.parameters.iter().cloned()),
        "operationMetrics": BTreeMap::from_iter(transaction.metrics.iter().copied()),
        "readVersion": read_version(delta, transaction),
        "isBlindAppend": transaction.is_blind_append(),
        "engineInfo": format!("{ENGINE}{}", env!("CARGO_PKG_VERSION")),
        // Tells this commit from any other with the same changes.
        "txnId": Uuid::new_v4().to_string(),
    });
    if let Some(members) = info.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }

    let mut actions = vec![Action::CommitInfo(info)];
    if let Some(DeltaDefinition { protocol, metadata }) = transaction.definition.clone() {
        if delta.table.version().is_none() || protocol != delta.definition.protocol {
            actions.push(Action::Protocol(protocol));
        }
        actions.push(Action::Metadata(Box::new(metadata)));
    }
    actions.extend(
        transaction
            .removed
            .iter()
            .map(|file| file.removal(data_change, now)),
    );
    let added = transaction.written.iter().chain(&transaction.reinstated);
    actions.extend(added.map(|file| {
        Action::Add(LogFile {
            data_change,
            ..file.clone()
        })
    }));
    actions.extend(transaction.feed.iter().cloned().map(Action::Cdc));
    actions.extend(transaction.counters.iter().cloned().map(Action::Txn));
    LogEntry(actions)
}

/// Reports a conflict if the entry of `version` has left the log. Where entries expire
/// quickly, the next version may have been written and deleted since `delta` was read. Its name
/// would be free, but no reader would look there.
async fn check_log_reaches_back(delta: &Delta, version: Option<u64>) -> Result<()> {
    let retention = delta
        .definition
        .properties()
        .log_retention()
        .unwrap_or(None);
    let expires_quickly = retention.is_some_and(|age| age < LONGEST_WRITE);
    let Some(version) = version.filter(|_| expires_quickly) else {
        return Ok(());
    };
    match delta
        .table
        .object_store()
        .head(&commit_uri_from_version(Some(version)))
        .await
    {
        Ok(_) => Ok(()),
        Err(object_store::Error::NotFound { .. }) => Err(conflict()),
        Err(error) => Err(store_error(error)),
    }
}

/// Writes `bytes` as the entry of `version`, or else returns the entry that another writer put
/// there.
async fn put_entry(delta: &Delta, version: u64, bytes: &Bytes) -> Result<Option<Bytes>> {
    let store = delta.table.object_store();
    let path = commit_uri_from_version(Some(version));
    let mut resends = 0;
    loop {
        let Err(error) = store
            .put_opts(&path, bytes.clone().into(), PutMode::Create.into())
            .await
        else {
            return Ok(None);
        };

        // The write reported a failure. Read the entry back to learn what happened.
        let is_taken = matches!(error, object_store::Error::AlreadyExists { .. });
        match delta.table.log_store().read_commit_entry(version).await {
            // A store may have taken the commit and lost its answer; its client then finds the
            // name taken.
            Ok(Some(found))
                if found == bytes && matches!(delta.location, Location::Remote { .. }) =>
            {
                return Ok(None);
            }
            Ok(Some(found)) if found != bytes && is_taken => return Ok(Some(found)),
            // S3 answers 409 while another write to the name is in flight, and that one may yet
            // fail.
            Ok(None) if is_taken && resends < MAX_RESENDS => {
                tokio::time::sleep(Duration::from_millis(20 << resends)).await;
                resends += 1;
            }
            Ok(found) if found.as_ref() != Some(bytes) => return Err(store_error(error)),
            _ => {
                let help = "the change may have been made all the same; DESCRIBE HISTORY tells";
                return Err(store_error(error).with_help([help]));
            }
        }
    }
}
