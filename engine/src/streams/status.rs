//! What streams tell of themselves. The counts come from their tables. How they are doing comes
//! from a note that the process that runs one leaves each second, so that any other can tell too.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use serde::{Deserialize, Serialize};
use tarn_catalog::{Kind, Object};
use tarn_common::{Name, Outcome, Result, text_column};

use super::layout::{LOST, MESSAGES, REJECTS};
use crate::access::{Privilege, Rights};
use crate::warehouse::{Storage, Table, definition, open_delta};

/// A note that is older than this is of a process that is frozen.
const NOTE_LIFE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Note {
    /// The offsets that the broker has beyond those that were read.
    pub lag: Option<i64>,
    pub error: Option<String>,
}

fn read_note(path: &std::path::Path) -> Option<Note> {
    path.metadata()
        .ok()?
        .modified()
        .ok()
        .filter(|written| written.elapsed().unwrap_or_default() < NOTE_LIFE)?;
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// A row for each stream among `objects`.
pub async fn describe_streams(rights: Rights<'_>, objects: &[Object]) -> Result<Outcome> {
    let mut rows = Vec::new();
    for object in objects.iter().filter(|object| object.kind == Kind::Stream) {
        let table: Table = definition(object)?;
        let Storage::Stream(stream) = &table.storage else {
            continue;
        };
        let mut counts = [None; 3];
        if let Ok(delta) = open_delta(rights.context, &table).await {
            for (count, name) in counts.iter_mut().zip([MESSAGES, REJECTS, LOST]) {
                *count = delta
                    .counter(name)
                    .await
                    .ok()
                    .map(Option::unwrap_or_default);
            }
        }
        let warehouse = rights.context.warehouse();
        // A process that was killed leaves its note, but not its lease.
        let note = read_note(&warehouse.lock_file(&stream.uid, "json"))
            .filter(|_| !matches!(warehouse.try_lease(&stream.uid), Ok(Some(_))));
        rows.push((object, stream.topic.clone(), note, counts));
    }
    let state = |note: &Option<Note>| {
        note.as_ref().map_or("stopped", |note| {
            if note.error.is_some() {
                "failing"
            } else {
                "running"
            }
        })
    };
    let count = |index: usize| {
        Arc::new(rows.iter().map(|row| row.3[index]).collect::<Int64Array>()) as ArrayRef
    };
    Outcome::rows([
        ("name", text_column(&rows, |row| row.0.name().to_owned())),
        ("topic", text_column(&rows, |row| row.1.clone())),
        ("state", text_column(&rows, |row| state(&row.2).to_owned())),
        ("messages", count(0)),
        ("rejects", count(1)),
        ("lost", count(2)),
        (
            "lag",
            Arc::new(
                rows.iter()
                    .map(|row| row.2.as_ref()?.lag)
                    .collect::<Int64Array>(),
            ),
        ),
        // It may name brokers and paths.
        (
            "error",
            text_column(&rows, |row| {
                row.2
                    .as_ref()?
                    .error
                    .clone()
                    .filter(|_| rights.require(Privilege::Manage, row.0).is_ok())
            }),
        ),
        (
            "schema",
            text_column(&rows, |row| Name::new(&row.0.path[..2]).to_string()),
        ),
        ("comment", text_column(&rows, |row| row.0.comment.clone())),
    ])
}
