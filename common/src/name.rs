//! Names of objects and columns. They match in any letter case and keep their spelling.

use std::collections::HashSet;
use std::fmt;

use datafusion::arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::{ObjectName, Spanned};

use crate::error::no_column;
use crate::position::Position;
use crate::wording::identifier;
use crate::{Error, Result};

/// A dotted name, such as `main.default.t`, as it was written.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Name {
    /// Its parts without quotes, outermost first; never empty.
    pub parts: Vec<String>,
    /// Where it was written.
    #[serde(skip)]
    pub position: Option<Position>,
}

impl Name {
    /// A name without a position, for one that does not come from a statement's text.
    pub fn new<S: Into<String>>(parts: impl IntoIterator<Item = S>) -> Self {
        Self {
            parts: parts.into_iter().map(Into::into).collect(),
            position: None,
        }
    }

    /// The last part.
    pub fn base(&self) -> &str {
        self.parts.last().map_or("", String::as_str)
    }

    /// The parts before the last.
    pub fn qualifier(&self) -> &[String] {
        self.parts.split_last().map_or(&[], |(_, rest)| rest)
    }

    /// The name of something called `base` inside this.
    pub fn child(&self, base: &str) -> Self {
        Self {
            parts: [&self.parts[..], &[base.into()]].concat(),
            position: self.position,
        }
    }

    /// The name in lower case, which is the same for all its spellings and so can key a map.
    pub fn key(&self) -> String {
        self.to_string().to_lowercase()
    }

    /// An error at the position of this name.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).at(self.position)
    }
}

/// Equal in any letter case, wherever they were written.
impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.parts.len() == other.parts.len()
            && self
                .parts
                .iter()
                .zip(&other.parts)
                .all(|(a, b)| same_name(a, b))
    }
}

impl TryFrom<&ObjectName> for Name {
    type Error = Error;

    fn try_from(name: &ObjectName) -> Result<Self> {
        let position = Position::of(name.span());
        let parts = name.0.iter().map(|part| {
            part.as_ident()
                .map(|ident| ident.value.clone())
                .filter(|part| !part.is_empty())
        });
        let parts = parts
            .collect::<Option<_>>()
            .ok_or_else(|| Error::new(format!("{name} is not a name")).at(position))?;
        Ok(Self { parts, position })
    }
}

/// As SQL, with backticks where they are needed.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, part) in self.parts.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "." })?;
            f.write_str(&identifier(part))?;
        }
        Ok(())
    }
}

/// Whether two names are equal apart from letter case. Only names outside ASCII allocate.
pub fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
        || (!(a.is_ascii() && b.is_ascii()) && a.to_lowercase() == b.to_lowercase())
}

/// The index of the one column called `name`.
pub fn column_index(schema: &Schema, name: &str) -> Result<usize> {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let mut matches = names()
        .enumerate()
        .filter(|(_, column)| same_name(column, name));
    match (matches.next(), matches.next()) {
        (Some((index, _)), None) => Ok(index),
        (Some(_), Some(_)) => Err(Error::new(format!("two columns are named `{name}`"))),
        _ => Err(no_column(name, names())),
    }
}

/// Refuses a result that would have two columns of one name.
pub fn distinct_names<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        if !seen.insert(name.as_ref().to_lowercase()) {
            let error = Error::new(format!("two columns are named `{}`", name.as_ref()));
            return Err(error.with_help(["rename or leave out one of them"]));
        }
    }
    Ok(())
}
