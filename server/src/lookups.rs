//! The prepared look-up of each user and endpoint.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tarn_common::threads::locked;
use tarn_engine::{Lookup, Result, Session};

/// How long an unused look-up is cached. It may hold a Python process.
const IDLE_LIFE: Duration = Duration::from_secs(3600);

/// Prepared look-ups by user and endpoint. Each checks its user's rights again whenever the catalog
/// changes.
#[derive(Default)]
pub struct Lookups(Mutex<HashMap<(String, String), CachedLookup>>);

/// A look-up, with the session that it was prepared for and the time of its last use.
pub struct CachedLookup {
    pub session: Session,
    pub lookup: Arc<Lookup>,
    pub used: Instant,
}

impl Lookups {
    /// The cached look-up for `key`, if it was prepared for the user of `session`.
    pub fn find(&self, key: &(String, String), session: &Session) -> Option<Arc<Lookup>> {
        let mut all = locked(&self.0);
        let cached = all
            .get_mut(key)
            .filter(|cached| cached.session.has_user_of(session))?;
        cached.used = Instant::now();
        Some(Arc::clone(&cached.lookup))
    }

    /// Prepares the look-up of the endpoint in `key`, and caches it.
    pub fn prepare(&self, key: (String, String), session: &Session) -> Result<Arc<Lookup>> {
        let lookup = Arc::new(session.fresh().endpoint(&key.1)?);

        // The binding keeps a replaced look-up from being dropped under the lock.
        let _old = locked(&self.0).insert(
            key,
            CachedLookup {
                session: session.clone(),
                lookup: Arc::clone(&lookup),
                used: Instant::now(),
            },
        );
        Ok(lookup)
    }

    /// Drops the idle look-ups, after releasing the lock.
    pub fn expire(&self) {
        let _idle: Vec<_> = locked(&self.0)
            .extract_if(|_, cached| cached.used.elapsed() > IDLE_LIFE)
            .collect();
    }
}
