//! Keeps the streaming features that this process has in memory up with their tables.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tarn_catalog::Id;
use tarn_common::Result;
use tarn_common::threads::locked;
use tarn_feature_sql::{Live, Materialization, Materializations, Run};
use tarn_tables::{Delta, Location};

use crate::Engine;
use crate::engine::Warehouse;
use crate::jobs::owners_context;
use crate::resolve::Resolver;
use crate::stored::definition;
use crate::streams::Feed;

/// How often a follower looks for a commit, and sweeps a share of its keys.
const TICK: Duration = Duration::from_millis(50);
/// Each look at an object store is a request that is paid for.
pub const REMOTE_TICK: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// By the token of their set.
#[derive(Default)]
pub struct Followers(Mutex<HashMap<String, Arc<Follower>>>);

struct Follower {
    materialization: Id,
    token: String,
    live: Arc<Live>,
    place: tokio::sync::Mutex<Place>,
}

/// How far a follower has come.
#[derive(Default)]
struct Place {
    /// Of the catalog, when it last looked.
    stamp: Option<i64>,
    is_paused: bool,
    table: Option<Delta>,
    /// Set while a stream of this process hands it rows.
    feed: Option<Arc<Feed>>,
    /// After a failure: its message, when to try again, and how long that wait is.
    failure: Option<(String, Instant, Duration)>,
}

/// Starts following a set, unless this process does already.
pub fn follow(engine: &Engine, materialization: Id, token: &str) {
    locked(&engine.0.followers.0).entry(token.into()).or_insert_with(|| {
        let follower = Arc::new(Follower {
            materialization,
            token: token.into(),
            live: Arc::default(),
            place: Default::default(),
        });
        engine.0.handle.spawn(Arc::clone(&follower).run(Arc::downgrade(&engine.0)));
        follower
    });
}

/// The values of a set. If they are `required`, they are loaded if need be; if not, they are given
/// only where they are in memory, and then include every commit so far.
pub async fn values(engine: &Engine, materialization: Id, token: &str, required: bool) -> Result<Option<Arc<Live>>> {
    if required {
        follow(engine, materialization, token);
    }
    let Some(follower) = locked(&engine.0.followers.0).get(token).cloned() else { return Ok(None) };
    let live = Arc::clone(&follower.live);
    if !required || live.table().is_none() {
        let own = engine.clone();
        engine.0.handle.spawn(async move { follower.step(&own).await }).await??;
    }
    Ok(Some(live))
}

impl Follower {
    /// The engine is held only while it works, so that the last of its users can end it.
    async fn run(self: Arc<Self>, warehouse: Weak<Warehouse>) {
        let (mut turns, mut next_look) = (0.., Instant::now());
        while let Some((engine, turn)) = warehouse.upgrade().map(Engine).zip(turns.next()) {
            if Instant::now() >= next_look {
                if matches!(self.step(&engine).await, Ok(false)) {
                    locked(&engine.0.followers.0).remove(&self.token);
                    return;
                }
                let is_remote = self
                    .place
                    .lock()
                    .await
                    .table
                    .as_ref()
                    .is_some_and(|table| matches!(table.location(), Location::Remote { .. }));
                next_look = Instant::now() + if is_remote { REMOTE_TICK } else { Duration::ZERO };
            }
            self.live.sweep(turn, engine.0.now());
            drop(engine);
            tokio::time::sleep(TICK).await;
        }
    }

    /// Catches up. Returns whether its set still exists.
    async fn step(&self, engine: &Engine) -> Result<bool> {
        let mut place = self.place.lock().await;
        let stamp = Some(engine.stamp()?);
        let is_settled = stamp == place.stamp
            && match (&place.failure, &place.feed, &place.table) {
                (Some((_, until, _)), ..) => Instant::now() < *until,
                _ if self.live.error().is_some() => false,
                (_, Some(feed), _) => feed.is_open(),
                (.., table) => place.is_paused || if let Some(table) = table { table.is_latest().await } else { false },
            };
        if !is_settled && !self.catch_up(engine, &mut place, stamp).await? {
            place.feed.take().into_iter().for_each(|feed| feed.detach(&self.live));
            return Ok(false);
        }
        if let (None, false, Some(table)) = (&place.feed, place.is_paused, self.live.table()) {
            place.feed = engine.0.feeds.find(&table.table).filter(|feed| feed.attach(&self.live, table.version));
        }
        Ok(true)
    }

    async fn catch_up(&self, engine: &Engine, place: &mut Place, stamp: Option<i64>) -> Result<bool> {
        let Some((context, object)) = owners_context(engine, self.materialization)? else { return Ok(false) };
        let (names, run): (_, Materialization) = (Resolver::new(&context, context.caller()?), definition(&object)?);
        let Some(set) = run.online.iter().find(|set| set.token == self.token) else { return Ok(false) };
        (place.stamp, place.is_paused) = (stamp, run.paused);
        if let Some(feed) =
            place.feed.take_if(|feed| !feed.is_open() || !self.live.may_go_on(&names, &run, set).unwrap_or(false))
        {
            feed.detach(&self.live);
        }
        if place.feed.is_some() {
            return Ok(true);
        }
        let followed = self.live.follow(&names, &run, set).await;
        place.table = locked(&context.deltas).values().next().cloned();
        // A report is made where things change, so that a lasting fault does not fill the list.
        match (followed, place.failure.take()) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => {
                names.report(&run.name, &Run::succeeded(&names, "STREAMING", &run, &["after a failure".into()]))?
            }
            (Err(error), last) => {
                let wait = last.as_ref().map_or(Duration::from_secs(1), |(.., wait)| (*wait * 2).min(LONGEST_WAIT));
                place.failure = Some((error.message().into(), Instant::now() + wait, wait));
                if last.is_none_or(|(message, ..)| message != error.message()) {
                    names.report(&run.name, &Run::failed(&names, "STREAMING", &error))?;
                }
            }
        }
        Ok(true)
    }
}
