//! Starts and stops the task of each job as the catalog changes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use tarn_catalog::{Id, Kind, Object};
use tarn_common::Result;
use tarn_common::logging::{OrLog, loggable};
use tarn_feature_sql::Materialization;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use super::compaction::compact_tables;
use super::triggers::{TICK, watch_trigger};
use crate::execution::StopSignal;
use crate::streams::run_stream;
use crate::warehouse::{Folders, Warehouse, definition, sweep_unrecorded_sets};

/// How often expired tables and abandoned folders are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// The most triggered refreshes that run at once, since they share the memory limit.
const MAX_RUNNING: usize = 4;

/// A handle to the running triggers and streams. Dropping it cancels them, which loses no data.
#[must_use = "the jobs end when this is dropped"]
pub struct Jobs {
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Jobs {
    /// Starts the supervisor on the engine's threads.
    pub(crate) fn start(warehouse: &Arc<Warehouse>) -> Self {
        let (stop, stopped) = watch::channel(false);
        let supervisor = supervise(Arc::clone(warehouse), StopSignal(stopped));
        let task = warehouse.handle.spawn(supervisor);
        Self { stop, task }
    }

    /// Stops the jobs gracefully: refreshes that have begun finish, and streams commit what they
    /// have read.
    pub async fn stop(mut self) {
        self.stop.send_replace(true);
        (&mut self.task).await.or_log("run the jobs");
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Keeps a task running for each trigger and each stream in the catalog.
async fn supervise(warehouse: Arc<Warehouse>, mut stop: StopSignal) {
    let mut tasks: HashMap<Id, (Kind, SpawnedTask<()>)> = HashMap::new();
    let mut seen_stamp = None;
    let mut has_failed = false;
    let permits = Arc::new(Semaphore::new(MAX_RUNNING));
    let _sweeper = SpawnedTask::spawn(sweep(Arc::clone(&warehouse)));
    let _compactor = SpawnedTask::spawn(compact_tables(Arc::clone(&warehouse)));
    loop {
        match changed_jobs(&warehouse, &mut seen_stamp) {
            Ok(None) => has_failed = false,
            Ok(Some(objects)) => {
                // Cancel the tasks of dropped objects, by dropping them. A dropped stream's task is
                // kept until it has cleaned up and ended by itself.
                tasks.retain(|id, (kind, task)| {
                    objects.iter().any(|object| object.id == *id)
                        || (*kind == Kind::Stream && task.now_or_never().is_none())
                });

                // Start the jobs that have no task yet.
                for object in objects {
                    let kind = object.kind;
                    if let Entry::Vacant(entry) = tasks.entry(object.id)
                        && let Some(task) = start_job(&warehouse, object, &permits, &stop)
                    {
                        entry.insert((kind, task));
                    }
                }
            }
            // The catalog is read again at the next tick. A lasting failure is logged once.
            Err(error) => {
                if !has_failed {
                    tracing::warn!(
                        kind = ?error.kind(),
                        error = loggable(&error),
                        "could not look for jobs"
                    );
                }
                has_failed = true;
            }
        }

        // Every job gets the same stop signal, so it is enough to wait for them.
        if !stop.sleep_unless_stopped(TICK).await {
            for (_, task) in tasks.into_values() {
                task.await.or_log("run a job");
            }
            return;
        }
    }
}

/// Returns all materializations and streams, or `None` if the catalog has not changed since
/// `seen_stamp`. Updates `seen_stamp`.
fn changed_jobs(
    warehouse: &Warehouse,
    seen_stamp: &mut Option<i64>,
) -> Result<Option<Vec<Object>>> {
    let stamp = Some(warehouse.stamp()?);
    if stamp == *seen_stamp {
        return Ok(None);
    }
    let objects = warehouse.read(|objects| {
        let mut jobs = objects.all(Kind::Materialization)?;
        jobs.extend(objects.all(Kind::Stream)?);
        Ok(jobs)
    })?;
    *seen_stamp = stamp;
    Ok(Some(objects))
}

/// Spawns the task of a stream or a trigger, if `object` needs one. A streaming materialization
/// gets followers instead, which keep running after the jobs stop.
fn start_job(
    warehouse: &Arc<Warehouse>,
    object: Object,
    permits: &Arc<Semaphore>,
    stop: &StopSignal,
) -> Option<SpawnedTask<()>> {
    if object.kind == Kind::Stream {
        return Some(SpawnedTask::spawn(run_stream(
            Arc::clone(warehouse),
            object,
            stop.clone(),
        )));
    }

    let stored: Materialization = definition(&object).or_log("start a trigger")?;
    if stored.is_streaming() {
        for set in &stored.online {
            warehouse.followers.follow(warehouse, object.id, &set.token);
        }
        return None;
    }
    stored.trigger.map(|_| {
        SpawnedTask::spawn(watch_trigger(
            Arc::clone(warehouse),
            object,
            Arc::clone(permits),
            stop.clone(),
        ))
    })
}

/// Periodically deletes expired tables, and abandoned folders and online values. Statements do this
/// too, but a server may get none for weeks.
async fn sweep(warehouse: Arc<Warehouse>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        Folders::sweep(Arc::clone(&warehouse)).await;
        sweep_unrecorded_sets(&warehouse);
        warehouse.online.close_deleted();
    }
}
