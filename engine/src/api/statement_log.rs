//! The span of a statement, and the event with which it ends.

use std::time::{Duration, Instant};

use tarn_common::logging::loggable;
use tarn_common::{ErrorKind, Result};
use tarn_dialect::syntax::redacted;
use tracing::Span;

use crate::warehouse::Connection;

/// Logs a statement's end when it is dropped. Without a [`Self::finish`], it was cancelled.
pub struct StatementLog {
    pub span: Span,
    began: Instant,
    slow: Duration,
    status: &'static str,
}

impl StatementLog {
    /// `text` is SQL, of which the span shows the start without its values.
    pub fn begin(session: &Connection, text: &str) -> Self {
        let span = tracing::info_span!("statement", user = &*session.user, sql = redacted(text));
        Self {
            span,
            began: Instant::now(),
            slow: session.warehouse.slow_statement,
            status: "cancelled",
        }
    }

    /// Notes how the statement has ended.
    pub fn finish<T>(mut self, result: &Result<T>) {
        self.status = if result.is_ok() {
            "succeeded"
        } else {
            "failed"
        };
        if let Err(error) = result {
            let _entered = self.span.enter();
            let kind = error.kind();
            // An operator has to look at these. The others are the caller's to mend.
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
        if elapsed >= self.slow {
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
