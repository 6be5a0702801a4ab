//! The user whom a request comes from.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use tarn_common::threads::locked;
use tarn_engine::{ErrorKind, Session};

use crate::app::App;
use crate::connections::Connection;
use crate::failure::Failure;

/// A request's user.
pub struct Caller {
    /// The user's session. Other requests share it, so statements need a [`Session::fresh`] one.
    pub session: Session,
    /// The catalog's stamp when the request came.
    pub stamp: i64,
}

/// The token in the `Authorization: Bearer` header.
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
    /// Authenticates a request by its bearer token.
    pub fn of(app: &App, headers: &HeaderMap) -> Result<Self, Failure> {
        let token = bearer(headers)?;
        let stamp = app.engine.stamp()?;

        // A token that was checked stays valid until it expires or the catalog changes.
        if let (checked_at, known) = &*locked(&app.tokens.checked)
            && let Some(session) = known.get(token).filter(|_| *checked_at == stamp)
            && !session.has_expired()
        {
            return Ok(Self {
                session: session.clone(),
                stamp,
            });
        }

        // Try the tokens that this server issued, and then the catalog's.
        let issued = locked(&app.tokens.issued).get(token).cloned();
        let session = issued
            .map_or_else(|| app.engine.authenticate(token), Ok)
            .map_err(|error| match error.kind() {
                ErrorKind::Denied => Failure::new(StatusCode::UNAUTHORIZED, error.message()),
                _ => error.into(),
            })?;

        // Cache the session, and forget those that were checked under another stamp.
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
        let caller = Self::of(app, &parts.headers)?;
        if let Some(connection) = parts.extensions.get::<Arc<Connection>>() {
            connection.mark_authenticated(caller.session.user());
        }
        Ok(caller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn authorization(value: &str) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(header::AUTHORIZATION, value.parse().unwrap());
        headers
    }

    #[test]
    fn only_the_bearer_scheme_gives_a_token_in_any_case() {
        assert_eq!(bearer(&authorization("bEARER  abc")).unwrap(), "abc");
        let failure = bearer(&authorization("Basic abc")).unwrap_err();
        assert_eq!(failure.status, StatusCode::UNAUTHORIZED);
    }
}
