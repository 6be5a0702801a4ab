//! Keeps the streaming features that this process has in memory up with their tables.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tarn_catalog::Id;
use tarn_common::Result;
use tarn_common::logging::{OrLog, loggable};
use tarn_common::threads::locked;
use tarn_feature_sql::{
    Host, Materialization, RunReport, StreamingValues, Writer, follow, may_keep_following,
};
use tarn_tables::{Delta, Location};

use super::writer::CatalogWriter;
use crate::resolve::Resolver;
use crate::warehouse::{Feed, Followers, Warehouse, definition, owners_context};

/// How often a follower looks for a commit, and sweeps a share of its keys.
const TICK: Duration = Duration::from_millis(50);
/// Each look at an object store is a request that is paid for.
pub const REMOTE_TICK: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A task for each streaming set that this process has in memory.
#[derive(Default)]
pub struct FollowerTasks(Arc<ByToken>);

type ByToken = Mutex<HashMap<String, Arc<Follower>>>;

struct Follower {
    materialization: Id,
    token: String,
    values: Arc<StreamingValues>,
    state: tokio::sync::Mutex<FollowerState>,
}

/// How far a follower has come.
#[derive(Default)]
struct FollowerState {
    /// Of the catalog, when it last looked.
    stamp: Option<i64>,
    is_paused: bool,
    table: Option<Delta>,
    /// Set while a stream of this process hands it rows.
    feed: Option<Arc<Feed>>,
    /// After a failure: its message, when to try again, and how long that wait is.
    failure: Option<(String, Instant, Duration)>,
}

#[async_trait]
impl Followers for FollowerTasks {
    fn follow(&self, warehouse: &Arc<Warehouse>, materialization: Id, token: &str) {
        locked(&self.0).entry(token.into()).or_insert_with(|| {
            let follower = Arc::new(Follower {
                materialization,
                token: token.into(),
                values: Arc::default(),
                state: Default::default(),
            });
            warehouse.handle.spawn(
                Arc::clone(&follower).run(Arc::downgrade(warehouse), Arc::downgrade(&self.0)),
            );
            follower
        });
    }

    async fn values(
        &self,
        warehouse: &Arc<Warehouse>,
        materialization: Id,
        token: &str,
        required: bool,
    ) -> Result<Option<Arc<StreamingValues>>> {
        if required {
            self.follow(warehouse, materialization, token);
        }
        let Some(follower) = locked(&self.0).get(token).cloned() else {
            return Ok(None);
        };
        let values = Arc::clone(&follower.values);
        if !required || values.table().is_none() {
            // On the engine's threads, since a look-up that waits for this may have no runtime.
            let shared = Arc::clone(warehouse);
            warehouse
                .handle
                .spawn(async move { follower.step(&shared).await })
                .await??;
        }
        Ok(Some(values))
    }
}

impl Follower {
    /// The warehouse is held only while it works, so that the last of its users can close it.
    async fn run(self: Arc<Self>, warehouse: Weak<Warehouse>, all: Weak<ByToken>) {
        let mut next_poll = Instant::now();
        let mut has_failed = false;
        for round in 0.. {
            let Some(warehouse) = warehouse.upgrade() else {
                return;
            };
            if Instant::now() >= next_poll {
                let exists = self.step(&warehouse).await;
                if let (Ok(false), Some(all)) = (&exists, all.upgrade()) {
                    locked(&all).remove(&self.token);
                    return;
                }
                // A failure that lasts is logged once.
                if !std::mem::replace(&mut has_failed, exists.is_err()) {
                    exists.or_log("poll the source of streaming features");
                }
                let state = self.state.lock().await;
                let is_remote = state
                    .table
                    .as_ref()
                    .is_some_and(|table| matches!(table.location(), Location::Remote { .. }));
                next_poll = Instant::now()
                    + if is_remote {
                        REMOTE_TICK
                    } else {
                        Duration::ZERO
                    };
            }
            self.values.sweep(round, warehouse.now());
            drop(warehouse);
            tokio::time::sleep(TICK).await;
        }
    }

    /// Catches up. Returns whether its set still exists.
    async fn step(&self, warehouse: &Arc<Warehouse>) -> Result<bool> {
        let mut state = self.state.lock().await;
        let stamp = Some(warehouse.stamp()?);
        let is_settled = stamp == state.stamp
            && match (&state.failure, &state.feed, &state.table) {
                (Some((_, until, _)), ..) => Instant::now() < *until,
                _ if self.values.error().is_some() => false,
                (_, Some(feed), _) => feed.is_open(),
                (.., table) => {
                    state.is_paused
                        || if let Some(table) = table {
                            table.is_latest().await
                        } else {
                            false
                        }
                }
            };
        if !is_settled && !self.catch_up(warehouse, &mut state, stamp).await? {
            state
                .feed
                .take()
                .into_iter()
                .for_each(|feed| feed.detach(&self.values));
            return Ok(false);
        }
        if let (None, false, Some(table)) = (&state.feed, state.is_paused, self.values.table()) {
            state.feed = warehouse
                .feeds
                .find(&table.table)
                .filter(|feed| feed.attach(&self.values, table.version));
        }
        Ok(true)
    }

    async fn catch_up(
        &self,
        warehouse: &Arc<Warehouse>,
        state: &mut FollowerState,
        stamp: Option<i64>,
    ) -> Result<bool> {
        let Some((context, object)) = owners_context(warehouse, self.materialization)? else {
            return Ok(false);
        };
        let (names, run): (_, Materialization) =
            (Resolver::of_caller(&context)?, definition(&object)?);
        let Some(set) = run.online.iter().find(|set| set.token == self.token) else {
            return Ok(false);
        };
        (state.stamp, state.is_paused) = (stamp, run.paused);
        if let Some(feed) = state.feed.take_if(|feed| {
            !feed.is_open() || !may_keep_following(&names, &self.values, &run, set).unwrap_or(false)
        }) {
            feed.detach(&self.values);
        }
        if state.feed.is_some() {
            return Ok(true);
        }
        let followed = follow(&names, &self.values, &run, set).await;
        state.table = locked(&context.deltas).values().next().cloned();
        // A report is made where things change, so that a lasting fault does not fill the list.
        match (followed, state.failure.take()) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => {
                tracing::info!(materialization = %run.name, "streaming features follow their source again");
                CatalogWriter(&names).report(
                    &run.name,
                    &RunReport::succeeded(
                        names.now()..names.clock(),
                        "STREAMING",
                        &run,
                        &["after a failure".into()],
                    ),
                )?
            }
            (Err(error), last) => {
                let wait = last.as_ref().map_or(Duration::from_secs(1), |(.., wait)| {
                    (*wait * 2).min(LONGEST_WAIT)
                });
                state.failure = Some((error.message().into(), Instant::now() + wait, wait));
                if last.is_none_or(|(message, ..)| message != error.message()) {
                    tracing::warn!(materialization = %run.name, kind = ?error.kind(), error = loggable(&error), "streaming features stopped");
                    CatalogWriter(&names).report(
                        &run.name,
                        &RunReport::failed(names.now()..names.clock(), "STREAMING", &error),
                    )?;
                }
            }
        }
        Ok(true)
    }
}
