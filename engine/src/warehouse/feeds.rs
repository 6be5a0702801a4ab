//! The rows of a stream between their arrival and their commit.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::Weak;

use datafusion::arrow::array::RecordBatch;
use tarn_common::logging::OrLog;
use tarn_common::threads::locked;
use tarn_feature_sql::StreamingValues;

/// The feeds of the streams that this process runs, by the identity of their table.
#[derive(Default)]
pub struct Feeds(Mutex<HashMap<String, Weak<Feed>>>);

impl Feeds {
    pub fn find(&self, table: &str) -> Option<Arc<Feed>> {
        locked(&self.0).get(table)?.upgrade()
    }

    /// A feed that starts after `version` of the table.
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

const TAKE_ROWS: &str = "add the rows of a stream to streaming features";

type Counters = Vec<(String, i64)>;

pub struct Feed(Mutex<FeedState>);

#[derive(Default)]
struct FeedState {
    is_open: bool,
    /// The last version that has rows of the stream.
    version: u64,
    is_committing: bool,
    /// All rows after that version.
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    /// The counters that have changed since, as they are after the last of those rows.
    counters: BTreeMap<String, i64>,
    followers: Vec<Arc<StreamingValues>>,
}

impl Feed {
    pub fn is_open(&self) -> bool {
        locked(&self.0).is_open
    }

    /// Has `live`, which holds `version` of the table, take every later row. That can be done only
    /// if it has all that are committed and none that are waiting.
    pub fn attach(&self, live: &Arc<StreamingValues>, version: u64) -> bool {
        let mut state = locked(&self.0);
        let fits = state.is_open
            && (version == state.version || (version > state.version && !state.is_committing));
        if fits {
            // One that cannot take a row stops, and says so itself.
            state
                .waiting
                .iter()
                .try_for_each(|rows| live.take(rows))
                .or_log(TAKE_ROWS);
            state.followers.push(Arc::clone(live));
        }
        fits
    }

    pub fn detach(&self, live: &Arc<StreamingValues>) {
        locked(&self.0)
            .followers
            .retain(|own| !Arc::ptr_eq(own, live));
        live.invalidate();
    }

    pub fn push(&self, rows: RecordBatch, counters: impl IntoIterator<Item = (String, i64)>) {
        let mut state = locked(&self.0);
        if rows.num_rows() > 0 {
            // One that has stopped has logged why, and takes no more.
            for live in state.followers.iter().filter(|live| live.error().is_none()) {
                live.take(&rows).or_log(TAKE_ROWS);
            }
            state.waiting_bytes += rows.get_array_memory_size();
            state.waiting.push(rows);
        }
        state.counters.extend(counters);
    }

    pub fn waiting_bytes(&self) -> usize {
        locked(&self.0).waiting_bytes
    }

    /// What to commit, if anything. [`Self::committed`] must follow, or else [`Self::close`].
    pub fn begin_commit(&self) -> Option<(Vec<RecordBatch>, Counters)> {
        let mut state = locked(&self.0);
        state.is_committing = !state.counters.is_empty();
        state.is_committing.then(|| {
            (
                state.waiting.clone(),
                std::mem::take(&mut state.counters).into_iter().collect(),
            )
        })
    }

    pub fn committed(&self, batches: usize, version: u64) {
        let mut state = locked(&self.0);
        let bytes: usize = state
            .waiting
            .drain(..batches)
            .map(|rows| rows.get_array_memory_size())
            .sum();
        (state.waiting_bytes, state.version, state.is_committing) =
            (state.waiting_bytes - bytes, version, false);
    }

    /// Rows that were not committed are read from Kafka again, so followers start afresh.
    pub fn close(&self) {
        let mut state = locked(&self.0);
        state.is_open = false;
        state.followers.clear();
    }
}
