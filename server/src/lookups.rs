//! The prepared look-up of each user and endpoint.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tarn_common::threads::locked;
use tarn_engine::arrow::array::{RecordBatch, RecordBatchOptions};
use tarn_engine::arrow::datatypes::{FieldRef, Fields, Schema};
use tarn_engine::{Lookup, Result, Session};

use crate::app::State;

/// A look-up may hold a Python process.
const IDLE_LIFE: Duration = Duration::from_secs(3600);

/// By user and endpoint. Each checks its user's rights again whenever the catalog changes.
#[derive(Default)]
pub struct Lookups(Mutex<HashMap<(String, String), Kept>>);

pub struct Kept {
    pub session: Session,
    pub lookup: Arc<Lookup>,
    pub used: Instant,
}

impl Lookups {
    pub fn find(&self, key: &(String, String), session: &Session) -> Option<Arc<Lookup>> {
        let mut all = locked(&self.0);
        let kept = all
            .get_mut(key)
            .filter(|kept| kept.session.has_user_of(session))?;
        kept.used = Instant::now();
        Some(Arc::clone(&kept.lookup))
    }

    pub fn prepare(&self, key: (String, String), session: &Session) -> Result<Arc<Lookup>> {
        let lookup = Arc::new(session.fresh().endpoint(&key.1)?);
        let _old = locked(&self.0).insert(
            key,
            Kept {
                session: session.clone(),
                lookup: Arc::clone(&lookup),
                used: Instant::now(),
            },
        );
        Ok(lookup)
    }

    pub fn expire(&self) {
        let _idle: Vec<_> = locked(&self.0)
            .extract_if(|_, kept| kept.used.elapsed() > IDLE_LIFE)
            .collect();
    }
}
