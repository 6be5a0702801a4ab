//! Suggestions for misspelled names.

/// A line of help that suggests the candidate closest to `name`, if one is close enough to be a
/// misspelling: about one edit for every three characters.
pub fn did_you_mean<S: AsRef<str>>(
    name: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Option<String> {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| {
        (
            strsim::osa_distance(&name, &candidate.as_ref().to_lowercase()),
            candidate,
        )
    });
    let close =
        scored.filter(|(distance, _)| (1..=(name.chars().count() + 1) / 3).contains(distance));
    close
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| format!("did you mean `{}`?", candidate.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggestion_is_close_but_not_the_same_name() {
        let suggestion = did_you_mean("colums", ["k", "columns"]);
        assert_eq!(suggestion.as_deref(), Some("did you mean `columns`?"));
        assert_eq!(did_you_mean("COLUMNS", ["columns"]), None);
        assert_eq!(did_you_mean("x", ["y"]), None);
    }
}
