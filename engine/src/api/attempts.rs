//! Runs a statement's work on the engine's threads, and retries it after a conflict.

use std::time::Duration;

use futures::future::BoxFuture;
use tarn_common::settings::Cancellation;
use tarn_common::{Error, ErrorKind, Result};

use crate::execution::Task;
use crate::warehouse::{Connection, Context};

/// The most times that a statement runs before a conflict is returned to its caller.
const MAX_ATTEMPTS: u64 = 25;

/// Makes one attempt at a statement. Each call gets a new view of the warehouse.
pub type Attempt<T> = Box<dyn for<'a> Fn(&'a Context) -> BoxFuture<'a, Result<T>> + Send + Sync>;

/// Runs `attempt`, and retries it if it conflicts with a concurrent writer. That is safe because a
/// failed attempt has changed nothing. Dropping the future cancels the work.
pub async fn run_attempts<T: Send + 'static>(
    session: Connection,
    attempt: Attempt<T>,
) -> Result<T> {
    let runtime = session.warehouse.handle.clone();
    let cancellation = Cancellation::default();
    let guard = cancellation.on_drop();
    let retry_loop = async move {
        let mut attempts = 0;
        loop {
            session.progress.restart();
            let context = Context::cancellable(session.clone(), &cancellation);
            let result = attempt(&context).await;
            context.folders.finish().await;

            attempts += 1;
            let has_conflicted = match result.as_ref().map_err(Error::kind) {
                Err(ErrorKind::Conflict) => true,
                // A table may have been dropped or replaced while the statement read its files.
                Err(ErrorKind::Storage) => context.has_lost_a_table(),
                _ => false,
            };
            if !has_conflicted || attempts == MAX_ATTEMPTS {
                return result;
            }

            // Back off for a random time, so that conflicting statements do not restart together.
            tracing::debug!(attempts, "running the statement again after a conflict");
            let wait_millis = uuid::Uuid::new_v4().as_u64_pair().1 % (20 * attempts);
            tokio::time::sleep(Duration::from_millis(wait_millis)).await;
        }
    };
    let result = Task::spawn(&runtime, retry_loop).await?;
    guard.disarm();
    Ok(result)
}
