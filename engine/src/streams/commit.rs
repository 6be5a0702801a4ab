//! A stream's job: take its turn, start its reader where its table ends, and commit what that reads.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use tarn_catalog::Object;
use tarn_common::threads::{locked, on_thread};
use tarn_common::{Error, Result};
use tarn_tables::Delta;

use super::decode::Decoder;
use super::kafka::{Reader, Shared};
use super::position::Position;
use super::status::Note;
use super::survey::{self, Extent};
use super::{Feed, LOST, MESSAGES, REJECTS, Stream};
use crate::Engine;
use crate::context::Context;
use crate::jobs::Stop;
use crate::stored::{Storage, Table, definition};

const TICK: Duration = Duration::from_millis(50);
/// Rows are committed this long after the last commit, or once they take this much memory.
const INTERVAL: Duration = Duration::from_secs(1);
const COMMIT_BYTES: usize = 32 << 20;
const VACUUM_INTERVAL: Duration = Duration::from_secs(600);

/// Runs the stream `object` whenever no other process does, until it is stopped or dropped.
pub async fn run(engine: Engine, object: Object, mut stop: Stop) {
    let (Ok(Table { storage: Storage::Stream(stream), .. }), Ok(session)) =
        (definition(&object), engine.session(tarn_catalog::ADMIN))
    else {
        return;
    };
    let (context, path) = (Context::new(session), engine.0.lock_file(&stream.uid, "json"));
    let _lease = loop {
        match engine.0.try_lease(&stream.uid) {
            Ok(Some(lease)) => break lease,
            _ if stop.allows_after(4 * TICK).await && !context.is_gone(&object) => {}
            _ => return,
        }
    };
    let mut job = Job { context, object, stream, stop, notes: Notes(path), failure: None, upkeep: None };
    while !job.context.is_gone(&job.object) {
        // Every attempt starts from what is committed, so no failure loses or repeats a message.
        let ended = std::panic::AssertUnwindSafe(job.attempt()).catch_unwind().await;
        job.failure =
            ended.unwrap_or_else(|_| Err(Error::new("internal error: a panic"))).err().map(|error| error.to_string());
        job.failure.iter().for_each(|error| job.notes.write(&Note { lag: None, error: Some(error.clone()) }));
        if !job.stop.allows_after(if job.failure.is_some() { 2 * INTERVAL } else { 4 * TICK }).await {
            return;
        }
    }
    // A write that raced with the drop may have brought the folder back.
    futures::future::join_all(job.upkeep.take()).await;
    let _ = job.context.warehouse().table_folder(&job.stream.folder).remove_folder().await;
}

struct Job {
    context: Context,
    object: Object,
    stream: Stream,
    stop: Stop,
    notes: Notes,
    /// What ended the last attempt. It is told until a message has been committed, or none is left.
    failure: Option<String>,
    upkeep: Option<SpawnedTask<Result<()>>>,
}

/// The file that tells other processes how the stream is doing. The stream runs without it too.
struct Notes(std::path::PathBuf);

impl Notes {
    fn write(&self, note: &Note) {
        let staged = self.0.with_extension("new");
        let _ = std::fs::write(&staged, serde_json::to_vec(note).unwrap_or_default())
            .and_then(|()| std::fs::rename(staged, &self.0));
    }
}

impl Drop for Notes {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

/// Closes a feed however its attempt ends, which ends the reader.
struct Open(Arc<Feed>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Job {
    /// Ends without an error when it is stopped, or has to look at its positions afresh.
    async fn attempt(&mut self) -> Result<()> {
        let mut table = Delta::open(&self.context.warehouse().table_folder(&self.stream.folder), None).await?;
        let mut first_start = table.counter(MESSAGES).await?.is_none();
        let counts = futures::future::try_join_all([MESSAGES, REJECTS, LOST].map(|name| table.counter(name))).await?;
        let counts = [0, 1, 2].map(|index| counts[index].unwrap_or(0));
        let Open(feed) = &Open(self.context.warehouse().feeds.open(table.id(), table.version()));
        let (shared, decoder) = (Arc::new(Mutex::new(Shared::default())), Decoder::new(table.schema()?));
        let reader = Reader {
            stream: self.stream.clone(),
            decoder,
            feed: Arc::clone(feed),
            shared: Arc::clone(&shared),
            counts,
        };
        let (mut reading, mut surveys) = (Box::pin(on_thread(|| reader.run())), survey::start(&self.stream)?);
        let (mut started, mut committed, mut vacuumed) = (Vec::new(), Instant::now(), Instant::now());
        loop {
            let mut goes_on =
                self.stop.allows_after(TICK).await && (&mut reading).now_or_never().transpose()?.is_none();
            if surveys.has_changed().unwrap_or(false) {
                let survey = surveys.borrow_and_update().clone();
                // At the first start, a partition that is left out would later count as new.
                for (&partition, &extent) in
                    survey.extents.iter().filter(|_| !first_start || survey.trouble.is_none()).collect::<Vec<_>>()
                {
                    if !started.contains(&partition) {
                        let (position, lost) = Position::stored(&table, partition, extent, first_start).await?;
                        locked(&shared).starts.push((partition, position, lost));
                        started.push(partition);
                    }
                }
                first_start &= started.is_empty();
                goes_on &= !survey.is_absent || started.is_empty();

                let mut shared = locked(&shared);
                let behind =
                    |(partition, (_, end)): (&i32, &Extent)| Some((end - shared.reached.get(partition)?).max(0));
                let lag = survey.extents.iter().map(behind).sum::<Option<i64>>().filter(|_| survey.trouble.is_none());
                if lag == Some(0) && feed.waiting_bytes() == 0 {
                    (shared.trouble, self.failure) = (None, None);
                }
                self.notes
                    .write(&Note { lag, error: survey.trouble.or(shared.trouble.clone()).or(self.failure.clone()) });
            }
            if !goes_on || committed.elapsed() >= INTERVAL || feed.waiting_bytes() >= COMMIT_BYTES {
                if self.context.is_gone(&self.object) {
                    return Ok(());
                }
                if let Some((rows, counters)) = feed.begin_commit() {
                    committed = Instant::now();
                    let version = table.append_counted(&rows, &counters).await?;
                    feed.committed(rows.len(), version);
                    self.failure.take_if(|_| !rows.is_empty());
                    table = table.advanced(Some(version)).await?;
                    self.keep_up(&table, &mut vacuumed);
                }
            }
            if !goes_on {
                return Ok(());
            }
        }
    }

    /// Starts merging and deleting files, unless that is still going on. What fails is tried again later.
    fn keep_up(&mut self, table: &Delta, vacuumed: &mut Instant) {
        if self.upkeep.as_mut().is_none_or(|task| task.now_or_never().is_some()) {
            let (table, state) = (table.clone(), Arc::clone(&self.context.defaults));
            let vacuums = (vacuumed.elapsed() > VACUUM_INTERVAL).then(|| *vacuumed = Instant::now()).is_some();
            self.upkeep = Some(SpawnedTask::spawn(async move {
                table.tidy(&state).await?;
                if vacuums { table.vacuum(None, None, false).await.map(drop) } else { Ok(()) }
            }));
        }
    }
}
