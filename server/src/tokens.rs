//! The tokens that the server knows without asking the catalog.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use tarn_common::threads::locked;
use tarn_engine::Session;
use uuid::Uuid;

/// The sessions behind tokens and sign-in codes.
#[derive(Default)]
pub struct Tokens {
    /// A stamp of the catalog, and the tokens that were valid at that stamp.
    pub checked: Mutex<(i64, HashMap<String, Session>)>,
    /// The tokens that this server issued, which the catalog does not have.
    pub issued: Mutex<HashMap<String, Session>>,
    /// The unused codes of sign-in links, each with the time when it was made.
    pub invitations: Mutex<HashMap<String, (Session, Instant)>>,
}

/// 244 random bits.
pub fn secret() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

impl Tokens {
    /// Makes a token for the user of `session`, which lasts as long as the server.
    pub fn issue(&self, session: &Session) -> String {
        let token = format!("tarn_{}", secret());
        locked(&self.issued).insert(token.clone(), session.fresh());
        token
    }

    /// Makes the code of a sign-in link for the user of `session`.
    pub fn invite(&self, session: &Session) -> String {
        let code = secret();
        locked(&self.invitations).insert(code.clone(), (session.fresh(), Instant::now()));
        code
    }
}
