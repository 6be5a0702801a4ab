//! One error type for all of Tarn: a cause, a position in the statement and what to do next.

use std::collections::HashSet;
use std::fmt;

use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::parquet::errors::ParquetError;
use datafusion::sql::sqlparser::parser::ParserError;
use serde::{Deserialize, Serialize};

use crate::limits::MAX_NESTING;
use crate::messages::{out_of_memory, reworded, tidied};
use crate::position::Position;
use crate::suggest::did_you_mean;

/// The result of anything in Tarn that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement or its data is at fault; change it.
    Invalid,
    /// The named object does not exist.
    Missing,
    /// The user lacks a privilege, or is not known.
    Denied,
    /// A concurrent session changed the same thing first; run the statement again.
    Conflict,
    /// The statement needs more memory than it may use.
    Resources,
    /// A file or a store could not be read or written.
    Storage,
    /// A fault in Tarn or in a table function.
    Internal,
}

/// Why a statement failed.
#[derive(Clone)]
pub struct Error(Box<Details>);

/// The contents of an [`Error`], boxed so that a `Result` stays small.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    position: Option<Position>,
    help: Option<String>,
}

impl Error {
    /// A mistake in a statement or its data.
    pub fn new(message: impl Into<String>) -> Self {
        Self::of_kind(ErrorKind::Invalid, message)
    }

    /// An error of any kind.
    pub fn of_kind(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            position: None,
            help: None,
        }))
    }

    /// The same error, of another kind.
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Sets the error's position, unless it already has one, which is then the more exact.
    pub fn at(mut self, position: impl Into<Option<Position>>) -> Self {
        self.0.position = self.0.position.or(position.into());
        self
    }

    /// Appends lines of advice. An `Option` serves for one line or none.
    pub fn with_help<S: Into<String>>(mut self, help: impl IntoIterator<Item = S>) -> Self {
        let mut lines: Vec<String> = Vec::new();
        lines.extend(self.0.help.take());
        for line in help {
            lines.push(line.into());
        }
        self.0.help = (!lines.is_empty()).then(|| lines.join("\n"));
        self
    }

    /// Translates the position of an error in a fragment of SQL to the enclosing text, in which the
    /// fragment starts at `origin`. An error without a position gets `origin`.
    pub fn from_origin(mut self, origin: Position) -> Self {
        self.0.position = Some(
            self.0
                .position
                .map_or(origin, |position| position.from_origin(origin)),
        );
        self
    }

    /// Prefixes the message with `subject`, the thing that was being worked on. Clears the
    /// position, which was inside the subject and not in the statement.
    pub fn within(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self.0.position = None;
        self
    }

    /// What the caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Where in the statement the error is.
    pub fn position(&self) -> Option<Position> {
        self.0.position
    }

    /// Advice, in one or more lines.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The error for a task that panicked. Arrow panics when a column outgrows its 32-bit offsets,
    /// which is a limit and not a fault.
    fn of_panic(text: &str) -> Self {
        if text.contains("offset overflow") {
            Self::of_kind(
                ErrorKind::Resources,
                "a column of one batch of rows is past the limit of 2 GiB",
            )
        } else {
            Self::of_kind(ErrorKind::Internal, text)
        }
    }

    /// A user's mistake, as DataFusion or Arrow worded it.
    fn of_library(message: &str) -> Self {
        Self::of_template(message).unwrap_or_else(|| Self::new(tidied(message)))
    }

    fn of_template(message: &str) -> Option<Self> {
        reworded(message).map(|(message, help)| Self::new(message).with_help(help))
    }

    /// The error of a filter, from the debug text of a `DataFusionError`. It is the statement's
    /// fault, and not the file's.
    fn of_scan_filter(debug_text: &str) -> Self {
        if let Some(own) = debug_text.strip_prefix("External(") {
            return Self::new(own.strip_suffix(')').unwrap_or(own));
        }
        if debug_text.starts_with("ArrowError(DivideByZero") {
            return Self::from(ArrowError::DivideByZero);
        }
        let message = debug_text
            .split_once("(\"")
            .and_then(|(_, rest)| rest.split_once("\")"));
        Self::of_library(
            &message
                .map_or(debug_text, |(message, _)| message)
                .replace("\\n", "\n"),
        )
    }

    /// Finds the first error of Tarn or DataFusion in the chain of `error` and its sources. If
    /// there is none, returns the text of `error` as an error of `kind`.
    pub fn from_source(error: &(dyn std::error::Error + 'static), kind: ErrorKind) -> Self {
        let known = std::iter::successors(Some(error), |error| error.source()).find_map(|error| {
            error
                .downcast_ref::<Self>()
                .cloned()
                .or_else(|| error.downcast_ref::<DataFusionError>().map(Self::from))
        });
        known.unwrap_or_else(|| Self::of_kind(kind, error.to_string()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.message())?;
        self.help()
            .map_or(Ok(()), |help| write!(f, "\nhelp: {help}"))
    }
}

/// The same as `Display`, since some of DataFusion passes an error on as its debug text.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::from(&error)
    }
}

impl From<&DataFusionError> for Error {
    fn from(error: &DataFusionError) -> Self {
        use DataFusionError as E;
        match error {
            E::Diagnostic(diagnostic, inner) => {
                let position = diagnostic.span.map(|span| Position {
                    line: span.start.line,
                    column: span.start.column,
                });
                Self::from(&**inner).at(position.filter(|position| position.line > 0))
            }
            E::Context(_, inner) => Self::from(&**inner),
            E::Shared(inner) => Self::from(&**inner),
            E::Collection(errors) if !errors.is_empty() => Self::from(&errors[0]),
            E::External(inner) if inner.to_string().starts_with("regex parse error") => {
                Self::of_library(&inner.to_string())
            }
            E::External(inner) => Self::from_source(&**inner, ErrorKind::Invalid),
            E::SQL(inner, _) => Self::from((**inner).clone()),
            E::ArrowError(inner, _) => Self::from(&**inner),
            E::SchemaError(inner, _) => Self::from(&**inner),
            E::ResourcesExhausted(message) => {
                let message = out_of_memory(message);
                Self::of_kind(ErrorKind::Resources, format!("out of memory: {message}"))
                    .with_help(["raise the memory limit (--memory-limit)"])
            }

            // A filter that runs inside a Parquet scan reports its error only as debug text.
            E::ParquetError(_)
                if let Some((_, cause)) = error.message().split_once("filter predicate: ") =>
            {
                Self::of_scan_filter(cause)
            }
            E::ParquetError(inner) if let ParquetError::NYI(_) = **inner => {
                Self::of_library(&inner.to_string())
            }
            E::ObjectStore(_) | E::IoError(_) | E::ParquetError(_) => {
                Self::of_kind(ErrorKind::Storage, error.message())
            }
            E::ExecutionJoin(inner) => Self::of_panic(&inner.to_string()),
            // DataFusion calls some of a user's mistakes internal. Those have a template.
            E::Internal(message) => {
                let unknown = || Self::of_kind(ErrorKind::Internal, tidied(message));
                Self::of_template(message).unwrap_or_else(unknown)
            }
            E::NotImplemented(message) => Self::of_template(message)
                .unwrap_or_else(|| Self::new(format!("not supported: {}", tidied(message)))),
            _ => Self::of_library(&error.message()),
        }
    }
}

impl From<&SchemaError> for Error {
    fn from(error: &SchemaError) -> Self {
        let SchemaError::FieldNotFound {
            field,
            valid_fields,
        } = error
        else {
            return Self::of_library(&error.to_string());
        };
        let position = field.spans().first().map(|span| Position {
            line: span.start.line,
            column: span.start.column,
        });

        // Suggest a column, and also a table if the qualifier looks misspelled.
        no_column(
            &field.flat_name(),
            valid_fields.iter().map(|column| column.name.as_str()),
        )
        .with_help(field.relation.as_ref().and_then(|table| {
            did_you_mean(
                table.table(),
                valid_fields
                    .iter()
                    .filter_map(|column| Some(column.relation.as_ref()?.table())),
            )
        }))
        .at(position)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::from(&error)
    }
}

impl From<&ArrowError> for Error {
    fn from(error: &ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => Self::from_source(&**inner, ErrorKind::Invalid),
            ArrowError::IoError(..) => Self::of_kind(ErrorKind::Storage, error.to_string()),
            ArrowError::DivideByZero => Self::new("division by zero"),
            _ => Self::of_library(&error.to_string()),
        }
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self::new(format!(
                "the statement nests deeper than the limit of {} levels",
                MAX_NESTING
            ));
        };

        // The parser gives the position only as text, at the end of its message.
        let located = text
            .rsplit_once(" at Line: ")
            .and_then(|(message, location)| {
                let (line, column) = location.split_once(", Column: ")?;
                Some((
                    message,
                    Position {
                        line: line.parse().ok()?,
                        column: column.parse().ok()?,
                    },
                ))
            });
        let message = located.map_or(text.as_str(), |(message, _)| message);

        // Reword the message in the style of Tarn's own.
        let message = message.replacen("Expected: ", "expected ", 1).replacen(
            "found: EOF",
            "found the end",
            1,
        );
        Self::new(message.replacen("found: ", "found ", 1))
            .at(located.map(|(_, position)| position))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::of_kind(ErrorKind::Storage, error.to_string())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::of_panic(&error.to_string())
    }
}

/// The error for a column that is not among `columns`, with a suggestion or else their names.
pub(crate) fn no_column<'a>(name: &str, columns: impl Iterator<Item = &'a str>) -> Error {
    let mut seen = HashSet::new();
    let columns: Vec<&str> = columns.filter(|column| seen.insert(*column)).collect();
    let help = did_you_mean(
        name.rsplit('.').next().unwrap_or(name),
        columns.iter().copied(),
    )
    .or_else(|| match columns.len() {
        0 => None,
        1..=20 => Some(format!("the columns are {}", columns.join(", "))),
        _ => Some(format!("the columns are {}, ...", columns[..20].join(", "))),
    });
    Error::new(format!("there is no column `{name}`")).with_help(help)
}
