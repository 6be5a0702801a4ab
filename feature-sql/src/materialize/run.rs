//! One run of a materialization, from its turn to its commit.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::sql::sqlparser::ast::{Expr, Spanned};
use tarn_common::convert::exactly;
use tarn_common::threads::on_thread;
use tarn_common::{Error, ErrorKind, Name, Outcome, Position, Result, distinct_names};
use tarn_dialect::planner::plan_constant;
use tarn_online::OnlineStore;
use tarn_windows::Micros;
use uuid::Uuid;

use super::changes::Changed;
use super::report::instants;
use super::{
    Materialization, OfflineTable, OnlineSet, Refresh, Run, SourceState, Together, all_stored, changed_rows, find,
    grouped, offline, online, trigger,
};
use crate::define::{SourcePlan, Windowed, join};
use crate::host::Host;
use crate::read::instant_type;
use crate::{Feature, Live};

/// What a run is asked to do.
pub struct Order<'a> {
    pub offline: bool,
    pub online: bool,
    /// The run to build on, or why there is none.
    pub last: Result<&'a Materialization, &'static str>,
    pub cause: &'static str,
}

impl Refresh {
    pub async fn run(self, host: &dyn Host) -> Result<Outcome> {
        let _lease = host.lease(&find(host, &self.name)?, true).await?;
        let last = find(host, &self.name)?;
        if last.is_streaming() && self.as_of.is_some() {
            return Err(self.name.error("a STREAMING materialization is always as of the moment of reading"));
        }
        let as_of = as_of(host, self.as_of.as_deref(), last.as_of)?;
        refresh(host, &last, as_of, self.is_full, "REFRESH").await?.targets()
    }
}

/// Runs the materialization with this full name if its trigger says so and no other process is at
/// it. Returns whether it is now up to date with its trigger.
pub async fn run_if_due(host: &dyn Host, known: &Materialization) -> Result<bool> {
    if trigger::is_backing_off(host, known)? {
        return Ok(false);
    }
    if !trigger::is_due(host, known).await {
        return Ok(true);
    }
    let Some(_lease) = host.lease(known, false).await? else { return Ok(false) };
    let cause = known.trigger.as_ref().map_or("", trigger::Trigger::keyword);
    match find(host, &known.name) {
        // Another process had its turn in between.
        Ok(last) if last.run != known.run || last.paused || trigger::is_backing_off(host, known)? => Ok(false),
        Ok(last) => refresh(host, &last, as_of(host, None, last.as_of)?, false, cause).await.map(|_| true),
        Err(error) => host.report(&known.name, &Run::failed(host, cause, &error)).and(Err(error)),
    }
}

async fn refresh(
    host: &dyn Host,
    last: &Materialization,
    as_of: Micros,
    is_full: bool,
    cause: &'static str,
) -> Result<Materialization> {
    let attempt = async {
        let features = all_stored(host, &last.features)?;
        features.iter().try_for_each(|feature| host.may_materialize(feature))?;
        let next = Materialization { run: last.run + 1, as_of, ran_at: host.now().max(last.ran_at), ..last.clone() };
        let (offline, online) = (!last.offline.is_empty(), last.is_online());
        run(host, next, &features, Order { offline, online, last: if is_full { Err("FULL") } else { Ok(last) }, cause })
            .await
    };
    // What stopped the run may stop its report too, and the caller needs the former.
    attempt.await.inspect_err(|error| drop(host.report(&last.name, &Run::failed(host, cause, error))))
}

/// The time of a run: as written, or else now.
pub fn as_of(host: &dyn Host, written: Option<&Expr>, last: Micros) -> Result<Micros> {
    let Some(written) = written else { return Ok(host.now().max(last)) };
    let refuse = |error: Error| error.within("AS OF").at(Position::of(written.span()));
    let value = plan_constant(host.default_state(), written.clone())
        .and_then(|value| exactly(&value.to_array()?, &instant_type()))
        .map_err(refuse)?;
    let shown = |time: Micros| {
        array_value_to_string(&instants([Some(time)].into_iter()), 0).unwrap_or_else(|_| time.to_string())
    };
    match value.as_primitive::<TimestampMicrosecondType>().iter().flatten().next() {
        None => Err(refuse(Error::new("it cannot be NULL"))),
        Some(time) if time > host.now() => Err(refuse(Error::new(format!("{} is in the future", shown(time))))),
        Some(time) if time < last => {
            Err(refuse(Error::new(format!("{} is before the last run's {}", shown(time), shown(last)))))
        }
        Some(time) => Ok(time),
    }
}

/// Computes and commits `next`, which still has the tables and sets of the run before.
pub async fn run(
    host: &dyn Host,
    mut next: Materialization,
    features: &[Feature],
    order: Order<'_>,
) -> Result<Materialization> {
    let source = |windowed: &Windowed| {
        format!("{} {}", windowed.source.relation_key(), join(&windowed.source.entity).to_lowercase())
    };
    let table = |windowed: &Windowed| {
        let window = windowed.window.to_window();
        format!("{} {} {:?} {}", source(windowed), windowed.source.time.key(), window.grid, window.delay)
    };
    let (tables, sets) = (std::mem::take(&mut next.offline), std::mem::take(&mut next.online));
    let store = (order.online && !next.is_streaming()).then(|| host.online_store(next.store.as_deref())).transpose()?;
    let mut work =
        Work { host, order: &order, reasons: Vec::new(), store, owner: next.uid.clone(), written: Vec::new() };
    for (index, together) in grouped(features, table).iter().enumerate().filter(|_| order.offline) {
        let suffix = if index == 0 { "offline".into() } else { format!("offline_{}", index + 1) };
        let name = Name::new(next.name.qualifier()).child(&format!("{}_{suffix}", next.name.base()));
        let table = work.table(&next, name, together, tables.get(index)).await?;
        next.offline.push(table);
    }
    if order.online {
        next.online = work.sets(&next, &grouped(features, source), &sets).await?;
    }
    next.due = trigger::next_due(host, &next, features).await?;

    let committed = host.commit(&next, &Run::succeeded(host, order.cause, &next, &work.reasons));
    // After a failure of the disk, the commit may have got through all the same.
    if committed.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Storage) {
        work.written.clear();
    }
    committed?;
    // The run is committed, so a failure to tidy up is not its failure; the next run tries again.
    if let Some(store) = work.store.clone() {
        let _ = tidy(host, store, &next, &sets).await;
    }
    Ok(next)
}

/// Deletes the sets and the keys that neither `latest` nor a running query needs. `before` are the sets of the
/// run before it. A look-up that loses its values just then reads those of `latest` instead.
async fn tidy(
    host: &dyn Host,
    store: Arc<dyn OnlineStore>,
    latest: &Materialization,
    before: &[OnlineSet],
) -> Result<()> {
    let oldest = host.oldest_held_run(latest)?.unwrap_or(latest.run);
    let snapshots: Vec<_> = latest.online.iter().map(|set| latest.snapshot(&set.token)).collect();
    let needed: Option<Vec<String>> = match latest.run - oldest {
        0 => Some(latest.online.iter().map(|set| set.token.clone()).collect()),
        1 => Some(latest.online.iter().chain(before).map(|set| set.token.clone()).collect()),
        // No record tells which sets so old a run had.
        _ => None,
    };
    let owner = latest.uid.clone();
    on_thread(move || {
        if let Some(needed) = needed {
            store.remove(&owner, &|token| needed.iter().all(|needed| needed != token)).map_err(online::store_error)?;
        }
        snapshots.iter().try_for_each(|snapshot| snapshot.prune(&*store, oldest)).map_err(online::store_error)
    })
    .await
}

/// A run that has not been committed.
struct Work<'a> {
    host: &'a dyn Host,
    order: &'a Order<'a>,
    /// Why parts of it were computed in full.
    reasons: Vec<String>,
    store: Option<Arc<dyn OnlineStore>>,
    owner: String,
    /// The tokens of its new sets, which go if it fails or is cancelled.
    written: Vec<String>,
}

fn names(together: &Together) -> Vec<Name> {
    together.iter().map(|(feature, _)| feature.name.clone()).collect()
}

impl Work<'_> {
    /// The last run's time, and the rows of the source that have changed since.
    async fn since(
        &self,
        plan: &SourcePlan<'_>,
        then: Option<&SourceState>,
        now: &Result<SourceState>,
    ) -> Result<(Micros, Changed)> {
        let (last, now) = (self.order.last.map_err(Error::new)?, now.as_ref().map_err(Error::clone)?);
        let then = then.ok_or_else(|| Error::new("the source had no versions at the last run"))?;
        Ok((last.as_of, changed_rows(self.host, plan, then, now).await?))
    }

    /// Whatever stops an incremental attempt, the full one either works or fails for a reason that is real.
    fn or_in_full<T>(&mut self, attempt: Result<T>) -> Option<T> {
        let reason = attempt.as_ref().err().map(|error| error.message().to_owned());
        self.reasons.extend(reason.filter(|reason| !self.reasons.contains(reason)));
        attempt.ok()
    }

    async fn table(
        &mut self,
        next: &Materialization,
        name: Name,
        features: &Together<'_>,
        last: Option<&OfflineTable>,
    ) -> Result<OfflineTable> {
        let (host, source, previous) = (self.host, &features[0].1.source, last.map(|last| &last.version));
        let columns = source.entity.iter().map(Name::base).chain([offline::WINDOW_END]);
        distinct_names(columns.chain(features.iter().map(|(feature, _)| feature.name.base())))
            .map_err(|error| error.within("the offline table"))?;
        let plan = SourcePlan::of(host, source).await?;
        let state = SourceState::of(host, source, &plan);
        let attempt = async {
            let (since, changed) = self.since(&plan, last.and_then(|last| last.source.as_ref()), &state).await?;
            let rows = offline::changed(host, &plan, features, since, next.as_of, changed.rows).await?;
            host.write_offline(&next.name, previous, rows).await
        };
        let attempt = attempt.await;
        let version = match self.or_in_full(attempt) {
            Some(version) => version,
            None => {
                host.write_offline(&next.name, previous, offline::all(host, &plan, features, next.as_of).await?).await?
            }
        };
        Ok(OfflineTable { name, features: names(features), version, source: state.ok() })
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
                match self.set(next, features, last.get(index), fault.as_ref()).await {
                    Ok(set) => sets.push(set),
                    // Damage elsewhere in the store shows only now, and a reset takes the sets so far with it.
                    Err(error)
                        if error.kind() == ErrorKind::Storage && !is_reset && self.reset_if_damaged().await? =>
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

    /// Checks the bytes of the last run's sets. That reads them all, so a trigger, which may fire every second,
    /// does not. Nor is it done over the network: Redis loses a set whole or not at all.
    async fn verify(&self, next: &Materialization, last: &[OnlineSet]) -> Result<()> {
        let store = self.store.clone().filter(|store| !store.is_remote() && self.order.cause == "REFRESH");
        let Some(store) = store else { return Ok(()) };
        let snapshots: Vec<_> = last.iter().map(|set| next.snapshot(&set.token)).collect();
        on_thread(move || {
            snapshots.iter().try_for_each(|snapshot| snapshot.verify(&*store)).map_err(online::store_error)
        })
        .await
    }

    async fn reset_if_damaged(&self) -> Result<bool> {
        let Some(store) = self.store.clone() else { return Ok(false) };
        on_thread(move || store.reset_if_damaged().map_err(online::store_error)).await
    }

    /// `fault` is what keeps it from building on `last`, if anything is known to.
    async fn set(
        &mut self,
        next: &Materialization,
        features: &Together<'_>,
        last: Option<&OnlineSet>,
        fault: Option<&Error>,
    ) -> Result<OnlineSet> {
        let (host, source) = (self.host, &features[0].1.source);
        let plan = SourcePlan::of(host, source).await?;
        let state = SourceState::of(host, source, &plan);
        let mut set = OnlineSet {
            token: Uuid::new_v4().simple().to_string(),
            features: names(features),
            source: state.clone().ok(),
        };
        let Some(store) = self.store.clone() else {
            // Each process keeps its own values. Loading them here shows that it can.
            self.reasons = vec![self.order.last.err().unwrap_or("a stream starts from its history").into()];
            return Live::default().follow(host, next, &set).await.map(|()| set);
        };
        let attempt = async {
            let (since, changed) = self.since(&plan, last.and_then(|last| last.source.as_ref()), &state).await?;
            fault.cloned().map_or(Ok(()), Err)?;
            let token = last.map(|last| last.token.clone()).unwrap_or_default();
            let values = online::changed(host, &plan, features, since, next.as_of, changed.rows).await?;
            let committed = self.order.last.map_err(Error::new)?;
            let oldest = host.oldest_held_run(committed)?.unwrap_or(committed.run);
            online::amend(Arc::clone(&store), next.snapshot(&token), values, oldest).await.map(|()| token)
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

impl Drop for Work<'_> {
    fn drop(&mut self) {
        if let Some(store) = self.store.as_ref().filter(|_| !self.written.is_empty()) {
            // What is left takes space and nothing else: no record names it.
            let _ = store.remove(&self.owner, &|token| self.written.iter().any(|written| written == token));
        }
    }
}
