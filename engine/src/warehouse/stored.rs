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

/// The definition of a schema that keeps its tables outside the warehouse. Any other schema has an
/// empty definition.
#[derive(Debug, Serialize, Deserialize)]
pub struct SchemaDefinition {
    pub location: Location,
}

/// The definition of a table or a stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct TableDefinition {
    pub storage: Storage,
    /// The declared columns, which are empty where the data decides them. A managed table has its
    /// columns in its log, and any here are from warehouse format 1.
    pub columns: Vec<ColumnSpec>,
}

/// Where a table's rows are, and who writes them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    /// A Delta table in this folder: a name in the warehouse's `tables`, or a whole path or URL.
    Managed { folder: String },
    /// Like `Managed`, but written by a materialization and read at the version that it committed.
    Offline { folder: String, version: u64 },
    /// Files that Tarn does not own, and does not delete with the table.
    External(Files),
    /// The messages of a stream that fit its columns.
    Stream(StreamDefinition),
    /// The messages of a stream that do not fit. They are in the same Delta table as the others.
    Rejects { folder: String },
    /// Rows in the session's memory.
    Uploaded,
}

/// The Arrow schema of declared columns.
pub fn schema_of(columns: &[ColumnSpec]) -> Result<Schema> {
    let fields = columns
        .iter()
        .map(ColumnSpec::field)
        .collect::<Result<Vec<_>>>()?;
    Ok(Schema::new(fields))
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

/// The definition of a view.
#[derive(Debug, Serialize, Deserialize)]
pub struct ViewDefinition {
    pub query: String,
    pub bindings: Bindings,
    /// The query's columns when the view was created. The view keeps to them even if a `*` later
    /// matches more.
    pub selected: Vec<String>,
    /// The view's names for the selected columns.
    pub columns: Vec<String>,
}

/// The definition of a table function that `CREATE FUNCTION` made.
#[derive(Debug, Serialize, Deserialize)]
pub struct FunctionDefinition {
    pub parameters: Vec<ColumnSpec>,
    pub returns: Vec<ColumnSpec>,
    pub language: Language,
    pub handler: String,
    pub body: Option<String>,
}

/// The language of a function's handler.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Rust,
    Python,
}

pub fn full_name(object: &Object) -> Name {
    Name::new(&object.path)
}

/// An object's kind and full name, as messages show it: `table main.default.t`.
pub fn kind_and_name(object: &Object) -> String {
    format!("{} {}", object.kind, full_name(object))
}

/// Parses the stored definition of `object`.
pub fn definition<T: DeserializeOwned>(object: &Object) -> Result<T> {
    serde_json::from_str(&object.definition).map_err(|error| {
        Error::of_kind(
            ErrorKind::Storage,
            format!(
                "the definition of {} is damaged: {error}",
                kind_and_name(object)
            ),
        )
    })
}

/// Serializes a definition for the catalog.
pub fn to_json(definition: &impl Serialize) -> Result<String> {
    serde_json::to_string(definition)
        .map_err(|error| Error::new(format!("the definition cannot be stored: {error}")))
}

/// The Kafka source of a stream, and its folder. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StreamDefinition {
    pub folder: String,
    /// The unique id that names the stream's lease and its consumer group.
    pub uid: String,
    pub topic: String,
    /// The options as they were written, with any `env:NAME` unresolved.
    pub options: BTreeMap<String, String>,
}

/// Writes the clauses of `CREATE STREAM` from `FROM` on.
impl fmt::Display for StreamDefinition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "FROM KAFKA OPTIONS ('topic' {}", quoted(&self.topic))?;
        for (key, value) in &self.options {
            write!(f, ", {} {}", quoted(key), quoted(value))?;
        }
        f.write_str(") FORMAT JSON")
    }
}

/// Converts a feature of the catalog to the form that `tarn-feature-sql` works with.
pub fn to_feature(object: &Object) -> Result<Feature> {
    Ok(Feature {
        name: full_name(object),
        comment: object.comment.clone(),
        definition: definition(object)?,
    })
}
