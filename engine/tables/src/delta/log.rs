//! A table's log: adding a commit to it, and reading its commits.

use std::collections::{BTreeMap, HashMap, HashSet};

use deltalake::checkpoints::{cleanup_metadata, create_checkpoint};
use deltalake::kernel::transaction::{CommitData, PROTOCOL, TransactionError};
use deltalake::kernel::{Action, Add, CommitInfo, Remove};
use deltalake::logstore::{CommitOrBytes, commit_uri_from_version, get_actions};
use deltalake::protocol::DeltaOperation;
use deltalake::table::config::TablePropertiesExt;
use object_store::ObjectStoreExt;
use serde_json::{Value, json};
use tarn_udtf::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::{Delta, failed};
use crate::Location;

const ENGINE: &str = "Tarn/";

/// What a commit's changes were worked out from, which decides the rivals that it can follow.
#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    /// No row of the table: it follows any that leaves its files alone.
    Nothing,
    /// Each row on its own: it follows those that only add rows blindly, as if it had come first.
    Rows,
    /// The table as a whole.
    Everything,
}

/// A commit, as the log tells of it.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Commit {
    pub version: u64,
    /// Milliseconds since 1970.
    pub time: Option<i64>,
    pub user: Option<String>,
    pub operation: Option<String>,
    /// A JSON object.
    pub parameters: Option<String>,
    /// A JSON object.
    pub metrics: Option<String>,
    pub engine: Option<String>,
}

/// The actions of one commit.
pub struct Entry(pub Vec<Action>);

impl Entry {
    fn info(&self) -> Option<&CommitInfo> {
        self.0.iter().find_map(|action| if let Action::CommitInfo(info) = action { Some(info) } else { None })
    }

    pub fn is_tarns(&self) -> bool {
        self.info().and_then(|info| info.engine_info.as_ref()).is_some_and(|engine| engine.starts_with(ENGINE))
    }

    pub fn changes_rows(&self) -> bool {
        let changes = |action: &Action| {
            matches!(
                action,
                Action::Add(Add { data_change: true, .. }) | Action::Remove(Remove { data_change: true, .. })
            )
        };
        self.0.iter().any(changes)
    }

    /// The files that it removes and the counters that it sets.
    fn claims(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|action| match action {
            Action::Remove(remove) => Some(remove.path.as_str()),
            Action::Txn(counter) => Some(counter.app_id.as_str()),
            _ => None,
        })
    }

    fn can_follow(&self, rival: &Self, reads: Reads) -> bool {
        let claimed: HashSet<&str> = rival.claims().collect();
        let rows_are_safe = match reads {
            Reads::Nothing => true,
            Reads::Rows if rival.info().is_some_and(|info| info.is_blind_append == Some(true)) => true,
            _ => !rival.changes_rows(),
        };
        rows_are_safe
            && !rival.0.iter().any(|action| matches!(action, Action::Metadata(_) | Action::Protocol(_)))
            && !self.claims().any(|claim| claimed.contains(claim))
    }
}

/// A new table's parameters would repeat its whole definition, and its path.
fn without_definition(mut parameters: HashMap<String, Value>) -> HashMap<String, Value> {
    parameters.retain(|key, _| !["metadata", "protocol", "location"].contains(&key.as_str()));
    parameters
}

pub fn removal(file: Add, data_change: bool) -> Action {
    Action::Remove(Remove {
        path: file.path,
        data_change,
        deletion_timestamp: Some(chrono::Utc::now().timestamp_millis()),
        extended_file_metadata: Some(true),
        partition_values: Some(file.partition_values),
        size: Some(file.size),
        tags: file.tags,
        deletion_vector: file.deletion_vector,
        base_row_id: file.base_row_id,
        default_row_commit_version: file.default_row_commit_version,
    })
}

impl Delta {
    pub(super) async fn entry(&self, version: u64) -> Result<Option<Entry>> {
        let bytes = self.table.log_store().read_commit_entry(version).await.map_err(failed)?;
        bytes.map(|bytes| get_actions(version, &bytes).map(Entry).map_err(failed)).transpose()
    }

    /// Whether this is still the latest version. It costs one or two look-ups of a file.
    pub async fn is_latest(&self) -> bool {
        let store = self.table.object_store();
        let head = async |version| store.head(&commit_uri_from_version(Some(version))).await;
        matches!(head(self.version() + 1).await, Err(object_store::Error::NotFound { .. }))
            && head(self.version()).await.is_ok()
    }

    /// Commits `actions` after this version and any rivals that they can follow, and returns the new
    /// version. If it fails, the table has not changed, unless the error says that it may have.
    pub(super) async fn commit(
        &self,
        mut actions: Vec<Action>,
        operation: DeltaOperation,
        reads: Reads,
        metrics: &[(&str, u64)],
    ) -> Result<u64> {
        if let Ok(snapshot) = self.table.snapshot() {
            PROTOCOL.can_commit(snapshot, &actions, &operation).map_err(failed)?;
        }
        let metrics: BTreeMap<_, _> = metrics.iter().copied().collect();
        let only_adds = actions.iter().all(|action| matches!(action, Action::Add(_) | Action::Txn(_)));
        let info = CommitInfo {
            timestamp: Some(chrono::Utc::now().timestamp_millis()),
            user_name: self.user.clone(),
            read_version: self.table.version(),
            is_blind_append: Some(reads == Reads::Nothing && only_adds),
            engine_info: Some(format!("{ENGINE}{}", env!("CARGO_PKG_VERSION"))),
            info: [("operationMetrics".into(), json!(metrics)), ("txnId".into(), json!(Uuid::new_v4().to_string()))]
                .into(),
            operation_parameters: operation.operation_parameters().ok().map(without_definition),
            ..operation.get_commit_info()
        };
        actions.insert(0, Action::CommitInfo(info));
        let data = CommitData::new(actions, operation, HashMap::new(), Vec::new());
        let (bytes, own, log) = (data.get_bytes().map_err(failed)?, Entry(data.actions), self.table.log_store());

        let mut version = self.table.version().map_or(0, |version| version + 1);
        while let Err(error) =
            log.write_commit_entry(version, CommitOrBytes::LogBytes(bytes.clone()), Uuid::nil()).await
        {
            // A store may have taken the commit and lost its answer; its client then finds the name taken.
            let is_taken = matches!(error, TransactionError::VersionAlreadyExists(_));
            match log.read_commit_entry(version).await {
                Ok(Some(found)) if found == bytes && matches!(self.location, Location::Remote { .. }) => break,
                Ok(Some(found)) if found != bytes && is_taken => {
                    if !own.can_follow(&Entry(get_actions(version, &found).map_err(failed)?), reads) {
                        self.discard(&own.0).await;
                        let message = "another session changed the table while this statement ran; run it again";
                        return Err(Error::of_kind(ErrorKind::Conflict, message));
                    }
                    version += 1;
                }
                Ok(found) if found.as_ref() != Some(&bytes) => return Err(failed(error).with_kind(ErrorKind::Storage)),
                _ => {
                    return Err(failed(error)
                        .with_kind(ErrorKind::Storage)
                        .with_help(["the change may have been made all the same; DESCRIBE HISTORY tells"]));
                }
            }
        }
        // The commit stands without a checkpoint, which only makes the table quicker to open.
        let _ = self.checkpoint(version).await;
        Ok(version)
    }

    /// Deletes staged files. One that stays takes space until a `VACUUM`.
    pub(super) async fn discard(&self, actions: &[Action]) {
        for action in actions {
            if let Action::Add(Add { path, .. }) | Action::Cdc(deltalake::kernel::AddCDCFile { path, .. }) = action
                && let Ok(path) = object_store::path::Path::parse(path)
            {
                let _ = self.table.object_store().delete(&path).await;
            }
        }
    }

    async fn checkpoint(&self, version: u64) -> Result<()> {
        let properties = self.snapshot()?.table_config();
        if (version + 1).is_multiple_of(properties.checkpoint_interval().get()) {
            let Self { table, .. } = self.clone().advanced(Some(version)).await?;
            create_checkpoint(&table, None).await.map_err(failed)?;
            if properties.enable_expired_log_cleanup() {
                cleanup_metadata(&table, None).await.map_err(failed)?;
            }
        }
        Ok(())
    }

    /// The commits that the log still has, from this one back, until `is_enough` says so of one.
    pub async fn history(&self, mut is_enough: impl FnMut(&Commit) -> bool) -> Result<Vec<Commit>> {
        let mut commits = Vec::new();
        for version in (0..=self.version()).rev() {
            let Some(entry) = self.entry(version).await? else { break };
            let info = entry.info().cloned().unwrap_or_default();
            let client = info.info.get("clientVersion").and_then(Value::as_str).map(String::from);
            commits.push(Commit {
                version,
                time: info.in_commit_timestamp.or(info.timestamp),
                user: info.user_name,
                operation: info.operation,
                parameters: info
                    .operation_parameters
                    .map(|parameters| json!(BTreeMap::from_iter(without_definition(parameters))).to_string()),
                metrics: info.info.get("operationMetrics").map(Value::to_string),
                engine: info.engine_info.or(client),
            });
            if commits.last().is_some_and(&mut is_enough) {
                break;
            }
        }
        Ok(commits)
    }

    /// Whether another program has changed rows since `version`.
    pub async fn was_changed_by_others(&self, version: u64) -> Result<bool> {
        for later in version + 1..=self.version() {
            if self.entry(later).await?.is_none_or(|entry| entry.changes_rows() && !entry.is_tarns()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
