//! Counts and lists in messages.

/// Joins the first 20 of `items` with commas, and says how many more there are.
pub fn listed(items: &[impl ToString]) -> String {
    const MOST: usize = 20;
    let shown = items
        .iter()
        .take(MOST)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    if items.len() > MOST {
        format!("{shown} and {} more", items.len() - MOST)
    } else {
        shown
    }
}

/// `1 row` or `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// One part of a name as SQL, with backticks if it needs them.
pub fn identifier(name: &str) -> String {
    let starts_well = name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let is_word_character = |c: char| c.is_alphabetic() || c.is_ascii_digit() || c == '_';
    if starts_well && name.chars().all(is_word_character) {
        name.into()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}
