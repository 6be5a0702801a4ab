//! Reading a table's commits.

use serde_json::Value;
use tarn_common::Result;

use super::Delta;

/// One commit in a table's history.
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

/// Formats a JSON object with its members sorted. Members that repeat a new table's whole
/// definition, or its path, are left out.
fn shown(object: &Value) -> Option<String> {
    let mut members = object.as_object()?.clone();
    members.retain(|key, _| !["metadata", "protocol", "location"].contains(&key.as_str()));
    members.sort_keys();
    Some(Value::Object(members).to_string())
}

/// The commits that the log still has, newest first, from the version `delta` back to the first one
/// for which `is_enough` returns true.
pub async fn read_history(
    delta: &Delta,
    mut is_enough: impl FnMut(&Commit) -> bool,
) -> Result<Vec<Commit>> {
    let mut commits = Vec::new();
    for version in (0..=delta.version()).rev() {
        let Some((entry, time)) = delta.entry(version).await? else {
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

/// Whether another program changed rows after `version`, up to the version `delta`. A commit that
/// has left the log counts as such a change.
pub async fn was_changed_by_others(delta: &Delta, version: u64) -> Result<bool> {
    for later in version + 1..=delta.version() {
        if delta
            .entry(later)
            .await?
            .is_none_or(|(entry, _)| entry.changes_rows() && !entry.is_tarns())
        {
            return Ok(true);
        }
    }
    Ok(false)
}
