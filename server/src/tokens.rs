//! The tokens that the server knows without asking the catalog.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use serde_json::Value;
use tarn_common::threads::locked;
use tarn_engine::Session;
use uuid::Uuid;

use crate::app::State;

#[derive(Default)]
pub struct Tokens {
    /// Those that were valid when the catalog had this stamp.
    pub checked: Mutex<(i64, HashMap<String, Session>)>,
    /// Those that this server made up.
    pub own: Mutex<HashMap<String, Session>>,
    pub invitations: Mutex<HashMap<String, (Session, Instant)>>,
}

/// 244 random bits.
pub fn secret() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

impl Tokens {
    pub fn issue(&self, session: &Session) -> String {
        let token = format!("tarn_{}", secret());
        locked(&self.own).insert(token.clone(), session.fresh());
        token
    }

    pub fn invite(&self, session: &Session) -> String {
        let code = secret();
        locked(&self.invitations).insert(code.clone(), (session.fresh(), Instant::now()));
        code
    }
}
