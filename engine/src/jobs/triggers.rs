//! Runs the materializations whose `CRON` or `ON TABLE UPDATE` trigger is due.

use std::sync::Arc;
use std::time::Duration;

use tarn_catalog::{Id, Kind, Object};
use tarn_common::Result;
use tarn_common::logging::OrLog;
use tarn_common::threads::locked;
use tarn_feature_sql::{Materialization, run_if_due};
use tarn_tables::{Delta, Location};
use tokio::sync::Semaphore;

use crate::execution::{Stop, Task};
use crate::features::{CatalogWriter, REMOTE_TICK};
use crate::resolve::Resolver;
use crate::warehouse::{Warehouse, definition, full_name, owners_context};

/// How often the catalog, the clock and watched tables are looked at.
pub const TICK: Duration = Duration::from_millis(200);

/// What has to change for a trigger to fire.
struct Quiet {
    stamp: i64,
    until: Option<i64>,
    tables: Vec<Delta>,
}

impl Quiet {
    async fn lasts(&self, warehouse: &Arc<Warehouse>) -> bool {
        warehouse.stamp().is_ok_and(|stamp| stamp == self.stamp)
            && self.until.is_none_or(|until| warehouse.now() < until)
            && futures::future::join_all(self.tables.iter().map(Delta::is_latest))
                .await
                .into_iter()
                .all(|is_latest| is_latest)
    }
}

pub async fn watch_trigger(
    warehouse: Arc<Warehouse>,
    object: Object,
    permits: Arc<Semaphore>,
    mut stop: Stop,
) {
    let id = object.id;
    let name = full_name(&object);
    let mut quiet: Option<Quiet> = None;
    let mut has_failed = false;
    loop {
        let is_quiet = match &quiet {
            Some(quiet) => quiet.lasts(&warehouse).await,
            None => false,
        };
        if !is_quiet {
            let _permit = permits.acquire().await;
            let fired = fire_on_task(&warehouse, id).await;
            // A failure that lasts is logged once.
            let is_known = std::mem::replace(&mut has_failed, fired.is_err());
            quiet = if is_known {
                fired.ok()
            } else {
                fired.or_log(format_args!("run the trigger of {name}"))
            }
            .flatten();
        }
        let is_remote = quiet
            .iter()
            .flat_map(|quiet| &quiet.tables)
            .any(|table| matches!(table.location(), Location::Remote { .. }));
        if !stop
            .allows_after(if is_remote { REMOTE_TICK } else { TICK })
            .await
        {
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

/// On a task of the engine's, so that a panic is an error and does not end the trigger.
async fn fire_on_task(warehouse: &Arc<Warehouse>, id: Id) -> Result<Option<Quiet>> {
    let shared = Arc::clone(warehouse);
    Task::spawn(&warehouse.handle, async move { fire(&shared, id).await }).await
}

/// Runs a materialization if it is due. Returns `None` if that has to be asked again soon.
async fn fire(warehouse: &Arc<Warehouse>, id: Id) -> Result<Option<Quiet>> {
    let stamp = warehouse.stamp()?;
    let Some((context, object)) = owners_context(warehouse, id)? else {
        return Ok(None);
    };
    let (names, run): (_, Materialization) = (Resolver::of_caller(&context)?, definition(&object)?);
    let is_done = run_if_due(&CatalogWriter(&names), &run).await;
    context.folders.finish().await;
    let tables = locked(&context.deltas).values().cloned().collect();
    Ok(is_done?.then_some(Quiet {
        stamp,
        until: run.due.filter(|_| !run.paused),
        tables,
    }))
}
