//! Keeps the streaming features that this process has in memory up to date with their source
//! tables.
//!
//! Each online set has a follower. It polls its table for commits, or, while this process runs the
//! table's stream, takes rows from that stream's [`Feed`].

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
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

/// How often a follower polls for a commit, and sweeps a share of its keys.
const TICK: Duration = Duration::from_millis(50);
/// How often a table in an object store is polled. Each poll is a request that is paid for.
pub const REMOTE_TICK: Duration = Duration::from_secs(1);
/// The longest wait before a follower that has failed tries again.
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// A task for each streaming set that this process has in memory.
#[derive(Default)]
pub struct FollowerTasks(Arc<FollowersByToken>);

type FollowersByToken = Mutex<HashMap<String, Arc<Follower>>>;

/// Keeps the values of one online set up to date.
struct Follower {
    materialization: Id,
    token: String,
    values: Arc<StreamingValues>,
    state: tokio::sync::Mutex<FollowerState>,
}

/// What a follower saw when it last caught up.
#[derive(Default)]
struct FollowerState {
    /// The catalog's stamp.
    stamp: Option<i64>,
    is_paused: bool,
    /// The source table, at the version that was read.
    table: Option<Delta>,
    /// Set while a stream of this process passes its rows to the follower.
    feed: Option<Arc<Feed>>,
    failure: Option<FollowFailure>,
}

/// A follower's latest failure, and its backoff.
struct FollowFailure {
    message: String,
    retry_at: Instant,
    /// The wait that ends at `retry_at`. It doubles with each failure in a row.
    backoff: Duration,
}

impl Followers for FollowerTasks {
    fn follow(&self, warehouse: &Arc<Warehouse>, materialization: Id, token: &str) {
        locked(&self.0).entry(token.into()).or_insert_with(|| {
            let follower = Arc::new(Follower {
                materialization,
                token: token.into(),
                values: Arc::default(),
                state: Default::default(),
            });
            let task =
                Arc::clone(&follower).run(Arc::downgrade(warehouse), Arc::downgrade(&self.0));
            warehouse.handle.spawn(task);
            follower
        });
    }

    fn values<'a>(
        &'a self,
        warehouse: &'a Arc<Warehouse>,
        materialization: Id,
        token: &'a str,
        required: bool,
    ) -> BoxFuture<'a, Result<Option<Arc<StreamingValues>>>> {
        Box::pin(async move {
            if required {
                self.follow(warehouse, materialization, token);
            }
            let Some(follower) = locked(&self.0).get(token).cloned() else {
                return Ok(None);
            };
            let values = Arc::clone(&follower.values);
            if !required || values.table().is_none() {
                // Catch up on the engine's threads, since a look-up that waits here may have no
                // runtime.
                let shared = Arc::clone(warehouse);
                warehouse
                    .handle
                    .spawn(async move { follower.step(&shared).await })
                    .await??;
            }
            Ok(Some(values))
        })
    }
}

impl Follower {
    /// Polls until the set is dropped or the warehouse is closed. The task holds the warehouse only
    /// while it works, so that the warehouse closes when its last user drops it.
    async fn run(self: Arc<Self>, warehouse: Weak<Warehouse>, followers: Weak<FollowersByToken>) {
        let mut next_poll = Instant::now();
        let mut has_failed = false;
        for round in 0.. {
            let Some(warehouse) = warehouse.upgrade() else {
                return;
            };
            if Instant::now() >= next_poll {
                let exists = self.step(&warehouse).await;
                if matches!(exists, Ok(false))
                    && let Some(followers) = followers.upgrade()
                {
                    locked(&followers).remove(&self.token);
                    return;
                }

                // A lasting failure is logged once.
                let is_logged = has_failed;
                has_failed = exists.is_err();
                if !is_logged {
                    exists.or_log("poll the source of streaming features");
                }

                let state = self.state.lock().await;
                let is_remote = state
                    .table
                    .as_ref()
                    .is_some_and(|table| matches!(table.location(), Location::Remote { .. }));
                next_poll = Instant::now();
                if is_remote {
                    next_poll += REMOTE_TICK;
                }
            }

            self.values.sweep(round, warehouse.now());
            drop(warehouse);
            tokio::time::sleep(TICK).await;
        }
    }

    /// Catches up if anything has changed. Returns whether the follower's set still exists.
    async fn step(&self, warehouse: &Arc<Warehouse>) -> Result<bool> {
        let mut state = self.state.lock().await;
        let stamp = Some(warehouse.stamp()?);

        // There is nothing to do if neither the catalog nor the source has changed, or while the
        // follower is backing off after a failure.
        let is_settled = if stamp != state.stamp {
            false
        } else if let Some(failure) = &state.failure {
            Instant::now() < failure.retry_at
        } else if self.values.error().is_some() {
            false
        } else if let Some(feed) = &state.feed {
            feed.is_open()
        } else if state.is_paused {
            true
        } else if let Some(table) = &state.table {
            table.is_latest().await
        } else {
            false
        };
        if !is_settled && !self.catch_up(warehouse, &mut state, stamp).await? {
            if let Some(feed) = state.feed.take() {
                feed.detach(&self.values);
            }
            return Ok(false);
        }

        // If this process runs the table's stream, take its rows without waiting for their commit.
        if state.feed.is_none()
            && !state.is_paused
            && let Some(table) = self.values.table()
        {
            state.feed = warehouse
                .feeds
                .find(&table.table)
                .filter(|feed| feed.attach(&self.values, table.version));
        }
        Ok(true)
    }

    /// Reads the materialization again with its owner's rights, and brings the values up to date
    /// with their table. Returns whether the set still exists.
    async fn catch_up(
        &self,
        warehouse: &Arc<Warehouse>,
        state: &mut FollowerState,
        stamp: Option<i64>,
    ) -> Result<bool> {
        let Some((context, object)) = owners_context(warehouse, self.materialization)? else {
            return Ok(false);
        };
        let names = Resolver::of_caller(&context)?;
        let run: Materialization = definition(&object)?;
        let Some(set) = run.online.iter().find(|set| set.token == self.token) else {
            return Ok(false);
        };
        state.stamp = stamp;
        state.is_paused = run.paused;

        // Stay on the feed while it is open and may be followed. A failed check counts as a no, and
        // `follow` below reports the cause.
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

        // Only a change between working and failing, or a new error, is reported, so that a lasting
        // fault does not fill the list of runs.
        match (followed, state.failure.take()) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => {
                tracing::info!(
                    materialization = %run.name,
                    "streaming features follow their source again"
                );
                let report = RunReport::succeeded(
                    names.now()..names.clock(),
                    "STREAMING",
                    &run,
                    &["after a failure".into()],
                );
                CatalogWriter(&names).report(&run.name, &report)?;
            }
            (Err(error), previous) => {
                let backoff = match &previous {
                    Some(previous) => (previous.backoff * 2).min(MAX_BACKOFF),
                    None => Duration::from_secs(1),
                };
                state.failure = Some(FollowFailure {
                    message: error.message().into(),
                    retry_at: Instant::now() + backoff,
                    backoff,
                });
                if previous.is_none_or(|previous| previous.message != error.message()) {
                    tracing::warn!(
                        materialization = %run.name,
                        kind = ?error.kind(),
                        error = loggable(&error),
                        "streaming features stopped"
                    );
                    let report = RunReport::failed(names.now()..names.clock(), "STREAMING", &error);
                    CatalogWriter(&names).report(&run.name, &report)?;
                }
            }
        }
        Ok(true)
    }
}
