//! Writes the offline tables and the online sets of a run, incrementally where it can.

use std::sync::Arc;

use tarn_common::logging::OrLog;
use tarn_common::threads::on_thread;
use tarn_common::{Error, Name, Result, distinct_names};
use tarn_online::OnlineStore;
use tarn_windows::Micros;
use uuid::Uuid;

use super::follow::follow;
use super::request::{RunBasis, RunRequest};
use super::{offline, online};
use crate::host::Writer;
use crate::plan::{ChangedRows, SourcePlan, changed_rows, source_state};
use crate::read::store_error;
use crate::stored::{
    Feature, Materialization, OfflineTable, OnlineSet, SourceState, WINDOW_END, Windowed,
    WindowedFeatures,
};
use crate::streaming::StreamingValues;

/// A run that has not been committed.
pub struct PendingRun<'a> {
    pub writer: &'a dyn Writer,
    pub request: &'a RunRequest<'a>,
    /// Why parts of it were computed in full.
    pub reasons: Vec<String>,
    /// The online store to write to. `None` if the run is offline only, or streaming.
    pub store: Option<Arc<dyn OnlineStore>>,
    /// The uid of the materialization.
    pub owner: String,
    /// The tokens of the run's new sets, which are deleted if it fails or is cancelled.
    pub written: Vec<String>,
}

fn names(features: &WindowedFeatures) -> Vec<Name> {
    features
        .iter()
        .map(|(feature, _)| feature.name.clone())
        .collect()
}

impl PendingRun<'_> {
    /// The last run's time, and the rows of the source that have changed since.
    async fn since(
        &self,
        plan: &SourcePlan<'_>,
        previous: Option<&SourceState>,
        current: &Result<SourceState>,
    ) -> Result<(Micros, ChangedRows)> {
        let last = self.request.basis.last_run()?;
        let current = current.as_ref().map_err(Error::clone)?;
        let previous =
            previous.ok_or_else(|| Error::new("the source had no versions at the last run"))?;
        Ok((
            last.as_of,
            changed_rows(self.writer.host(), plan, previous, current).await?,
        ))
    }

    /// The result of an incremental attempt, or `None` if the caller has to compute in full.
    ///
    /// The attempt's error is only recorded as a reason: if the problem is real, the full
    /// computation fails too.
    fn or_in_full<T>(&mut self, attempt: Result<T>) -> Option<T> {
        if let Err(error) = &attempt {
            let reason = error.message().to_owned();
            if !self.reasons.contains(&reason) {
                self.reasons.push(reason);
            }
        }
        attempt.ok()
    }

    /// Writes one offline table, incrementally if it can. `last` is the table of the run before.
    pub async fn table(
        &mut self,
        next: &Materialization,
        name: Name,
        features: &WindowedFeatures<'_>,
        last: Option<&OfflineTable>,
    ) -> Result<OfflineTable> {
        let writer = self.writer;
        let host = writer.host();
        let source = &features[0].1.source;
        let previous = last.map(|last| &last.version);
        let columns = source.entity.iter().map(Name::base).chain([WINDOW_END]);
        distinct_names(columns.chain(features.iter().map(|(feature, _)| feature.name.base())))
            .map_err(|error| error.within("the offline table"))?;
        let plan = SourcePlan::of(host, source).await?;
        let state = source_state(host, source, &plan);

        // Try to rewrite only the windows that changed, and otherwise write them all.
        let attempt = async {
            let (since, changed) = self
                .since(&plan, last.and_then(|last| last.source.as_ref()), &state)
                .await?;
            let rows =
                offline::changed(host, &plan, features, since, next.as_of, changed.rows).await?;
            writer.write_offline(&next.name, previous, rows).await
        };
        let attempt = attempt.await;
        let version = match self.or_in_full(attempt) {
            Some(version) => version,
            None => {
                writer
                    .write_offline(
                        &next.name,
                        previous,
                        offline::all(&plan, features, next.as_of)?,
                    )
                    .await?
            }
        };
        Ok(OfflineTable {
            name,
            features: names(features),
            version,
            source: state.ok(),
        })
    }

    /// Writes an online set for each of the `groups` of features. `last` are the sets of the run
    /// before.
    pub async fn sets(
        &mut self,
        next: &Materialization,
        groups: &[Vec<(&Feature, &Windowed)>],
        last: &[OnlineSet],
    ) -> Result<Vec<OnlineSet>> {
        let fault = self.verify(next, last).await.err();
        let mut sets = Vec::new();
        for (index, features) in groups.iter().enumerate() {
            let set = self.set(next, features, last.get(index), fault.as_ref());
            sets.push(set.await?);
        }
        Ok(sets)
    }

    /// Checks the bytes of the last run's sets. That reads them all, so a trigger, which may fire
    /// every second, does not. Nor is it done over the network: Redis loses a set whole or not at
    /// all.
    async fn verify(&self, next: &Materialization, last: &[OnlineSet]) -> Result<()> {
        let store = self
            .store
            .clone()
            .filter(|store| !store.is_remote() && self.request.cause == "REFRESH");
        let Some(store) = store else { return Ok(()) };
        let snapshots: Vec<_> = last.iter().map(|set| next.snapshot(&set.token)).collect();
        on_thread(move || {
            snapshots
                .iter()
                .try_for_each(|snapshot| snapshot.verify(&*store))
                .map_err(store_error)
        })
        .await
    }

    /// Writes one online set, incrementally if it can. `fault` is a known error of the store that
    /// keeps the run from building on `last`.
    async fn set(
        &mut self,
        next: &Materialization,
        features: &WindowedFeatures<'_>,
        last: Option<&OnlineSet>,
        fault: Option<&Error>,
    ) -> Result<OnlineSet> {
        let writer = self.writer;
        let host = writer.host();
        let source = &features[0].1.source;
        let plan = SourcePlan::of(host, source).await?;
        let state = source_state(host, source, &plan);
        let mut set = OnlineSet {
            token: Uuid::new_v4().simple().to_string(),
            features: names(features),
            source: state.clone().ok(),
        };
        let Some(store) = self.store.clone() else {
            // Each process keeps its own values. Loading them here shows that it can.
            let reason = match self.request.basis {
                RunBasis::Full { reason } => reason,
                RunBasis::Incremental(_) => "a stream starts from its history",
            };
            self.reasons = vec![reason.into()];
            return follow(host, &StreamingValues::default(), next, &set)
                .await
                .map(|()| set);
        };

        // Try to amend the last run's set under its token, and otherwise write a new set.
        let attempt = async {
            let (since, changed) = self
                .since(&plan, last.and_then(|last| last.source.as_ref()), &state)
                .await?;
            if let Some(fault) = fault {
                return Err(fault.clone());
            }
            let token = last.map(|last| last.token.clone()).unwrap_or_default();
            let values =
                online::changed(host, &plan, features, since, next.as_of, changed.rows).await?;
            let committed = self.request.basis.last_run()?;
            let oldest = writer.oldest_held_run(committed)?.unwrap_or(committed.run);
            online::amend(Arc::clone(&store), next.snapshot(&token), values, oldest)
                .await
                .map(|()| token)
        };
        let attempt = attempt.await;
        match self.or_in_full(attempt) {
            Some(token) => set.token = token,
            None => {
                let values = online::all(host, &plan, features, next.as_of).await?;
                self.written.push(set.token.clone());
                online::write(store, next.snapshot(&set.token), values).await?;
            }
        }
        Ok(set)
    }
}

impl Drop for PendingRun<'_> {
    fn drop(&mut self) {
        if let Some(store) = self.store.as_ref().filter(|_| !self.written.is_empty()) {
            // If this fails, the sets only waste space: no record names them.
            store
                .remove(&self.owner, &|token| {
                    self.written.iter().any(|written| written == token)
                })
                .map_err(store_error)
                .or_log("delete the online values of a run that did not commit");
        }
    }
}
