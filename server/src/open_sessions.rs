//! The sessions that clients have opened, and the limit on the statements that run at once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use serde_json::Value;
use tarn_common::threads::locked;
use tarn_engine::Session;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::app::State;
use crate::caller::Caller;
use crate::failure::Failure;

const IDLE_LIFE: Duration = Duration::from_secs(12 * 3600);

/// For one user. A further one ends that user's longest idle.
pub const MAX_SESSIONS: usize = 64;

/// The statements, appends and uploads of one user that run at a time. Others wait.
const MAX_RUNNING: usize = 8;

const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sessions {
    /// Each with the time of its last use.
    pub kept: Mutex<HashMap<String, (Session, Instant)>>,
    pub turns: Mutex<HashMap<String, Arc<Semaphore>>>,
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
