//! Tokens: `tarn_<id>_<secret>`. The catalog keeps the id, and only a hash of the whole.

use sha2::Digest;
use sha2::Sha256;
use uuid::Uuid;

/// A new token with 244 random bits in its secret, and its id.
pub fn generate() -> (String, String) {
    let [id, first, second] = [(); 3].map(|()| Uuid::new_v4().simple().to_string());
    (
        format!("tarn_{}_{first}{second}", &id[..12]),
        id[..12].into(),
    )
}

pub fn id_of(token: &str) -> Option<&str> {
    token.strip_prefix("tarn_")?.split('_').next()
}

/// A secret this long cannot be guessed, so the hash need not be slow or salted.
pub fn hash(token: &str) -> String {
    Sha256::digest(token)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
