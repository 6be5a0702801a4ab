//! One run of a materialization, from its first write to its commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::sql::sqlparser::ast::{Expr, Spanned};
use tarn_common::convert::exactly;
use tarn_common::logging::OrLog;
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
use crate::plan::{Changed, SourcePlan, changed_rows, instant_type, source_state};
use crate::read::store_error;
use crate::stored::{
    Feature, Materialization, OfflineTable, OnlineSet, RunReport, SourceState, Together,
    WINDOW_END, Windowed, comma_separated, together,
};
use crate::streaming::StreamingValues;

/// What a run is asked to do.
pub struct RunRequest<'a> {
    pub offline: bool,
    pub online: bool,
    /// The run to build on, or why there is none.
    pub last: Result<&'a Materialization, &'static str>,
    pub cause: &'static str,
}

/// The time of a run: as written, or else now.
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
    let source = |windowed: &Windowed| {
        format!(
            "{} {}",
            windowed.source.relation_key(),
            comma_separated(&windowed.source.entity).to_lowercase()
        )
    };
    let table = |windowed: &Windowed| {
        let window = windowed.window.to_window();
        format!(
            "{} {} {:?} {}",
            source(windowed),
            windowed.source.time.key(),
            window.grid,
            window.delay
        )
    };
    let (tables, sets) = (
        std::mem::take(&mut next.offline),
        std::mem::take(&mut next.online),
    );
    let store = (request.online && !next.is_streaming())
        .then(|| host.online_store(next.store.as_deref()))
        .transpose()?;
    let mut work = PendingRun {
        writer,
        request: &request,
        reasons: Vec::new(),
        store,
        owner: next.uid.clone(),
        written: Vec::new(),
    };
    for (index, together) in grouped(features, table)
        .iter()
        .enumerate()
        .filter(|_| request.offline)
    {
        let suffix = if index == 0 {
            "offline".into()
        } else {
            format!("offline_{}", index + 1)
        };
        let name =
            Name::new(next.name.qualifier()).child(&format!("{}_{suffix}", next.name.base()));
        let table = work.table(&next, name, together, tables.get(index)).await?;
        next.offline.push(table);
    }
    if request.online {
        next.online = work.sets(&next, &grouped(features, source), &sets).await?;
    }
    next.due = trigger::next_due(host, &next, features).await?;

    let committed = writer.commit(
        &next,
        &RunReport::succeeded(
            host.now()..host.clock(),
            request.cause,
            &next,
            &work.reasons,
        ),
    );
    // After a failure of the disk, the commit may have got through all the same.
    if committed
        .as_ref()
        .err()
        .is_none_or(|error| error.kind() == ErrorKind::Storage)
    {
        work.written.clear();
    }
    committed?;
    tracing::info!(
        materialization = %next.name,
        run = next.run,
        cause = request.cause,
        mode = if work.reasons.is_empty() { "incremental" } else { "full" },
        seconds = (host.clock() - host.now()) as f64 / 1e6,
        "run committed"
    );
    // The run is committed, so a failure to tidy up is not its failure; the next run tries again.
    if let Some(store) = work.store.clone() {
        tidy(writer, store, &next, &sets).await.or_log(format_args!(
            "delete the old online values of {}",
            next.name
        ));
    }
    Ok(next)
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
    store: Option<Arc<dyn OnlineStore>>,
    owner: String,
    /// The tokens of its new sets, which go if it fails or is cancelled.
    written: Vec<String>,
}

fn names(together: &Together) -> Vec<Name> {
    together
        .iter()
        .map(|(feature, _)| feature.name.clone())
        .collect()
}

impl PendingRun<'_> {
    /// The last run's time, and the rows of the source that have changed since.
    async fn since(
        &self,
        plan: &SourcePlan<'_>,
        then: Option<&SourceState>,
        now: &Result<SourceState>,
    ) -> Result<(Micros, Changed)> {
        let (last, now) = (
            self.request.last.map_err(Error::new)?,
            now.as_ref().map_err(Error::clone)?,
        );
        let then = then.ok_or_else(|| Error::new("the source had no versions at the last run"))?;
        Ok((
            last.as_of,
            changed_rows(self.writer.host(), plan, then, now).await?,
        ))
    }

    /// Whatever stops an incremental attempt, the full one either works or fails for a reason that
    /// is real.
    fn or_in_full<T>(&mut self, attempt: Result<T>) -> Option<T> {
        let reason = attempt
            .as_ref()
            .err()
            .map(|error| error.message().to_owned());
        self.reasons
            .extend(reason.filter(|reason| !self.reasons.contains(reason)));
        attempt.ok()
    }

    async fn table(
        &mut self,
        next: &Materialization,
        name: Name,
        features: &Together<'_>,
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

    /// A set for each of the `groups` of features. `last` are those of the run before.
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
                    // Damage elsewhere in the store shows only now, and a reset takes the sets so
                    // far with it.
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

    async fn reset_if_damaged(&self) -> Result<bool> {
        let Some(store) = self.store.clone() else {
            return Ok(false);
        };
        on_thread(move || store.reset_if_damaged().map_err(store_error)).await
    }

    /// `fault` is what keeps it from building on `last`, if anything is known to.
    async fn set(
        &mut self,
        next: &Materialization,
        features: &Together<'_>,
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
            self.reasons = vec![
                self.request
                    .last
                    .err()
                    .unwrap_or("a stream starts from its history")
                    .into(),
            ];
            return follow(host, &StreamingValues::default(), next, &set)
                .await
                .map(|()| set);
        };
        let attempt = async {
            let (since, changed) = self
                .since(&plan, last.and_then(|last| last.source.as_ref()), &state)
                .await?;
            fault.cloned().map_or(Ok(()), Err)?;
            let token = last.map(|last| last.token.clone()).unwrap_or_default();
            let values =
                online::changed(host, &plan, features, since, next.as_of, changed.rows).await?;
            let committed = self.request.last.map_err(Error::new)?;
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
            // What is left takes space and nothing else: no record names it.
            store
                .remove(&self.owner, &|token| {
                    self.written.iter().any(|written| written == token)
                })
                .map_err(store_error)
                .or_log("delete the online values of a run that did not commit");
        }
    }
}

/// `AS OF time`, if that is next.
pub fn parse_as_of(parser: &mut Parser) -> Result<Option<Box<Expr>>> {
    parser
        .take("AS OF")
        .then(|| parser.expr().map(Box::new))
        .transpose()
}

/// The features by `key`, in the order in which each key first occurs.
fn grouped(
    features: &[Feature],
    key: impl Fn(&Windowed) -> String,
) -> Vec<Vec<(&Feature, &Windowed)>> {
    let (mut groups, mut places) = (Vec::new(), BTreeMap::new());
    for (feature, windowed) in together(features) {
        let place = *places.entry(key(windowed)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push((feature, windowed));
    }
    groups
}
