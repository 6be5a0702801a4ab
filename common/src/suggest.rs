//! Suggestions for misspelled names.

/// A suggestion of the candidate that `name` is most likely a slip for.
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
