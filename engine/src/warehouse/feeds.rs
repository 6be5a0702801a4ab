//! Buffers the rows of a stream between their arrival and their commit, and passes them to
//! streaming features as they arrive.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};

use datafusion::arrow::array::RecordBatch;
use tarn_common::logging::OrLog;
use tarn_common::threads::locked;
use tarn_feature_sql::StreamingValues;

/// The feeds of the streams that this process runs, by the identity of their table.
#[derive(Default)]
pub struct Feeds(Mutex<HashMap<String, Weak<Feed>>>);

impl Feeds {
    /// The feed of `table`, if this process runs its stream.
    pub fn find(&self, table: &str) -> Option<Arc<Feed>> {
        locked(&self.0).get(table)?.upgrade()
    }

    /// Registers a new feed for the rows that come after `version` of the table.
    pub fn open(&self, table: String, version: u64) -> Arc<Feed> {
        let feed = Arc::new(Feed(Mutex::new(FeedState {
            version,
            is_open: true,
            ..FeedState::default()
        })));
        locked(&self.0).insert(table, Arc::downgrade(&feed));
        feed
    }
}

/// What the log says could not be done when a follower refuses rows.
const TAKE_ROWS: &str = "add the rows of a stream to streaming features";

/// Named numbers that are committed with the rows: partitions' positions and counts of messages.
type Counters = Vec<(String, i64)>;

/// The uncommitted rows of one stream, and the streaming features that follow it.
pub struct Feed(Mutex<FeedState>);

#[derive(Default)]
struct FeedState {
    is_open: bool,
    /// The last version that has rows of the stream.
    version: u64,
    /// Set between [`Feed::begin_commit`] and [`Feed::committed`].
    is_committing: bool,
    /// All rows after that version.
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    /// The counters that have changed since the last commit began, with their values after the last
    /// waiting row.
    counters: BTreeMap<String, i64>,
    followers: Vec<Arc<StreamingValues>>,
}

impl Feed {
    pub fn is_open(&self) -> bool {
        locked(&self.0).is_open
    }

    /// Subscribes `values`, which hold `version` of the table, to every later row, and returns
    /// whether that was possible. They must have all of the committed rows and none of the waiting
    /// ones.
    pub fn attach(&self, values: &Arc<StreamingValues>, version: u64) -> bool {
        let mut state = locked(&self.0);

        // During a commit, a later version may already have some of the waiting rows.
        let can_attach = state.is_open
            && (version == state.version || (version > state.version && !state.is_committing));
        if can_attach {
            // A follower that cannot take a row stops, and keeps the error for its readers.
            state
                .waiting
                .iter()
                .try_for_each(|rows| values.take(rows))
                .or_log(TAKE_ROWS);
            state.followers.push(Arc::clone(values));
        }
        can_attach
    }

    /// Unsubscribes `values`. They may hold uncommitted rows, so they have to reload from the
    /// table.
    pub fn detach(&self, values: &Arc<StreamingValues>) {
        locked(&self.0)
            .followers
            .retain(|follower| !Arc::ptr_eq(follower, values));
        values.invalidate();
    }

    /// Passes new rows to the followers, and buffers the rows and the counters for the next commit.
    pub fn push(&self, rows: RecordBatch, counters: impl IntoIterator<Item = (String, i64)>) {
        let mut state = locked(&self.0);
        if rows.num_rows() > 0 {
            // A follower that has stopped has logged why, and takes no more rows.
            for values in state
                .followers
                .iter()
                .filter(|values| values.error().is_none())
            {
                values.take(&rows).or_log(TAKE_ROWS);
            }
            state.waiting_bytes += rows.get_array_memory_size();
            state.waiting.push(rows);
        }
        state.counters.extend(counters);
    }

    pub fn waiting_bytes(&self) -> usize {
        locked(&self.0).waiting_bytes
    }

    /// Returns the rows and counters to commit, if there are any. The caller must then call
    /// [`Self::committed`] or [`Self::close`].
    pub fn begin_commit(&self) -> Option<(Vec<RecordBatch>, Counters)> {
        let mut state = locked(&self.0);
        state.is_committing = !state.counters.is_empty();
        if !state.is_committing {
            return None;
        }
        let rows = state.waiting.clone();
        let counters = std::mem::take(&mut state.counters).into_iter().collect();
        Some((rows, counters))
    }

    /// Records that the first `batches` of the waiting batches were committed as `version`.
    pub fn committed(&self, batches: usize, version: u64) {
        let mut state = locked(&self.0);
        let bytes: usize = state
            .waiting
            .drain(..batches)
            .map(|rows| rows.get_array_memory_size())
            .sum();
        state.waiting_bytes -= bytes;
        state.version = version;
        state.is_committing = false;
    }

    /// Ends the feed. Rows that were not committed will be read from Kafka again, so the followers
    /// have to reload from the table.
    pub fn close(&self) {
        let mut state = locked(&self.0);
        state.is_open = false;
        state.followers.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_attaches_only_if_it_has_the_committed_rows_and_no_others() {
        let feed = Feeds::default().open("t".into(), 5);
        let values: Arc<StreamingValues> = Arc::default();
        assert!(!feed.attach(&values, 4));
        assert!(feed.attach(&values, 5));
        assert!(feed.attach(&values, 6));

        // Version 6 may be the very commit that is under way.
        locked(&feed.0).counters.insert("messages".into(), 1);
        assert!(feed.begin_commit().is_some());
        assert!(feed.attach(&values, 5));
        assert!(!feed.attach(&values, 6));

        feed.committed(0, 6);
        assert!(!feed.attach(&values, 5));
        assert!(feed.attach(&values, 6));

        feed.close();
        assert!(!feed.attach(&values, 6));
    }
}
