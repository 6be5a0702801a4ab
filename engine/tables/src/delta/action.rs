//! The actions of a commit, as the log spells them.
//!
//! A file's path is its key in the log, compared as text. delta-rs decodes a path when it reads one
//! and encodes it afresh when it writes, so its `remove` misses a file that Spark added under
//! `São%20Paulo`. These types keep the text.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use deltalake::kernel::{Add, DeletionVectorDescriptor};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tarn_common::{Error, ErrorKind, Result};
use url::Url;

use super::json::through_json;
use super::properties::Properties;
use super::protocol::Protocol;
use crate::remote::store_error;

/// How the `engineInfo` of Tarn's commits starts.
pub const ENGINE: &str = "Tarn/";

/// A file as an `add`, a `remove` or a `cdc` action names it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogFile {
    /// A URI, which is relative to the table's folder unless another program wrote it.
    pub path: String,
    pub partition_values: Option<BTreeMap<String, Option<String>>>,
    pub size: Option<i64>,
    #[serde(default)]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modification_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_file_metadata: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<HashMap<String, Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVectorDescriptor>,
}

/// Tells apart the files of a table: one path with two deletion vectors is two files.
pub type FileKey = (String, Option<(String, Option<i32>)>);

impl LogFile {
    /// Describes a file that delta-rs has just written.
    pub fn written(file: &Add) -> Result<Self> {
        through_json(file)
    }

    /// The file's size, or 0 if the log does not give it.
    pub fn bytes(&self) -> i64 {
        self.size.unwrap_or(0)
    }

    pub fn key(&self) -> FileKey {
        let vector = self
            .deletion_vector
            .as_ref()
            .map(|vector| (vector.path_or_inline_dv.clone(), vector.offset));
        (self.path.clone(), vector)
    }

    /// Whether the path is a whole URI, or starts at the root of the store.
    pub fn is_absolute(&self) -> bool {
        self.path.starts_with('/') || Url::parse(&self.path).is_ok()
    }

    /// The file's path in the object store, for the table whose folder is `table`.
    pub fn location(&self, table: &Url) -> Result<Path> {
        location_of(&table.join(&self.path).map_err(store_error)?)
    }

    /// The path of the file's deletion vector, unless it has none or the vector is inline.
    pub fn vector_location(&self, table: &Url) -> Result<Option<Path>> {
        use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor as Vector;
        let Some(vector) = self.deletion_vector.clone() else {
            return Ok(None);
        };
        let url = Vector::try_from(vector)
            .and_then(|vector| vector.absolute_path(table))
            .map_err(store_error)?;
        url.as_ref().map(location_of).transpose()
    }

    /// The action that removes this file at `now`, in milliseconds since 1970.
    pub fn removal(&self, data_change: bool, now: i64) -> Action {
        Action::Remove(Self {
            data_change,
            deletion_timestamp: Some(now),
            extended_file_metadata: Some(true),
            modification_time: None,
            stats: None,
            ..self.clone()
        })
    }
}

fn location_of(url: &Url) -> Result<Path> {
    Path::from_url_path(url.path()).map_err(store_error)
}

/// A counter that an application keeps in the log.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counter {
    pub app_id: String,
    pub version: i64,
}

/// One line of a log entry.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// The protocol lets a writer put any JSON here.
    CommitInfo(Value),
    Protocol(Protocol),
    #[serde(rename = "metaData")]
    Metadata(Box<Metadata>),
    Add(LogFile),
    Remove(LogFile),
    Cdc(LogFile),
    Txn(Counter),
}

/// The actions of one commit.
#[derive(Debug)]
pub struct LogEntry(pub Vec<Action>);

impl LogEntry {
    /// Parses the entry of `version`. Kinds of action that Tarn has no use for are skipped, as the
    /// protocol tells readers to do.
    pub fn parse(version: u64, bytes: &[u8]) -> Result<Self> {
        const KNOWN: [&str; 7] = [
            "commitInfo",
            "protocol",
            "metaData",
            "add",
            "remove",
            "cdc",
            "txn",
        ];
        let damaged = |error: serde_json::Error| {
            Error::of_kind(
                ErrorKind::Storage,
                format!("the commit {version:020}.json is damaged: {error}"),
            )
        };
        let mut actions = Vec::new();
        for line in serde_json::Deserializer::from_slice(bytes)
            .into_iter::<serde_json::Map<String, Value>>()
        {
            for (kind, action) in line.map_err(damaged)? {
                if KNOWN.contains(&kind.as_str()) && !action.is_null() {
                    actions.push(
                        serde_json::from_value(Value::from_iter([(kind, action)]))
                            .map_err(damaged)?,
                    );
                }
            }
        }
        Ok(Self(actions))
    }

    /// The entry as the log stores it: one line of JSON for each action.
    pub fn to_bytes(&self) -> Result<Bytes> {
        let mut bytes = Vec::new();
        for action in &self.0 {
            serde_json::to_writer(&mut bytes, action).map_err(store_error)?;
            bytes.push(b'\n');
        }
        Ok(bytes.into())
    }

    /// The member `key` of the entry's `commitInfo`.
    pub fn info(&self, key: &str) -> Option<&Value> {
        self.0.iter().find_map(|action| {
            if let Action::CommitInfo(info) = action {
                info.get(key)
            } else {
                None
            }
        })
    }

    /// Whether Tarn wrote this commit.
    pub fn is_tarns(&self) -> bool {
        self.info("engineInfo")
            .and_then(Value::as_str)
            .is_some_and(|engine| engine.starts_with(ENGINE))
    }

    /// Whether the commit adds or removes rows. Moving rows between files does not count.
    pub fn changes_rows(&self) -> bool {
        self.0.iter().any(
            |action| matches!(action, Action::Add(file) | Action::Remove(file) if file.data_change),
        )
    }

    pub fn changes_definition(&self) -> bool {
        self.0
            .iter()
            .any(|action| matches!(action, Action::Metadata(_) | Action::Protocol(_)))
    }
}

/// The `metaData` action.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    pub name: Option<String>,
    pub description: Option<String>,
    pub format: Value,
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    pub created_time: Option<i64>,
    #[serde(default)]
    pub configuration: Properties,
}
