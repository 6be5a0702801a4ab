//! The declared length of a `CHAR` or a `VARCHAR`.

use std::fmt;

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
    /// Parses `char(n)` or `varchar(n)`, in lower case.
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, characters) = text.strip_suffix(')')?.split_once('(')?;
        let characters = characters.parse().ok()?;
        ["char", "varchar"].contains(&kind).then_some(Self {
            characters,
            is_fixed: kind == "char",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_char_and_varchar_have_a_length() {
        assert_eq!(
            Length::parse("char(3)"),
            Some(Length {
                characters: 3,
                is_fixed: true
            })
        );
        assert_eq!(Length::parse("decimal(3)"), None);
        assert_eq!(Length::parse("varchar"), None);
    }
}
