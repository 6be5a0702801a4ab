//! Puts the messages of DataFusion and Arrow in a user's words.
//!
//! Those libraries report errors only as text, which is full of their own names for types and of
//! Rust's debug output. A message that fits one of the `templates` is replaced. Any other is
//! tidied.

mod templates;

use datafusion::arrow::datatypes::DataType;

use self::templates::TEMPLATES;
use crate::type_name::type_name;

/// What says only which part of a library failed.
const PREFIXES: [&str; 13] = [
    "Arithmetic overflow: ",
    "Arrow error: ",
    "Cast error: ",
    "Compute error: ",
    "Csv error: ",
    "Error during planning: ",
    "Execution error: ",
    "Internal error: ",
    "Invalid argument error: ",
    "Json error: ",
    "NYI: ",
    "Parser error: ",
    "This feature is not implemented: ",
];

/// The message and the help of the first template that `message` fits.
pub fn reworded(message: &str) -> Option<(String, Option<&'static str>)> {
    TEMPLATES.iter().find_map(|&(pattern, wording, help)| {
        let parts = captures(pattern, message)?;
        let mut pieces = wording.split('$');
        let mut reworded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (number, rest) = piece.split_at(1);
            let part = parts[number.parse::<usize>().ok()? - 1];
            // What the template puts in single quotes is the user's own text.
            reworded += &if rest.starts_with('\'') {
                part.into()
            } else {
                with_sql_types(part)
            };
            reworded += rest;
        }
        Some((reworded, Some(help).filter(|help| !help.is_empty())))
    })
}

/// What each `{}` of `pattern` stands for in `message`. The pattern may be anywhere in it.
fn captures<'a>(pattern: &str, message: &'a str) -> Option<Vec<&'a str>> {
    let mut literals = pattern.split("{}");
    let (_, mut rest) = message.split_once(literals.next()?)?;
    let mut parts = Vec::new();
    for literal in literals {
        let (part, after) = match literal {
            "" => rest.split_once('\n').unwrap_or((rest, "")),
            _ => rest.split_once(literal)?,
        };
        parts.push(part);
        rest = after;
    }
    Some(parts)
}

/// `message` without its prefixes and any debug output, and with the SQL names of types.
pub fn tidied(mut message: &str) -> String {
    while let Some(rest) = PREFIXES
        .iter()
        .find_map(|prefix| message.strip_prefix(prefix))
    {
        message = rest;
    }
    let message = message
        .split("\nThis issue was likely")
        .next()
        .unwrap_or_default();
    let message = with_sql_types(message);
    let Some(start) = dump_start(&message) else {
        return message;
    };

    // Keep the sentence that leads up to the dump, and else the dump's first word.
    let before = message[..start].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
    let before = before.trim_end_matches([' ', ':', ',', '[', '(', '\'', '"']);
    let before = before
        .strip_suffix("got")
        .unwrap_or(before)
        .trim_end_matches([' ', ',', ';']);
    if before.is_empty() {
        &message[..start]
    } else {
        before
    }
    .into()
}

/// Where the first name in debug output ends, as that in `Ident { value:` or `Literal(Int64(`.
fn dump_start(message: &str) -> Option<usize> {
    let mut ends = message.match_indices(['(', '{']).map(|(at, bracket)| {
        let before = message[..at].strip_suffix(' ').filter(|_| bracket == "{");
        (before.unwrap_or(&message[..at]), &message[at + 1..])
    });
    let (before, _) = ends.find(|(before, after)| {
        let name = before
            .rsplit(|c: char| !c.is_alphanumeric())
            .next()
            .unwrap_or_default();
        let is_rust_name =
            name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase);
        is_rust_name && !after.is_empty() && before.matches('\'').count() % 2 == 0
    })?;
    Some(before.len())
}

/// Replaces each Arrow type with its SQL name, and each literal such as `Int64(1)` with its value.
/// Text in single quotes is the user's, and stays.
fn with_sql_types(text: &str) -> String {
    let mut replaced = String::new();
    let mut rest = text;
    while let Some(start) = rest.find(|c: char| c.is_alphanumeric() || c == '\'') {
        replaced += &rest[..start];
        rest = &rest[start..];
        let after_word = replaced.ends_with(char::is_alphanumeric);
        let word = match rest.strip_prefix('\'') {
            Some(quoted) if !after_word => quoted.find('\'').map_or(1, |end| end + 2),
            Some(_) => 1,
            None => rest
                .find(|c: char| !c.is_alphanumeric() && c != '_')
                .unwrap_or(rest.len()),
        };
        let call = word + parenthesized(&rest[word..]);
        let as_type = |end: usize| rest[..end].parse::<DataType>().ok();
        let (shown, end) = match (as_type(call), as_type(word)) {
            _ if !rest.starts_with(char::is_uppercase) => (rest[..word].into(), word),
            (Some(data_type), _) => (type_name(&data_type), call),
            (None, Some(_)) => (rest[word + 1..call - 1].replace('"', "'"), call),
            (None, None) => (rest[..word].into(), word),
        };
        replaced += &shown;
        rest = &rest[end..];
    }
    replaced + rest
}

/// The length of the balanced parentheses that `text` starts with, or 0.
fn parenthesized(text: &str) -> usize {
    let mut depth = 0;
    for (at, character) in text.char_indices() {
        match character {
            '(' => depth += 1,
            _ if depth == 0 => break,
            ')' if depth == 1 => return at + 1,
            ')' => depth -= 1,
            _ => {}
        }
    }
    0
}

/// The sentence of a memory pool's refusal that says how much was wanted, and for what.
pub fn out_of_memory(message: &str) -> String {
    match captures("Failed to allocate additional {} for {} with ", message).as_deref() {
        Some([size, purpose]) => {
            let purpose = purpose.split('[').next().unwrap_or(purpose);
            format!("{purpose} needs {size} more")
        }
        _ => message.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_and_literals_are_written_as_in_sql() {
        let text = "can't add Timestamp(µs) to List(Int64) in Utf8(\"a\"), 'Int64'";
        let expected = "can't add TIMESTAMP to ARRAY<BIGINT> in 'a', 'Int64'";
        assert_eq!(with_sql_types(text), expected);
    }

    #[test]
    fn debug_output_is_cut_off() {
        let text = "Execution error: Unsupported value, got: Identifier(Ident { value: \"i\" })";
        assert_eq!(tidied(text), "Unsupported value");
        assert_eq!(
            tidied("cannot read 'Total(net)'"),
            "cannot read 'Total(net)'"
        );
    }

    #[test]
    fn every_template_has_the_parts_that_its_wording_uses() {
        for (pattern, ..) in TEMPLATES {
            assert!(reworded(&pattern.replace("{}", "x")).is_some(), "{pattern}");
        }
    }

    #[test]
    fn any_text_can_be_tidied() {
        let pieces = ["Int64", "(", ")", "'", "é", " {", "List(", "\"", "A"];
        for seed in 0..pieces.len().pow(4) {
            let digits = (0..4).map(|place| seed / pieces.len().pow(place) % pieces.len());
            tidied(&digits.map(|digit| pieces[digit]).collect::<String>());
        }
    }
}
