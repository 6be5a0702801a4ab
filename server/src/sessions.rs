//! Sessions that last between requests, and each user's share of the server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tarn_engine::Session;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::auth::{Caller, secret};
use crate::body::Path;
use crate::failure::Failure;
use crate::{State, locked};

const IDLE_LIFE: Duration = Duration::from_secs(12 * 3600);
/// For one user. A further one ends that user's longest idle.
const MAX_SESSIONS: usize = 64;
/// The statements, appends and uploads of one user that run at a time. Others wait.
const MAX_RUNNING: usize = 8;
const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sessions {
    /// Each with the time of its last use.
    kept: Mutex<HashMap<String, (Session, Instant)>>,
    turns: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Sessions {
    /// The caller's session with this id, or without one a new session.
    pub fn find(&self, caller: &Caller, id: Option<&str>) -> Result<Session, Failure> {
        let Some(id) = id else {
            return Ok(caller.session.fresh());
        };
        let mut kept = locked(&self.kept);
        let found = kept
            .get_mut(id)
            .filter(|(session, _)| session.has_user_of(&caller.session));
        let (session, used) = found.ok_or_else(|| {
            Failure::new(
                StatusCode::NOT_FOUND,
                "there is no such session; it may have expired",
            )
        })?;
        *used = Instant::now();
        Ok(session.clone())
    }

    /// Waits until the caller may run something more.
    pub async fn turn(&self, caller: &Caller) -> Result<OwnedSemaphorePermit, Failure> {
        let turns = Arc::clone(
            locked(&self.turns)
                .entry(caller.session.user().into())
                .or_insert_with(|| Arc::new(Semaphore::new(MAX_RUNNING))),
        );
        tokio::time::timeout(MAX_WAIT, turns.acquire_owned())
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| {
                Failure::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    format!("the user is at the limit of {MAX_RUNNING} running statements"),
                )
            })
    }

    pub fn expire(&self) {
        locked(&self.kept).retain(|_, (_, used)| used.elapsed() < IDLE_LIFE);
    }
}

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
