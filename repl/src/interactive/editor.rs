//! The line editor's hooks: whether the input is whole, its colours, and its completions.

use std::borrow::Cow;

use rustyline::completion::{Completer, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use tarn_engine::{Session, split};

use super::commands::is_quit;
use super::complete;
use super::words::{Class, pieces};
use crate::output::printable;

/// Longer input is not coloured, since that is done again at each key.
const MOST_COLOURED: usize = 1 << 14;

/// The hooks, with the session that completion takes names from.
pub struct EditorHelper(pub Session);

impl Validator for EditorHelper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let input = context.input();
        let is_whole =
            input.trim_start().starts_with('\\') || is_quit(input) || split(input).rest.is_none();
        Ok(if is_whole {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl Completer for EditorHelper {
    type Candidate = Pair;

    fn complete(
        &self,
        input: &str,
        cursor: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, mut found) = complete::candidates(&self.0, input, cursor);

        // Leave out names with control characters, which the terminal would obey.
        found.retain(|candidate| printable(candidate) == *candidate);
        Ok((
            start,
            found
                .into_iter()
                .map(|text| Pair {
                    display: text.clone(),
                    replacement: text,
                })
                .collect(),
        ))
    }
}

impl Highlighter for EditorHelper {
    fn highlight<'l>(&self, input: &'l str, _: usize) -> Cow<'l, str> {
        if input.len() > MOST_COLOURED {
            return input.into();
        }
        let coloured = pieces(input).into_iter().map(|(class, range)| {
            let style = match class {
                Class::Keyword => "1;34",
                Class::Text => "32",
                Class::Number => "35",
                Class::Comment => "2",
                Class::Name | Class::Other => return input[range].to_owned(),
            };
            format!("\x1b[{style}m{}\x1b[0m", &input[range])
        });
        coloured.collect()
    }

    fn highlight_char(&self, input: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor && input.len() <= MOST_COLOURED
    }
}

impl rustyline::hint::Hinter for EditorHelper {
    type Hint = String;
}

impl rustyline::Helper for EditorHelper {}
