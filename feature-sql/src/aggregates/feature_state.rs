//! The state of one streaming feature: for each key, a tree of its aggregate's states by time.

use std::hash::BuildHasher;

use datafusion::arrow::array::ArrayRef;
use foldhash::HashMap;
use tarn_common::Result;
use tarn_windows::{Micros, Summary, Tree, Window};

use super::fold::{Events, Fold};

/// Keys are spread over this many maps, so that neither growing nor sweeping one holds up a read
/// for long.
pub const SHARDS: usize = 256;

/// The time under which an unbounded window keeps, merged into one, the events that it will always
/// hold.
const LONG_AGO: Micros = Micros::MIN + 1;

/// The events of one streaming feature. A `horizon` is the earliest time that it can be read at.
pub trait FeatureState: Send + Sync {
    /// Adds events. `keys_and_times` yields the key and the time of each.
    fn add(
        &mut self,
        events: &Events,
        keys_and_times: &mut dyn Iterator<Item = (&[u8], Micros)>,
        horizon: Micros,
    ) -> Result<()>;

    /// The value of each key at `now`.
    fn read(&self, keys: &[Vec<u8>], now: Micros) -> Result<ArrayRef>;

    /// Removes all events of a key.
    fn forget(&mut self, key: &[u8]);

    /// Frees, in one shard, what no window from `horizon` on needs.
    fn sweep(&mut self, shard: usize, horizon: Micros);
}

type Shard<S> = HashMap<Box<[u8]>, Tree<S>>;

/// The [`FeatureState`] of any [`Fold`].
pub struct KeyTrees<F: Fold> {
    fold: F,
    window: Window,
    shards: Vec<Shard<F::State>>,
}

impl<F: Fold> KeyTrees<F> {
    pub fn new(fold: F, window: Window) -> Self {
        let shards = std::iter::repeat_with(HashMap::default)
            .take(SHARDS)
            .collect();
        Self {
            fold,
            window,
            shards,
        }
    }
}

fn shard_of(key: &[u8]) -> usize {
    foldhash::quality::FixedState::with_seed(0).hash_one(key) as usize % SHARDS
}

impl<F: Fold> FeatureState for KeyTrees<F> {
    fn add(
        &mut self,
        events: &Events,
        keys_and_times: &mut dyn Iterator<Item = (&[u8], Micros)>,
        horizon: Micros,
    ) -> Result<()> {
        let earliest_end = self.window.frame(horizon).end;
        for ((key, time), state) in keys_and_times.zip(self.fold.lift(events)?) {
            let is_always_inside = self.window.duration.is_none() && time < earliest_end;
            let time = if is_always_inside { LONG_AGO } else { time };
            // `entry` would copy the key, so it is only for a new one.
            let trees = &mut self.shards[shard_of(key)];
            match trees.get_mut(key) {
                Some(tree) => tree.insert(time, state),
                None => trees.entry(key.into()).or_default().insert(time, state),
            }
        }
        Ok(())
    }

    fn read(&self, keys: &[Vec<u8>], now: Micros) -> Result<ArrayRef> {
        let frame = self.window.frame(now);
        let states = keys
            .iter()
            .map(|key| self.shards[shard_of(key)].get(key.as_slice())?.fold(frame));
        self.fold.finish(states.collect())
    }

    fn forget(&mut self, key: &[u8]) {
        self.shards[shard_of(key)].remove(key);
    }

    fn sweep(&mut self, shard: usize, horizon: Micros) {
        let frame = self.window.frame(horizon);
        self.shards[shard].retain(|_, tree| {
            if self.window.duration.is_some() {
                tree.drain_before(frame.start, &mut drop);
            } else {
                merge_before(tree, frame.end);
            }
            !tree.is_empty()
        });
    }
}

/// Merges the events before `time` into one.
fn merge_before<S: Summary>(tree: &mut Tree<S>, time: Micros) {
    let mut merged: Option<S> = None;
    tree.drain_before(time, &mut |state| match &mut merged {
        Some(merged) => merged.absorb(&state),
        None => merged = Some(state),
    });
    if let Some(merged) = merged {
        tree.insert(LONG_AGO, merged);
    }
}
