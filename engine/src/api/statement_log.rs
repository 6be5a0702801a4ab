//! Logs each statement: a tracing span while it runs, and an event when it ends.

use std::time::{Duration, Instant};

use tarn_common::logging::loggable;
use tarn_common::{ErrorKind, Result};
use tarn_dialect::syntax::redacted;
use tracing::Span;

use crate::warehouse::Connection;

/// Logs a statement's end when it is dropped. A statement for which [`Self::finish`] was not called
/// is logged as cancelled.
pub struct StatementLog {
    pub span: Span,
    began: Instant,
    /// A statement that takes at least this long is logged as a warning.
    slow_threshold: Duration,
    status: &'static str,
}

impl StatementLog {
    /// Opens the span of the statement `text`. The span shows only the start of the SQL, with its
    /// values redacted.
    pub fn begin(session: &Connection, text: &str) -> Self {
        let span = tracing::info_span!("statement", user = &*session.user, sql = redacted(text));
        Self {
            span,
            began: Instant::now(),
            slow_threshold: session.warehouse.slow_statement,
            status: "cancelled",
        }
    }

    /// Records whether the statement succeeded, and logs its error if it did not.
    pub fn finish<T>(mut self, result: &Result<T>) {
        self.status = if result.is_ok() {
            "succeeded"
        } else {
            "failed"
        };
        if let Err(error) = result {
            let _entered = self.span.enter();
            let kind = error.kind();

            // The first three kinds need the attention of whoever runs the engine. The others are
            // for the caller to fix.
            if matches!(
                kind,
                ErrorKind::Storage | ErrorKind::Resources | ErrorKind::Internal
            ) {
                tracing::warn!(?kind, error = loggable(error), "statement failed");
            } else {
                tracing::info!(?kind, error = loggable(error), "statement failed");
            }
        }
    }
}

impl Drop for StatementLog {
    fn drop(&mut self) {
        let _entered = self.span.enter();
        let elapsed = self.began.elapsed();
        if elapsed >= self.slow_threshold {
            tracing::warn!(
                seconds = elapsed.as_secs_f64(),
                status = self.status,
                "slow statement"
            );
        } else {
            tracing::debug!(
                seconds = elapsed.as_secs_f64(),
                status = self.status,
                "statement ended"
            );
        }
    }
}
