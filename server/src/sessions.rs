//! `/sessions`: opens and closes the sessions that last between requests.

use std::time::Instant;

use axum::Json;
use serde_json::{Value, json};
use tarn_common::threads::locked;

use crate::app::AppState;
use crate::body::Path;
use crate::caller::Caller;
use crate::failure::Failure;
use crate::open_sessions::MAX_SESSIONS;
use crate::tokens::secret;

/// `POST /sessions`
pub async fn open(app: AppState, caller: Caller) -> Json<Value> {
    let mut kept = locked(&app.sessions.kept);
    let id = secret();

    // A user who is at the limit loses the session that has been idle longest.
    let of_user = || {
        kept.iter()
            .filter(|(_, (session, _))| session.has_user_of(&caller.session))
    };
    let oldest = of_user()
        .min_by_key(|(_, (_, used))| *used)
        .filter(|_| of_user().count() >= MAX_SESSIONS)
        .map(|(id, _)| id.clone());
    if let Some(oldest) = oldest {
        kept.remove(&oldest);
    }

    kept.insert(id.clone(), (caller.session.fresh(), Instant::now()));
    Json(json!({"id": id, "user": caller.session.user()}))
}

/// `DELETE /sessions/{id}`
pub async fn close(
    app: AppState,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    app.sessions.find(&caller.session, Some(&id))?;
    locked(&app.sessions.kept).remove(&id);
    Ok(Json(json!({})))
}
