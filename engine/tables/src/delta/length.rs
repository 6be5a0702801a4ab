//! The declared length of a `CHAR` or a `VARCHAR`.

use std::fmt;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType as Sql};

/// The most characters that a text may have.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Length {
    pub characters: usize,
    /// Whether it is a `CHAR`, which Spark pads with spaces as it reads.
    pub is_fixed: bool,
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}({})",
            if self.is_fixed { "char" } else { "varchar" },
            self.characters
        )
    }
}

impl Length {
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, characters) = text.strip_suffix(')')?.split_once('(')?;
        let characters = characters.parse().ok()?;
        ["char", "varchar"].contains(&kind).then_some(Self {
            characters,
            is_fixed: kind == "char",
        })
    }
}
