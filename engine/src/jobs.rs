//! What runs by itself: triggers and streams. Any number of processes may run jobs on one
//! warehouse; a lease gives each job to one of them at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use tarn_catalog::{Id, Kind, Object};
use tarn_common::Result;
use tarn_common::threads::locked;
use tarn_feature_sql::{Materialization, run_if_due};
use tarn_tables::{Delta, Location};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::context::Context;
use crate::folders::Folders;
use crate::objects::catalog_error;
use crate::resolve::Resolver;
use crate::stored::definition;
use crate::{Engine, live, streams};
use tokio::sync::watch;

/// How often the catalog, the clock and watched tables are looked at.
const TICK: Duration = Duration::from_millis(200);
/// How often expired tables and abandoned folders are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// The most triggered refreshes that share the memory limit at one time.
const MAX_RUNNING: usize = 4;

/// Triggers and streams that are running. Dropping it cancels them; nothing is lost by that.
#[must_use = "the jobs end when this is dropped"]
pub struct Jobs {
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Jobs {
    /// Lets refreshes that have begun finish, and streams commit what they have read.
    pub async fn stop(mut self) {
        self.stop.send_replace(true);
        // A job that panicked has ended too.
        let _ = (&mut self.task).await;
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Tells a job to end.
#[derive(Clone)]
pub struct Stop(watch::Receiver<bool>);

impl Stop {
    /// Waits for `time`, and returns whether to go on.
    pub async fn allows_after(&mut self, time: Duration) -> bool {
        tokio::time::timeout(time, self.0.wait_for(|stop| *stop)).await.is_err()
    }
}

/// What the owner of an object sees, and the object, if it still exists.
pub fn owners_context(engine: &Engine, id: Id) -> Result<Option<(Context, Object)>> {
    let Some(object) = engine.0.catalog.read(|objects| objects.get(id)).map_err(catalog_error)? else {
        return Ok(None);
    };
    let context = Context::new(engine.session(&object.owner)?);
    let object = context.pinned(object);
    Ok(Some((context, object)))
}

impl Engine {
    /// Runs the warehouse's triggers and streams on the engine's threads, those of the future too.
    pub fn start_jobs(&self) -> Jobs {
        let (stop, stopped) = watch::channel(false);
        Jobs { stop, task: self.0.handle.spawn(supervise(self.clone(), Stop(stopped))) }
    }

    /// Runs each materialization that its `CRON` or `ON TABLE UPDATE` trigger wants run now, and
    /// returns when they have. With a [clock](crate::EngineBuilder::clock) of your own, this tests a
    /// schedule without waiting. Failures are in `SHOW RUNS`.
    pub async fn run_due_triggers(&self) -> Result<()> {
        for object in self.0.catalog.read(|objects| objects.all(Kind::Materialization)).map_err(catalog_error)? {
            let engine = self.clone();
            self.0.handle.spawn(async move { drop(fire(&engine, object.id).await) }).await?;
        }
        Ok(())
    }
}

async fn supervise(engine: Engine, mut stop: Stop) {
    let (mut tasks, mut seen, turns) =
        (HashMap::<Id, (Kind, SpawnedTask<()>)>::new(), None, Arc::new(Semaphore::new(MAX_RUNNING)));
    let _sweeper = SpawnedTask::spawn(sweep(engine.clone()));
    loop {
        let stamp = engine.stamp().ok();
        // A catalog that cannot be read now is read at the next tick.
        if stamp != seen
            && let Ok(objects) = engine
                .0
                .catalog
                .read(|objects| Ok([objects.all(Kind::Materialization)?, objects.all(Kind::Stream)?].concat()))
        {
            seen = stamp;
            // A stream that was dropped ends by itself, after tidying up.
            tasks.retain(|id, (kind, task)| {
                objects.iter().any(|object| object.id == *id)
                    || (*kind == Kind::Stream && task.now_or_never().is_none())
            });
            for object in objects {
                let (engine, stop, turns) = (engine.clone(), stop.clone(), Arc::clone(&turns));
                let (id, kind) = (object.id, object.kind);
                let task = match definition::<Materialization>(&object) {
                    _ if tasks.contains_key(&id) => continue,
                    _ if kind == Kind::Stream => SpawnedTask::spawn(streams::run(engine, object, stop)),
                    Ok(run) if run.trigger.is_some() && !run.is_streaming() => {
                        SpawnedTask::spawn(watch_trigger(engine, id, turns, stop))
                    }
                    run => {
                        let sets = run.iter().filter(|run| run.is_streaming()).flat_map(|run| &run.online);
                        sets.for_each(|set| live::follow(&engine, id, &set.token));
                        continue;
                    }
                };
                tasks.insert(id, (kind, task));
            }
        }
        if !stop.allows_after(TICK).await {
            futures::future::join_all(tasks.into_values().map(|(_, task)| task)).await;
            return;
        }
    }
}

/// Statements do this too, but a server may get none for weeks.
async fn sweep(engine: Engine) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        Folders::sweep(engine.clone()).await;
    }
}

/// What has to change for a trigger to fire.
struct Quiet {
    stamp: i64,
    until: Option<i64>,
    tables: Vec<Delta>,
}

impl Quiet {
    async fn lasts(&self, engine: &Engine) -> bool {
        engine.stamp().is_ok_and(|stamp| stamp == self.stamp)
            && self.until.is_none_or(|until| engine.0.now() < until)
            && futures::future::join_all(self.tables.iter().map(Delta::is_latest))
                .await
                .into_iter()
                .all(|is_latest| is_latest)
    }
}

async fn watch_trigger(engine: Engine, id: Id, turns: Arc<Semaphore>, mut stop: Stop) {
    let mut quiet: Option<Quiet> = None;
    loop {
        if !(if let Some(quiet) = &quiet { quiet.lasts(&engine).await } else { false }) {
            let (_turn, engine) = (turns.acquire().await, engine.clone());
            // A failed run has made its report, and a panic must not end the trigger.
            quiet =
                SpawnedTask::spawn(async move { fire(&engine, id).await }).await.ok().and_then(Result::ok).flatten();
        }
        let is_remote = quiet
            .iter()
            .flat_map(|quiet| &quiet.tables)
            .any(|table| matches!(table.location(), Location::Remote { .. }));
        if !stop.allows_after(if is_remote { live::REMOTE_TICK } else { TICK }).await {
            return;
        }
    }
}

/// Runs a materialization if it is due. Returns `None` if that has to be asked again soon.
async fn fire(engine: &Engine, id: Id) -> Result<Option<Quiet>> {
    let stamp = engine.stamp()?;
    let Some((context, object)) = owners_context(engine, id)? else { return Ok(None) };
    let (names, run): (_, Materialization) = (Resolver::new(&context, context.caller()?), definition(&object)?);
    let is_done = run_if_due(&names, &run).await;
    context.folders.finish().await;
    let tables = locked(&context.deltas).values().cloned().collect();
    Ok(is_done?.then_some(Quiet { stamp, until: run.due.filter(|_| !run.paused), tables }))
}
