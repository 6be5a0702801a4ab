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

/// The hash that the catalog stores. A secret this long cannot be guessed, so the hash need not be
/// slow or salted.
pub fn hash(token: &str) -> String {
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
