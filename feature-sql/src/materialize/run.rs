//! One run of a materialization, from its first write to its commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::sql::sqlparser::ast::{Expr, Spanned};
use tarn_common::convert::exactly;
use tarn_common::logging::{OrLog, loggable};
use tarn_common::threads::on_thread;
use tarn_common::{Error, ErrorKind, Name, Position, Result, distinct_names};
use tarn_dialect::planner::plan_constant;
use tarn_dialect::syntax::Parser;
use tarn_online::OnlineStore;
use tarn_windows::Micros;
use uuid::Uuid;

use super::follow::follow;
use super::report::instants;
use super::{offline, online, trigger};
use crate::host::{Host, Writer};
use crate::plan::{ChangedRows, SourcePlan, changed_rows, instant_type, source_state};
use crate::read::store_error;
use crate::stored::{
    Feature, Materialization, OfflineTable, OnlineSet, RunReport, SourceState, WINDOW_END,
    Windowed, WindowedFeatures, comma_separated, windowed_features,
};
use crate::streaming::StreamingValues;

/// What a run is asked to do.
pub struct RunRequest<'a> {
    pub offline: bool,
    pub online: bool,
    pub basis: RunBasis<'a>,
    /// The statement or the kind of trigger that started the run, for its report.
    pub cause: &'static str,
}

/// What a run starts from.
#[derive(Clone, Copy)]
pub enum RunBasis<'a> {
    /// The run builds on this committed run where it can.
    Incremental(&'a Materialization),
    /// The run computes everything, for a reason that goes into its report.
    Full { reason: &'static str },
}

impl<'a> RunBasis<'a> {
    /// The run to build on. If there is none, the error's message is the reason.
    fn last_run(self) -> Result<&'a Materialization> {
        match self {
            Self::Incremental(last) => Ok(last),
            Self::Full { reason } => Err(Error::new(reason)),
        }
    }
}

/// The time that a run's values stand for: the `AS OF` that was written, or else the present. It is
/// never before `last`, the time of the previous run.
pub fn as_of(host: &dyn Host, written: Option<&Expr>, last: Micros) -> Result<Micros> {
    let Some(written) = written else {
        return Ok(host.now().max(last));
    };
    let refuse = |error: Error| error.within("AS OF").at(Position::of(written.span()));
    let value = plan_constant(host.default_state(), written.clone())
        .and_then(|value| exactly(&value.to_array()?, &instant_type()))
        .map_err(refuse)?;
    let shown = |time: Micros| {
        array_value_to_string(&instants([Some(time)].into_iter()), 0)
            .unwrap_or_else(|_| time.to_string())
    };
    match value
        .as_primitive::<TimestampMicrosecondType>()
        .iter()
        .flatten()
        .next()
    {
        None => Err(refuse(Error::new("it cannot be NULL"))),
        Some(time) if time > host.now() => Err(refuse(Error::new(format!(
            "{} is in the future",
            shown(time)
        )))),
        Some(time) if time < last => Err(refuse(Error::new(format!(
            "{} is before the last run's {}",
            shown(time),
            shown(last)
        )))),
        Some(time) => Ok(time),
    }
}

/// Computes and commits `next`, which still has the tables and sets of the run before.
pub async fn run(
    writer: &dyn Writer,
    mut next: Materialization,
    features: &[Feature],
    request: RunRequest<'_>,
) -> Result<Materialization> {
    let host = writer.host();

    // Features with the same source and entity share an online set. To share an offline table, they
    // also need the same time column, grid and delay.
    let set_key = |windowed: &Windowed| {
        format!(
            "{} {}",
            windowed.source.relation_key(),
            comma_separated(&windowed.source.entity).to_lowercase()
        )
    };
    let table_key = |windowed: &Windowed| {
        let window = windowed.window.to_window();
        format!(
            "{} {} {:?} {}",
            set_key(windowed),
            windowed.source.time.key(),
            window.grid,
            window.delay
        )
    };

    let last_tables = std::mem::take(&mut next.offline);
    let last_sets = std::mem::take(&mut next.online);
    let store = if request.online && !next.is_streaming() {
        Some(host.online_store(next.store.as_deref())?)
    } else {
        None
    };
    let mut pending = PendingRun {
        writer,
        request: &request,
        reasons: Vec::new(),
        store,
        owner: next.uid.clone(),
        written: Vec::new(),
    };

    // Write the tables and the sets. No reader sees them before the commit.
    if request.offline {
        for (index, group) in grouped(features, table_key).iter().enumerate() {
            let suffix = if index == 0 {
                "offline".into()
            } else {
                format!("offline_{}", index + 1)
            };
            let name =
                Name::new(next.name.qualifier()).child(&format!("{}_{suffix}", next.name.base()));
            let table = pending
                .table(&next, name, group, last_tables.get(index))
                .await?;
            next.offline.push(table);
        }
    }
    if request.online {
        next.online = pending
            .sets(&next, &grouped(features, set_key), &last_sets)
            .await?;
    }
    next.due = trigger::next_due(host, &next, features).await?;

    // Commit. After a storage error the commit may have got through all the same, so the new sets
    // are kept in that case too.
    let report = RunReport::succeeded(
        host.now()..host.clock(),
        request.cause,
        &next,
        &pending.reasons,
    );
    let committed = writer.commit(&next, &report);
    let may_have_committed = match &committed {
        Ok(()) => true,
        Err(error) => error.kind() == ErrorKind::Storage,
    };
    if may_have_committed {
        pending.written.clear();
    }
    committed?;
    tracing::info!(
        materialization = %next.name,
        run = next.run,
        cause = request.cause,
        mode = if pending.reasons.is_empty() { "incremental" } else { "full" },
        seconds = (host.clock() - host.now()) as f64 / 1e6,
        "run committed"
    );
    // The run is committed, so a failure to tidy up is not its failure; the next run tries again.
    if let Some(store) = pending.store.clone() {
        tidy(writer, store, &next, &last_sets)
            .await
            .or_log(format_args!(
                "delete the old online values of {}",
                next.name
            ));
    }
    Ok(next)
}

/// Logs that a run of the materialization `name` has failed.
pub fn log_failure(name: &Name, cause: &str, error: &Error) {
    tracing::warn!(
        materialization = %name,
        cause,
        kind = ?error.kind(),
        error = loggable(error),
        "run failed"
    );
}

/// Deletes the sets and the keys that neither `latest` nor a running query needs. `before` are the
/// sets of the run before it. A look-up that loses its values just then reads those of `latest`
/// instead.
async fn tidy(
    writer: &dyn Writer,
    store: Arc<dyn OnlineStore>,
    latest: &Materialization,
    before: &[OnlineSet],
) -> Result<()> {
    let oldest = writer.oldest_held_run(latest)?.unwrap_or(latest.run);
    let snapshots: Vec<_> = latest
        .online
        .iter()
        .map(|set| latest.snapshot(&set.token))
        .collect();
    let needed: Option<Vec<String>> = match latest.run - oldest {
        0 => Some(latest.online.iter().map(|set| set.token.clone()).collect()),
        1 => Some(
            latest
                .online
                .iter()
                .chain(before)
                .map(|set| set.token.clone())
                .collect(),
        ),
        // No record tells which sets so old a run had.
        _ => None,
    };
    let owner = latest.uid.clone();
    on_thread(move || {
        if let Some(needed) = needed {
            store
                .remove(&owner, &|token| needed.iter().all(|needed| needed != token))
                .map_err(store_error)?;
        }
        snapshots
            .iter()
            .try_for_each(|snapshot| snapshot.prune(&*store, oldest))
            .map_err(store_error)
    })
    .await
}

/// A run that has not been committed.
struct PendingRun<'a> {
    writer: &'a dyn Writer,
    request: &'a RunRequest<'a>,
    /// Why parts of it were computed in full.
    reasons: Vec<String>,
    /// The online store to write to. `None` if the run is offline only, or streaming.
    store: Option<Arc<dyn OnlineStore>>,
    /// The uid of the materialization.
    owner: String,
    /// The tokens of the run's new sets, which are deleted if it fails or is cancelled.
    written: Vec<String>,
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
    async fn table(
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
                        offline::all(host, &plan, features, next.as_of).await?,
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
    /// before. If the store turns out to be damaged, it is reset once and all sets are rewritten.
    async fn sets(
        &mut self,
        next: &Materialization,
        groups: &[Vec<(&Feature, &Windowed)>],
        last: &[OnlineSet],
    ) -> Result<Vec<OnlineSet>> {
        let mut fault = self.verify(next, last).await.err();
        let mut is_reset = fault.is_some() && self.reset_if_damaged().await?;
        'all: loop {
            let mut sets = Vec::new();
            for (index, features) in groups.iter().enumerate() {
                match self
                    .set(next, features, last.get(index), fault.as_ref())
                    .await
                {
                    Ok(set) => sets.push(set),
                    // Damage elsewhere in the store shows only on writing. A reset deletes the sets
                    // that were written so far, so start again.
                    Err(error)
                        if error.kind() == ErrorKind::Storage
                            && !is_reset
                            && self.reset_if_damaged().await? =>
                    {
                        (fault, is_reset) = (Some(error), true);
                        continue 'all;
                    }
                    Err(error) => return Err(error),
                }
            }
            return Ok(sets);
        }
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

    /// Resets the online store if it is damaged, and returns whether it did.
    async fn reset_if_damaged(&self) -> Result<bool> {
        let Some(store) = self.store.clone() else {
            return Ok(false);
        };
        on_thread(move || store.reset_if_damaged().map_err(store_error)).await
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

/// Parses `AS OF time`, if that is next.
pub fn parse_as_of(parser: &mut Parser) -> Result<Option<Box<Expr>>> {
    if !parser.take("AS OF") {
        return Ok(None);
    }
    Ok(Some(Box::new(parser.expr()?)))
}

/// The features by `key`, in the order in which each key first occurs.
fn grouped(
    features: &[Feature],
    key: impl Fn(&Windowed) -> String,
) -> Vec<Vec<(&Feature, &Windowed)>> {
    let mut groups = Vec::new();
    let mut indices = BTreeMap::new();
    for (feature, windowed) in windowed_features(features) {
        let index = *indices.entry(key(windowed)).or_insert(groups.len());
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push((feature, windowed));
    }
    groups
}
