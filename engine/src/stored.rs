//! The definitions of schemas, tables, views and functions. Their JSON is part of the warehouse format.

use datafusion::arrow::datatypes::Schema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tarn_catalog::Object;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::planner::Bindings;
use tarn_tables::{Files, Location};

use crate::streams::Stream;
use tarn_tables::ColumnSpec;

/// A schema that keeps its tables outside the warehouse. Any other has an empty definition.
#[derive(Debug, Serialize, Deserialize)]
pub struct Container {
    pub location: Location,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    pub storage: Storage,
    /// As declared; none where the rows decide them. A managed table has its columns in its log, and any here
    /// are from warehouse format 1.
    pub columns: Vec<ColumnSpec>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    /// A Delta table in this folder: a name in the warehouse's `tables`, or a whole path or URL.
    Managed {
        folder: String,
    },
    /// Like `Managed`, but written by a materialization and read at the version that it committed.
    Offline {
        folder: String,
        version: u64,
    },
    External(Files),
    /// The messages of a stream that fit.
    Stream(Stream),
    /// Those that do not, which are in the same Delta table.
    Rejects {
        folder: String,
    },
    /// Rows in the session's memory.
    Uploaded,
}

pub fn schema_of(columns: &[ColumnSpec]) -> Result<Schema> {
    Ok(Schema::new(columns.iter().map(ColumnSpec::field).collect::<Result<Vec<_>>>()?))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    pub bindings: Bindings,
    /// The query's columns when the view was created. It keeps to them if a `*` later means more.
    pub selected: Vec<String>,
    /// What the view calls them.
    pub columns: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Function {
    pub parameters: Vec<ColumnSpec>,
    pub returns: Vec<ColumnSpec>,
    pub language: Language,
    pub handler: String,
    pub body: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Rust,
    Python,
}

pub fn full_name(object: &Object) -> Name {
    Name::new(&object.path)
}

/// An object as messages name it.
pub fn titled(object: &Object) -> String {
    format!("{} {}", object.kind, full_name(object))
}

pub fn definition<T: DeserializeOwned>(object: &Object) -> Result<T> {
    serde_json::from_str(&object.definition).map_err(|error| {
        Error::of_kind(ErrorKind::Storage, format!("the definition of {} is damaged: {error}", titled(object)))
    })
}

pub fn to_json(definition: &impl Serialize) -> Result<String> {
    serde_json::to_string(definition).map_err(|error| Error::new(format!("the definition cannot be stored: {error}")))
}
