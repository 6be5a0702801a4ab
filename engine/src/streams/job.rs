//! A stream's job: take its lease, start its reader where its table ends, and commit what that
//! reads.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use tarn_catalog::Object;
use tarn_common::logging::{OrLog, loggable, remove_file_or_log};
use tarn_common::threads::{locked, on_thread};
use tarn_common::{Error, ErrorKind, Result};
use tarn_tables::Delta;
use tracing::Instrument;

use super::decode::Decoder;
use super::kafka::{ReaderState, TopicReader};
use super::layout::{LOST, MESSAGES, REJECTS};
use super::position::PartitionPosition;
use super::status::Note;
use super::survey::{self, Extent};
use crate::execution::Stop;
use crate::warehouse::{
    Connection, Context, Feed, Storage, Stream, Table, Warehouse, definition, full_name,
};

const TICK: Duration = Duration::from_millis(50);
/// Rows are committed this long after the last commit, or once they take this much memory.
const INTERVAL: Duration = Duration::from_secs(1);
const COMMIT_BYTES: usize = 32 << 20;
const VACUUM_INTERVAL: Duration = Duration::from_secs(600);

/// Runs the stream `object` whenever no other process does, until it is stopped or dropped.
pub async fn run_stream(warehouse: Arc<Warehouse>, object: Object, stop: Stop) {
    let name = full_name(&object);
    let ended = run(warehouse, object, stop)
        .instrument(tracing::info_span!("stream", %name))
        .await;
    ended.or_log(format_args!("start the stream {name}"));
}

async fn run(warehouse: Arc<Warehouse>, object: Object, mut stop: Stop) -> Result<()> {
    let Table {
        storage: Storage::Stream(stream),
        ..
    } = definition(&object)?
    else {
        return Err(Error::of_kind(
            ErrorKind::Storage,
            "its definition is not that of a stream",
        ));
    };
    let context = Context::new(Connection::open(&warehouse, tarn_catalog::ADMIN)?);

    // Wait until no other process runs it.
    let _lease = loop {
        let lease = warehouse
            .try_lease(&stream.uid)
            .or_log("take the lease of the stream");
        let wait = if lease.is_some() {
            4 * TICK
        } else {
            2 * INTERVAL
        };
        match lease.flatten() {
            Some(lease) => break lease,
            None if stop.allows_after(wait).await && !context.is_gone(&object) => {}
            None => return Ok(()),
        }
    };

    tracing::info!("stream started");
    let notes = Notes(warehouse.lock_file(&stream.uid, "json"));
    let mut job = Job {
        context,
        object,
        stream,
        stop,
        notes,
        failure: None,
        upkeep: None,
    };
    while !job.context.is_gone(&job.object) {
        // Every attempt starts from what is committed, so no failure loses or repeats a message.
        let ended = std::panic::AssertUnwindSafe(job.attempt())
            .catch_unwind()
            .await;
        let failure = ended
            .unwrap_or_else(|_| Err(Error::new("internal error: a panic")))
            .err();
        // A failure that lasts is logged once.
        if let Some(error) = failure
            .as_ref()
            .filter(|error| job.failure != Some(error.to_string()))
        {
            tracing::warn!(kind = ?error.kind(), error = loggable(error), "stream failed, and will try again");
        }
        job.failure = failure.map(|error| error.to_string());
        if job.failure.is_some() {
            job.notes.write(&Note {
                lag: None,
                error: job.failure.clone(),
            });
        }
        if !job
            .stop
            .allows_after(if job.failure.is_some() {
                2 * INTERVAL
            } else {
                4 * TICK
            })
            .await
        {
            tracing::info!("stream stopped");
            return Ok(());
        }
    }

    // A write that raced with the drop may have brought the folder back.
    tracing::info!("stream ended, since it was dropped");
    futures::future::join_all(job.upkeep.take()).await;
    warehouse
        .table_folder(&job.stream.folder)
        .remove_folder()
        .await
        .or_log("delete the table of a dropped stream");
    Ok(())
}

struct Job {
    context: Context,
    object: Object,
    stream: Stream,
    stop: Stop,
    notes: Notes,
    /// What ended the last attempt. It is told until a message has been committed, or none is left.
    failure: Option<String>,
    upkeep: Option<SpawnedTask<()>>,
}

/// The file that tells other processes how the stream is doing. The stream runs without it too.
struct Notes(std::path::PathBuf);

impl Notes {
    fn write(&self, note: &Note) {
        let staged = self.0.with_extension("new");
        let written = std::fs::write(&staged, serde_json::to_vec(note).unwrap_or_default());
        written
            .and_then(|()| std::fs::rename(staged, &self.0))
            .or_log("write the status of the stream");
    }
}

impl Drop for Notes {
    fn drop(&mut self) {
        remove_file_or_log(&self.0);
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
        let mut table = Delta::open(
            &self.context.warehouse().table_folder(&self.stream.folder),
            None,
        )
        .await?;
        let mut first_start = table.counter(MESSAGES).await?.is_none();
        let counts = futures::future::try_join_all(
            [MESSAGES, REJECTS, LOST].map(|name| table.counter(name)),
        )
        .await?;
        let counts = [0, 1, 2].map(|index| counts[index].unwrap_or(0));
        let Open(feed) = &Open(
            self.context
                .warehouse()
                .feeds
                .open(table.id(), table.version()),
        );
        let (shared, decoder) = (
            Arc::new(Mutex::new(ReaderState::default())),
            Decoder::new(table.schema()?),
        );
        let reader = TopicReader {
            stream: self.stream.clone(),
            decoder,
            feed: Arc::clone(feed),
            shared: Arc::clone(&shared),
            counts,
        };
        let (mut reading, mut surveys) = (
            Box::pin(on_thread(|| reader.run())),
            survey::start(&self.stream)?,
        );
        let (mut started, mut committed, mut vacuumed) =
            (Vec::new(), Instant::now(), Instant::now());
        let mut was_in_trouble = false;
        loop {
            let mut goes_on = self.stop.allows_after(TICK).await
                && (&mut reading).now_or_never().transpose()?.is_none();
            if surveys.has_changed().unwrap_or(false) {
                let survey = surveys.borrow_and_update().clone();
                // At the first start, a partition that is left out would later count as new.
                for (&partition, &extent) in survey
                    .extents
                    .iter()
                    .filter(|_| !first_start || survey.trouble.is_none())
                    .collect::<Vec<_>>()
                {
                    if !started.contains(&partition) {
                        let (position, lost) =
                            PartitionPosition::stored(&table, partition, extent, first_start)
                                .await?;
                        locked(&shared).starts.push((partition, position, lost));
                        started.push(partition);
                    }
                }
                first_start &= started.is_empty();
                goes_on &= !survey.is_absent || started.is_empty();

                let mut shared = locked(&shared);
                let behind = |(partition, (_, end)): (&i32, &Extent)| {
                    Some((end - shared.reached.get(partition)?).max(0))
                };
                let lag = survey
                    .extents
                    .iter()
                    .map(behind)
                    .sum::<Option<i64>>()
                    .filter(|_| survey.trouble.is_none());
                if lag == Some(0) && feed.waiting_bytes() == 0 {
                    (shared.trouble, self.failure) = (None, None);
                }
                // The client reconnects by itself, so trouble with a broker ends no attempt.
                let trouble = survey.trouble.or(shared.trouble.clone());
                if trouble.is_some() != was_in_trouble {
                    was_in_trouble = trouble.is_some();
                    match &trouble {
                        Some(trouble) => {
                            tracing::warn!(error = trouble, "stream cannot read its topic")
                        }
                        None => tracing::info!("stream reads its topic again"),
                    }
                }
                self.notes.write(&Note {
                    lag,
                    error: trouble.or(self.failure.clone()),
                });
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

    /// Starts merging and deleting files, unless that is still going on. What fails is tried again
    /// later.
    fn keep_up(&mut self, table: &Delta, vacuumed: &mut Instant) {
        if self
            .upkeep
            .as_mut()
            .is_none_or(|task| task.now_or_never().is_some())
        {
            let (table, state) = (table.clone(), Arc::clone(&self.context.defaults));
            let vacuums = (vacuumed.elapsed() > VACUUM_INTERVAL)
                .then(|| *vacuumed = Instant::now())
                .is_some();
            let upkeep = async move {
                table
                    .tidy(&state)
                    .await
                    .or_log("merge the small files of the stream");
                if vacuums {
                    table
                        .vacuum(None, None, false)
                        .await
                        .or_log("vacuum the table of the stream");
                }
            };
            self.upkeep = Some(SpawnedTask::spawn(upkeep.in_current_span()));
        }
    }
}
