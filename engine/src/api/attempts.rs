//! Runs work as a statement: on the engine's threads, and again after a conflict.

use std::time::Duration;

use futures::future::BoxFuture;
use tarn_common::{Error, ErrorKind, Result};

use crate::execution::Task;
use crate::warehouse::{Connection, Context};

/// How often a statement runs before its caller hears of a conflict.
const MAX_ATTEMPTS: u64 = 25;

/// One attempt at a statement.
pub type Attempt<T> = Box<dyn for<'a> Fn(&'a Context) -> BoxFuture<'a, Result<T>> + Send + Sync>;

/// An attempt that fails has changed nothing, so one that a concurrent writer got in the way of is
/// made again. Dropping the future cancels it.
pub async fn run_attempts<T: Send + 'static>(
    session: Connection,
    attempt: Attempt<T>,
) -> Result<T> {
    let runtime = session.warehouse.handle.clone();
    let attempts = async move {
        let mut attempts = 0;
        loop {
            session.progress.restart();
            let context = Context::new(session.clone());
            let result = attempt(&context).await;
            context.folders.finish().await;

            attempts += 1;
            let has_conflicted = match result.as_ref().map_err(Error::kind) {
                Err(ErrorKind::Conflict) => true,
                // Its table was dropped or replaced while it read the files.
                Err(ErrorKind::Storage) => context.has_lost_a_table(),
                _ => false,
            };
            if !has_conflicted || attempts == MAX_ATTEMPTS {
                return result;
            }

            // A random wait, so that two that conflict do not start again together.
            tracing::debug!(attempts, "running the statement again after a conflict");
            let wait = uuid::Uuid::new_v4().as_u64_pair().1 % (20 * attempts);
            tokio::time::sleep(Duration::from_millis(wait)).await;
        }
    };
    Task::spawn(&runtime, attempts).await
}
