//! Reading a table's commits.

use deltalake::DeltaTable;
use deltalake::logstore::commit_uri_from_version;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use serde_json::Value;
use tarn_common::{Error, Result};

use super::Delta;
use super::action::Entry;
use crate::files::DELTA_LOG;
use crate::location::store_error;

/// A commit, as the log tells of it.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Commit {
    pub version: u64,
    /// Milliseconds since 1970.
    pub time: i64,
    pub user: Option<String>,
    pub operation: Option<String>,
    /// A JSON object.
    pub parameters: Option<String>,
    /// A JSON object.
    pub metrics: Option<String>,
    pub engine: Option<String>,
}

/// A JSON object with its members in order. Those that repeat a new table's whole definition, or
/// its path, are left out.
fn shown(object: &Value) -> Option<String> {
    let mut members = object.as_object()?.clone();
    members.retain(|key, _| !["metadata", "protocol", "location"].contains(&key.as_str()));
    members.sort_keys();
    Some(Value::Object(members).to_string())
}

/// The error of a commit in the log of `table` that cannot be parsed, if there is one.
pub async fn damaged_commit(table: &DeltaTable) -> Option<Error> {
    let store = table.object_store();
    let mut files = store.list(Some(&DELTA_LOG.into()));
    while let Some(file) = files.try_next().await.ok()? {
        if let Some(version) = file
            .location
            .filename()
            .and_then(|name| name.strip_suffix(".json")?.parse().ok())
            && let Err(error) = Entry::parse(
                version,
                &store.get(&file.location).await.ok()?.bytes().await.ok()?,
            )
        {
            return Some(error);
        }
    }
    None
}

impl Delta {
    /// The commit of `version` and its time in milliseconds, unless it has left the log.
    pub(super) async fn entry(&self, version: u64) -> Result<Option<(Entry, i64)>> {
        let file = match self
            .table
            .object_store()
            .get(&commit_uri_from_version(Some(version)))
            .await
        {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            file => file.map_err(store_error)?,
        };
        let written = file.meta.last_modified.timestamp_millis();
        let entry = Entry::parse(version, &file.bytes().await.map_err(store_error)?)?;
        let time = ["inCommitTimestamp", "timestamp"]
            .into_iter()
            .find_map(|key| entry.info(key)?.as_i64());
        Ok(Some((entry, time.unwrap_or(written))))
    }

    /// Whether this is still the latest version. It costs one or two look-ups of a file.
    pub async fn is_latest(&self) -> bool {
        let store = self.table.object_store();
        let head = async |version| store.head(&commit_uri_from_version(Some(version))).await;
        matches!(
            head(self.version() + 1).await,
            Err(object_store::Error::NotFound { .. })
        ) && head(self.version()).await.is_ok()
    }

    /// The commits that the log still has, from this one back, until `is_enough` says so of one.
    pub async fn history(&self, mut is_enough: impl FnMut(&Commit) -> bool) -> Result<Vec<Commit>> {
        let mut commits = Vec::new();
        for version in (0..=self.version()).rev() {
            let Some((entry, time)) = self.entry(version).await? else {
                break;
            };
            let text = |key| entry.info(key)?.as_str().map(String::from);
            commits.push(Commit {
                version,
                time,
                user: text("userName"),
                operation: text("operation"),
                parameters: entry.info("operationParameters").and_then(shown),
                metrics: entry.info("operationMetrics").and_then(shown),
                engine: text("engineInfo").or_else(|| text("clientVersion")),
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
            if self
                .entry(later)
                .await?
                .is_none_or(|(entry, _)| entry.changes_rows() && !entry.is_tarns())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
