//! `SHOW STREAMS`. The counts come from each stream's table. The state comes from a status file,
//! which the process that runs the stream writes each second so that every process can report it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use serde::{Deserialize, Serialize};
use tarn_catalog::{Kind, Object};
use tarn_common::logging::OrLog;
use tarn_common::{Name, Outcome, Result, text_column};

use super::layout::{LOST, MESSAGES, REJECTS};
use crate::access::{Privilege, Rights};
use crate::warehouse::{Storage, TableDefinition, definition, open_delta};

/// A status file that is older than this was written by a process that has since frozen.
const MAX_STATUS_AGE: Duration = Duration::from_secs(60);

/// The contents of a stream's status file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StreamStatus {
    /// How many offsets the broker has beyond those that were read.
    pub lag: Option<i64>,
    /// Why the stream is failing, if it is.
    pub error: Option<String>,
}

/// What `SHOW STREAMS` reports of one stream.
struct StreamRow<'a> {
    object: &'a Object,
    topic: String,
    /// `None` if no process is running the stream.
    status: Option<StreamStatus>,
    /// Messages, rejects and lost offsets. A count that cannot be read is `None`.
    counts: [Option<i64>; 3],
}

/// Reads a status file, unless it is missing or stale.
fn read_status(path: &Path) -> Option<StreamStatus> {
    let written = path.metadata().ok()?.modified().ok()?;
    if written.elapsed().unwrap_or_default() >= MAX_STATUS_AGE {
        return None;
    }
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// A row for each stream among `objects`.
pub async fn describe_streams(rights: Rights<'_>, objects: &[Object]) -> Result<Outcome> {
    let mut rows = Vec::new();
    for object in objects.iter().filter(|object| object.kind == Kind::Stream) {
        let table: TableDefinition = definition(object)?;
        let Storage::Stream(stream) = &table.storage else {
            continue;
        };
        let mut counts = [None; 3];
        let delta = open_delta(rights.context, &table).await;
        if let Some(delta) = delta.or_log("open the table of a stream") {
            for (count, name) in counts.iter_mut().zip([MESSAGES, REJECTS, LOST]) {
                *count = delta
                    .counter(name)
                    .await
                    .or_log("read a counter of a stream")
                    .map(Option::unwrap_or_default);
            }
        }
        let warehouse = rights.context.warehouse();

        // A process that was killed leaves its status file behind, but its lease is free.
        let status = read_status(&warehouse.lock_file(&stream.uid, "json"))
            .filter(|_| !matches!(warehouse.try_lease(&stream.uid), Ok(Some(_))));
        rows.push(StreamRow {
            object,
            topic: stream.topic.clone(),
            status,
            counts,
        });
    }

    let state = |status: &Option<StreamStatus>| {
        status.as_ref().map_or("stopped", |status| {
            if status.error.is_some() {
                "failing"
            } else {
                "running"
            }
        })
    };
    let count = |index: usize| {
        Arc::new(
            rows.iter()
                .map(|row| row.counts[index])
                .collect::<Int64Array>(),
        ) as ArrayRef
    };
    Outcome::rows([
        (
            "name",
            text_column(&rows, |row| row.object.name().to_owned()),
        ),
        ("topic", text_column(&rows, |row| row.topic.clone())),
        (
            "state",
            text_column(&rows, |row| state(&row.status).to_owned()),
        ),
        ("messages", count(0)),
        ("rejects", count(1)),
        ("lost", count(2)),
        (
            "lag",
            Arc::new(
                rows.iter()
                    .map(|row| row.status.as_ref()?.lag)
                    .collect::<Int64Array>(),
            ),
        ),
        // An error may name brokers and paths, so only a user who manages the stream sees it.
        (
            "error",
            text_column(&rows, |row| {
                row.status
                    .as_ref()?
                    .error
                    .clone()
                    .filter(|_| rights.require(Privilege::Manage, row.object).is_ok())
            }),
        ),
        (
            "schema",
            text_column(&rows, |row| Name::new(&row.object.path[..2]).to_string()),
        ),
        (
            "comment",
            text_column(&rows, |row| row.object.comment.clone()),
        ),
    ])
}
