//! The report of one run of a materialization.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tarn_common::Error;
use tarn_windows::Micros;

use super::materialization::Materialization;

/// The report of a run. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunReport {
    /// The run's number and the time that its values stand for, if it was committed.
    pub(crate) committed: Option<(u32, Micros)>,
    /// The statement or the kind of trigger that started the run.
    pub(crate) cause: String,
    pub(crate) started: Micros,
    pub(crate) ended: Micros,
    /// Why it was computed in full, if it was.
    pub(crate) reason: Option<String>,
    pub(crate) error: Option<String>,
    /// The user whose rights it had, if the host has users.
    #[serde(default)]
    pub user: Option<String>,
}

impl RunReport {
    /// The report of a run that took the time `during`. It was incremental unless there are
    /// `reasons` why not.
    pub fn succeeded(
        during: Range<Micros>,
        cause: &str,
        run: &Materialization,
        reasons: &[String],
    ) -> Self {
        let committed = Some((run.run, run.as_of));
        let reason = (!reasons.is_empty()).then(|| reasons.join("; "));
        Self {
            committed,
            cause: cause.into(),
            started: during.start,
            ended: during.end,
            reason,
            error: None,
            user: None,
        }
    }

    /// The report of a run that took the time `during`, and ended with `error`.
    pub fn failed(during: Range<Micros>, cause: &str, error: &Error) -> Self {
        let error = Some(error.message().into());
        Self {
            committed: None,
            cause: cause.into(),
            started: during.start,
            ended: during.end,
            reason: None,
            error,
            user: None,
        }
    }

    /// Replaces the reason and the error, which may quote rows, with `text`.
    pub fn withhold(&mut self, text: &str) {
        if let Some(reason) = &mut self.reason {
            *reason = text.into();
        }
        if let Some(error) = &mut self.error {
            *error = text.into();
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub(crate) fn status(&self) -> String {
        if self.has_failed() {
            "failed"
        } else {
            "succeeded"
        }
        .into()
    }
}
