//! Tests on the text of one cell.

use super::dates::Stamp;
use super::numbers::{POINTS, number};

/// Whether `cell` is empty or a word for a missing value. Such words count only in a column that is
/// otherwise not text, since NA is also Namibia.
pub fn is_missing(cell: &str) -> bool {
    cell.is_empty()
        || (cell.len() <= 4
            && !cell.ends_with(|c: char| c.is_ascii_digit())
            && [
                "NA", "N/A", "#N/A", "<NA>", "NULL", "None", "NaT", "\\N", "-",
            ]
            .iter()
            .any(|word| cell.eq_ignore_ascii_case(word)))
}

/// Does what `str::trim` does, but is faster when there is nothing to trim.
#[inline]
pub fn trimmed(cell: &str) -> &str {
    let is_solid = |end: Option<&u8>| end.is_some_and(u8::is_ascii_graphic);
    if is_solid(cell.as_bytes().first()) && is_solid(cell.as_bytes().last()) {
        cell
    } else {
        cell.trim()
    }
}

pub fn boolean(cell: &str) -> Option<bool> {
    [false, true]
        .into_iter()
        .find(|&value| cell.eq_ignore_ascii_case(if value { "true" } else { "false" }))
}

/// Whether `cell` is a number or a date, and so is unlikely to be a column's name.
pub fn looks_like_value(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit())
        && (POINTS
            .iter()
            .any(|&point| number(cell.trim(), point).is_some())
            || Stamp::parse(cell.trim()).is_some())
}
