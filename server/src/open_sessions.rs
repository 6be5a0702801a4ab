//! The sessions that clients have opened, and the limit on the statements that run at once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tarn_common::threads::locked;
use tarn_engine::Session;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::failure::Failure;

/// How long an unused session is kept.
const IDLE_LIFE: Duration = Duration::from_secs(12 * 3600);

/// The most sessions of one user. Opening another closes the one that has been idle longest.
pub const MAX_SESSIONS: usize = 64;

/// The statements, appends and uploads of one user that run at a time. Others wait.
const MAX_RUNNING: usize = 8;

/// How long a request waits for a permit before it is refused.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// The open sessions, and each user's permits to run statements.
#[derive(Default)]
pub struct Sessions {
    /// The sessions by id, each with the time of its last use.
    pub kept: Mutex<HashMap<String, (Session, Instant)>>,
    /// A semaphore for each user, by name.
    pub permits: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Sessions {
    /// The caller's session with this id, or without one a new session.
    pub fn find(&self, caller: &Session, id: Option<&str>) -> Result<Session, Failure> {
        let Some(id) = id else {
            return Ok(caller.fresh());
        };
        let mut kept = locked(&self.kept);
        let found = kept
            .get_mut(id)
            .filter(|(session, _)| session.has_user_of(caller));
        let (session, used) = found.ok_or_else(|| {
            Failure::new(
                StatusCode::NOT_FOUND,
                "there is no such session; it may have expired",
            )
        })?;
        *used = Instant::now();
        Ok(session.clone())
    }

    /// Waits for a permit to run one more statement, append or upload as the caller.
    pub async fn permit(&self, caller: &Session) -> Result<OwnedSemaphorePermit, Failure> {
        let permits = Arc::clone(
            locked(&self.permits)
                .entry(caller.user().into())
                .or_insert_with(|| Arc::new(Semaphore::new(MAX_RUNNING))),
        );
        tokio::time::timeout(MAX_WAIT, permits.acquire_owned())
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

    /// Closes the sessions that have been idle too long.
    pub fn expire(&self) {
        locked(&self.kept).retain(|_, (_, used)| used.elapsed() < IDLE_LIFE);
    }
}
