//! One run of a materialization, from its first write to its commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use tarn_common::logging::{OrLog, loggable};
use tarn_common::threads::on_thread;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_online::OnlineStore;

use super::pending::PendingRun;
use super::request::RunRequest;
use super::trigger;
use crate::host::Writer;
use crate::read::store_error;
use crate::stored::{
    Feature, Materialization, OnlineSet, RunReport, Windowed, comma_separated, windowed_features,
};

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
