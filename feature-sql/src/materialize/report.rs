//! What materializations tell of themselves and their runs.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, TimestampMicrosecondArray};
use serde::{Deserialize, Serialize};
use tarn_common::{Error, Name, Outcome, Result, text_column};
use tarn_windows::Micros;

use super::{Materialization, find};
use crate::define::join;
use crate::host::Host;

/// The report of a run. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    /// Its number and its time, if it was committed.
    committed: Option<(u32, Micros)>,
    cause: String,
    started: Micros,
    pub(super) ended: Micros,
    /// Why it was computed in full, if it was.
    reason: Option<String>,
    error: Option<String>,
    /// The user whose rights it had, if the host has users.
    #[serde(default)]
    pub user: Option<String>,
}

impl Run {
    /// The report of a run that ends now. It was incremental unless there are `reasons` why not.
    pub fn succeeded(host: &dyn Host, cause: &str, run: &Materialization, reasons: &[String]) -> Self {
        let (committed, reason) = (Some((run.run, run.as_of)), (!reasons.is_empty()).then(|| reasons.join("; ")));
        Self {
            committed,
            cause: cause.into(),
            started: host.now(),
            ended: host.clock(),
            reason,
            error: None,
            user: None,
        }
    }

    /// The report of a run that ends now, with `error`.
    pub fn failed(host: &dyn Host, cause: &str, error: &Error) -> Self {
        let error = Some(error.message().into());
        Self {
            committed: None,
            cause: cause.into(),
            started: host.now(),
            ended: host.clock(),
            reason: None,
            error,
            user: None,
        }
    }

    /// Puts `text` in the place of the causes that it gives, which may quote rows.
    pub fn withhold(&mut self, text: &str) {
        self.reason.iter_mut().chain(&mut self.error).for_each(|cause| *cause = text.into());
    }

    pub(super) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    fn status(&self) -> String {
        if self.has_failed() { "failed" } else { "succeeded" }.into()
    }
}

pub fn instants(times: impl Iterator<Item = Option<Micros>>) -> ArrayRef {
    Arc::new(times.collect::<TimestampMicrosecondArray>().with_timezone("UTC"))
}

impl Materialization {
    /// A row for each feature and store.
    pub(super) fn targets(&self) -> Result<Outcome> {
        let mut rows = Vec::new();
        for feature in &self.features {
            let tables = self.offline.iter().filter(|table| table.features.contains(feature));
            rows.extend(tables.map(|table| (feature, "offline", &table.name)));
            rows.extend(self.is_online().then_some((feature, "online", &self.name)));
        }
        Outcome::rows([
            ("feature", text_column(&rows, |row| row.0.base().to_owned())),
            ("store", text_column(&rows, |row| row.1.to_owned())),
            ("target", text_column(&rows, |row| row.2.to_string())),
            ("as_of", instants(rows.iter().map(|_| Some(self.as_of)))),
        ])
    }
}

/// A row for each materialization.
pub fn describe_materializations(host: &dyn Host, all: &[Materialization]) -> Result<Outcome> {
    let flags = |flag: fn(&Materialization) -> bool| {
        Arc::new(all.iter().map(|each| Some(flag(each))).collect::<BooleanArray>()) as ArrayRef
    };
    let tables =
        |each: &Materialization| (!each.offline.is_empty()).then(|| join(each.offline.iter().map(|table| &table.name)));
    let last = all.iter().map(|each| Ok(host.runs(&each.name, 1)?.pop())).collect::<Result<Vec<_>>>()?;
    Outcome::rows([
        ("name", text_column(all, |each| each.name.base().to_owned())),
        ("features", text_column(all, |each| join(each.features.iter().map(Name::base)))),
        ("offline", flags(|each| !each.offline.is_empty())),
        ("online", flags(Materialization::is_online)),
        ("offline_tables", text_column(all, tables)),
        ("as_of", instants(all.iter().map(|each| Some(each.as_of).filter(|_| !each.is_streaming())))),
        ("store", text_column(all, |each| each.store.clone())),
        ("trigger", text_column(all, |each| each.trigger.as_ref().map(ToString::to_string))),
        ("paused", flags(|each| each.paused)),
        ("next_run", instants(all.iter().map(|each| each.due.filter(|_| !each.paused)))),
        ("last_run", text_column(&last, |run| run.as_ref().map(Run::status))),
        ("schema", text_column(all, |each| Name::new(each.name.qualifier()).to_string())),
    ])
}

pub fn show_runs(host: &dyn Host, name: &Name) -> Result<Outcome> {
    let runs = host.runs(&find(host, name)?.name, u32::MAX)?;
    let mode =
        |run: &Run| (!run.has_failed()).then(|| if run.reason.is_some() { "full" } else { "incremental" }.to_owned());
    Outcome::rows([
        ("run", Arc::new(runs.iter().map(|run| Some(i64::from(run.committed?.0))).collect::<Int64Array>()) as ArrayRef),
        ("status", text_column(&runs, Run::status)),
        ("cause", text_column(&runs, |run| run.cause.clone())),
        ("mode", text_column(&runs, mode)),
        ("reason", text_column(&runs, |run| run.reason.clone())),
        ("as_of", instants(runs.iter().map(|run| Some(run.committed?.1)))),
        ("started", instants(runs.iter().map(|run| Some(run.started)))),
        (
            "seconds",
            Arc::new(runs.iter().map(|run| Some((run.ended - run.started) as f64 / 1e6)).collect::<Float64Array>()),
        ),
        ("error", text_column(&runs, |run| run.error.clone())),
    ])
}
