//! The definitions of schemas, tables, streams, views and functions. Their JSON is part of the
//! warehouse format.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::arrow::datatypes::Schema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tarn_catalog::Object;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::planner::Bindings;
use tarn_dialect::syntax::quoted;
use tarn_feature_sql::Feature;
use tarn_tables::{ColumnSpec, Files, Format, Location};

/// A schema that keeps its tables outside the warehouse. Any other has an empty definition.
#[derive(Debug, Serialize, Deserialize)]
pub struct Container {
    pub location: Location,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    pub storage: Storage,
    /// As declared; none where the rows decide them. A managed table has its columns in its log,
    /// and any here are from warehouse format 1.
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
    Ok(Schema::new(
        columns
            .iter()
            .map(ColumnSpec::field)
            .collect::<Result<Vec<_>>>()?,
    ))
}

impl Storage {
    /// Whether it is a Delta table that users write to, with its columns in its log.
    pub fn is_users_delta(&self) -> bool {
        matches!(
            self,
            Self::Managed { .. }
                | Self::External(Files {
                    format: Some(Format::Delta),
                    ..
                })
        )
    }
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
        Error::of_kind(
            ErrorKind::Storage,
            format!("the definition of {} is damaged: {error}", titled(object)),
        )
    })
}

pub fn to_json(definition: &impl Serialize) -> Result<String> {
    serde_json::to_string(definition)
        .map_err(|error| Error::new(format!("the definition cannot be stored: {error}")))
}

/// Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stream {
    pub folder: String,
    /// Names its lease and its consumer group.
    pub uid: String,
    pub topic: String,
    /// As written, `env:NAME` included.
    pub options: BTreeMap<String, String>,
}

/// The clauses from `FROM` on.
impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "FROM KAFKA OPTIONS ('topic' {}", quoted(&self.topic))?;
        self.options
            .iter()
            .try_for_each(|(key, value)| write!(f, ", {} {}", quoted(key), quoted(value)))?;
        f.write_str(") FORMAT JSON")
    }
}

pub fn to_feature(object: &Object) -> Result<Feature> {
    Ok(Feature {
        name: full_name(object),
        comment: object.comment.clone(),
        definition: definition(object)?,
    })
}
