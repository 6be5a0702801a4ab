//! The user whom a request comes from.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use serde_json::Value;
use tarn_common::threads::locked;
use tarn_engine::{ErrorKind, Session};
use uuid::Uuid;

use crate::app::{App, State};
use crate::failure::Failure;

/// A request's user.
pub struct Caller {
    /// Shared with other requests, so statements need a [`Session::fresh`] one.
    pub session: Session,
    /// Of the catalog, when the request came.
    pub stamp: i64,
}

pub fn bearer(headers: &HeaderMap) -> Result<&str, Failure> {
    let given = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    token.ok_or_else(|| {
        Failure::new(
            StatusCode::UNAUTHORIZED,
            "the request needs the header Authorization: Bearer <token>",
        )
    })
}

impl Caller {
    pub fn of(app: &App, headers: &HeaderMap) -> Result<Self, Failure> {
        let (token, stamp) = (bearer(headers)?, app.engine.stamp()?);
        if let (checked_at, known) = &*locked(&app.tokens.checked)
            && let Some(session) = known.get(token).filter(|_| *checked_at == stamp)
        {
            return Ok(Self {
                session: session.clone(),
                stamp,
            });
        }
        let own = locked(&app.tokens.own).get(token).cloned();
        let session = own
            .map_or_else(|| app.engine.authenticate(token), Ok)
            .map_err(|error| match error.kind() {
                ErrorKind::Denied => Failure::new(StatusCode::UNAUTHORIZED, error.message()),
                _ => error.into(),
            })?;
        let mut checked = locked(&app.tokens.checked);
        if checked.0 != stamp {
            *checked = (stamp, HashMap::new());
        }
        checked.1.insert(token.into(), session.clone());
        Ok(Self { session, stamp })
    }
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        Self::of(app, &parts.headers)
    }
}
