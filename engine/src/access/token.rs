//! Tokens: `tarn_<id>_<secret>`. The catalog keeps the id, and only a hash of the whole.

use sha2::{Digest, Sha256};
use uuid::Uuid;

/// Returns a new token and its id. The token's secret has 244 random bits.
pub fn generate() -> (String, String) {
    let random_hex = || Uuid::new_v4().simple().to_string();
    let mut id = random_hex();
    id.truncate(12);
    let token = format!("tarn_{id}_{}{}", random_hex(), random_hex());
    (token, id)
}

/// The id in `token`, or `None` if the text does not start as a token does.
pub fn id_of(token: &str) -> Option<&str> {
    token.strip_prefix("tarn_")?.split('_').next()
}

/// What the catalog stores of a token: its hash, and after a space the time at which it expires, in
/// microseconds since 1970. This is part of the warehouse format.
pub fn stored(token: &str, expiry: Option<i64>) -> String {
    match expiry {
        Some(expiry) => format!("{} {expiry}", hash(token)),
        None => hash(token),
    }
}

/// Whether `token` is the one that `stored` was made of.
pub fn matches(token: &str, stored: &str) -> bool {
    stored.split(' ').next() == Some(&hash(token))
}

/// The expiry in what [`stored`] returned. One that cannot be read has passed.
pub fn expiry(stored: &str) -> Option<i64> {
    let (_, expiry) = stored.split_once(' ')?;
    Some(expiry.parse().unwrap_or(0))
}

/// A secret this long cannot be guessed, so the hash need not be slow or salted.
fn hash(token: &str) -> String {
    Sha256::digest(token)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_carries_its_id() {
        let (token, id) = generate();
        assert_eq!(id_of(&token), Some(id.as_str()));
        assert_eq!(token.len(), "tarn_".len() + 12 + 1 + 64);
        assert_eq!(id_of("other_abc_def"), None);
    }
}
