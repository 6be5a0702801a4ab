//! Sessions that last between requests, and each user's share of the server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tarn_common::threads::locked;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::app::State;
use crate::body::Path;
use crate::caller::Caller;
use crate::failure::Failure;
use crate::open_sessions::MAX_SESSIONS;
use crate::tokens::secret;

/// `POST /sessions`
pub async fn open(app: State, caller: Caller) -> Json<Value> {
    let (mut kept, id) = (locked(&app.sessions.kept), secret());
    let own = || {
        kept.iter()
            .filter(|(_, (session, _))| session.has_user_of(&caller.session))
    };
    let oldest = own()
        .min_by_key(|(_, (_, used))| *used)
        .filter(|_| own().count() >= MAX_SESSIONS)
        .map(|(id, _)| id.clone());
    oldest.and_then(|oldest| kept.remove(&oldest));
    kept.insert(id.clone(), (caller.session.fresh(), Instant::now()));
    Json(json!({"id": id, "user": caller.session.user()}))
}

/// `DELETE /sessions/{id}`
pub async fn close(
    app: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    app.sessions.find(&caller, Some(&id))?;
    locked(&app.sessions.kept).remove(&id);
    Ok(Json(json!({})))
}
