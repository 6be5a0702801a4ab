//! Runs the materializations whose `CRON` or `ON TABLE UPDATE` trigger is due.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tarn_catalog::{Id, Kind, Object};
use tarn_common::Result;
use tarn_common::logging::OrLog;
use tarn_common::threads::locked;
use tarn_feature_sql::{Materialization, run_if_due};
use tarn_tables::{Delta, Location};
use tokio::sync::Semaphore;

use crate::execution::{StopSignal, Task};
use crate::features::{CatalogWriter, REMOTE_TICK};
use crate::resolve::Resolver;
use crate::warehouse::{Warehouse, definition, full_name, owners_context};

/// How often jobs poll the catalog, the clock and the watched tables.
pub const TICK: Duration = Duration::from_millis(200);

/// What a trigger saw when it was last up to date. It cannot be due until one of these changes.
struct IdleTrigger {
    /// The catalog's stamp.
    stamp: i64,
    /// When the schedule is next due, if there is one and it is not paused.
    until: Option<i64>,
    /// The tables that the check read, at the versions that it saw.
    tables: Vec<Delta>,
}

impl IdleTrigger {
    /// Whether nothing has changed. This is much cheaper than checking the trigger in full.
    async fn is_still_idle(&self, warehouse: &Arc<Warehouse>) -> bool {
        warehouse.stamp().is_ok_and(|stamp| stamp == self.stamp)
            && self.until.is_none_or(|until| warehouse.now() < until)
            && join_all(self.tables.iter().map(Delta::is_latest))
                .await
                .into_iter()
                .all(|is_latest| is_latest)
    }
}

/// Polls the trigger of the materialization `object`, and runs it whenever it is due, until `stop`.
/// `permits` limits how many refreshes run at once.
pub async fn watch_trigger(
    warehouse: Arc<Warehouse>,
    object: Object,
    permits: Arc<Semaphore>,
    mut stop: StopSignal,
) {
    let id = object.id;
    let name = full_name(&object);
    let mut idle: Option<IdleTrigger> = None;
    let mut has_failed = false;
    loop {
        let is_idle = match &idle {
            Some(idle) => idle.is_still_idle(&warehouse).await,
            None => false,
        };
        if !is_idle {
            let _permit = permits.acquire().await;
            let fired = fire_on_task(&warehouse, id).await;

            // A failure that repeats at every poll is logged once.
            let is_logged = has_failed;
            has_failed = fired.is_err();
            idle = if is_logged {
                fired.ok().flatten()
            } else {
                fired
                    .or_log(format_args!("run the trigger of {name}"))
                    .flatten()
            };
        }

        // Tables in an object store are polled less often, since each request is paid for.
        let is_remote = idle
            .iter()
            .flat_map(|idle| &idle.tables)
            .any(|table| matches!(table.location(), Location::Remote { .. }));
        let interval = if is_remote { REMOTE_TICK } else { TICK };
        if !stop.sleep_unless_stopped(interval).await {
            return;
        }
    }
}

/// Runs each materialization that is due now, one after another. Failures are in their reports.
pub async fn run_due_triggers(warehouse: &Arc<Warehouse>) -> Result<()> {
    for object in warehouse.read(|objects| objects.all(Kind::Materialization))? {
        fire_on_task(warehouse, object.id)
            .await
            .or_log(format_args!("run the trigger of {}", full_name(&object)));
    }
    Ok(())
}

/// Runs [`fire`] in a task of its own, so that a panic becomes an error and does not end the
/// trigger.
async fn fire_on_task(warehouse: &Arc<Warehouse>, id: Id) -> Result<Option<IdleTrigger>> {
    let shared = Arc::clone(warehouse);
    Task::spawn(&warehouse.handle, async move { fire(&shared, id).await }).await
}

/// Runs a materialization if it is due. Returns `None` if the trigger has to be checked again at
/// the next tick.
async fn fire(warehouse: &Arc<Warehouse>, id: Id) -> Result<Option<IdleTrigger>> {
    let stamp = warehouse.stamp()?;
    let Some((context, object)) = owners_context(warehouse, id)? else {
        return Ok(None);
    };
    let names = Resolver::of_caller(&context)?;
    let run: Materialization = definition(&object)?;

    let is_up_to_date = run_if_due(&CatalogWriter(&names), &run).await;
    context.folders.finish().await;

    let tables = locked(&context.deltas).values().cloned().collect();
    Ok(is_up_to_date?.then_some(IdleTrigger {
        stamp,
        until: run.due.filter(|_| !run.paused),
        tables,
    }))
}
