//! `POST /sign-in`

use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tarn_common::threads::locked;

use crate::app::AppState;
use crate::caller::bearer;
use crate::failure::Failure;

/// How long a sign-in link is valid.
const INVITATION_LIFE: Duration = Duration::from_secs(600);

/// `POST /sign-in`: trades the code of a sign-in link, given as the bearer token, for a token.
pub async fn sign_in(app: AppState, headers: HeaderMap) -> Result<Json<Value>, Failure> {
    let invitation = locked(&app.tokens.invitations)
        .remove(bearer(&headers)?)
        .filter(|(_, made)| made.elapsed() < INVITATION_LIFE);
    let (session, _) = invitation.ok_or_else(|| {
        Failure::new(
            StatusCode::UNAUTHORIZED,
            "the sign-in link has been used, or has expired",
        )
    })?;
    Ok(Json(
        json!({"token": app.tokens.issue(&session), "user": session.user()}),
    ))
}
