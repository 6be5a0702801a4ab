//! The job that runs a stream. It takes the stream's lease, starts a reader at the offsets that the
//! table has committed, and commits the rows that the reader produces.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use tarn_catalog::Object;
use tarn_common::logging::{OrLog, loggable, remove_file_or_log};
use tarn_common::threads::{locked, on_thread};
use tarn_common::{Error, ErrorKind, Result};
use tarn_tables::Delta;
use tarn_tables::delta::{append_counted, tidy, vacuum};
use tracing::Instrument;

use super::decode::Decoder;
use super::kafka::{ReaderState, TopicReader};
use super::layout::{LOST, MESSAGES, REJECTS};
use super::position::PartitionPosition;
use super::status::StreamStatus;
use super::survey::{self, Extent};
use crate::execution::StopSignal;
use crate::warehouse::{
    Connection, Context, Feed, Storage, StreamDefinition, TableDefinition, Warehouse, definition,
    full_name,
};

/// How often the job checks on its reader, and on whether it should stop.
const TICK: Duration = Duration::from_millis(50);
/// Rows are committed this long after the last commit, or once they take [`COMMIT_BYTES`].
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const COMMIT_BYTES: usize = 32 << 20;
const VACUUM_INTERVAL: Duration = Duration::from_secs(600);

/// Runs the stream `object` whenever no other process does, until it is stopped or dropped.
pub async fn run_stream(warehouse: Arc<Warehouse>, object: Object, stop: StopSignal) {
    let name = full_name(&object);
    let ended = run(warehouse, object, stop)
        .instrument(tracing::info_span!("stream", %name))
        .await;
    ended.or_log(format_args!("start the stream {name}"));
}

/// Waits for the lease, and then makes one attempt after another.
async fn run(warehouse: Arc<Warehouse>, object: Object, mut stop: StopSignal) -> Result<()> {
    let TableDefinition {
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

    // Wait until no other process holds the lease. After an error, wait longer than for a lease
    // that is only taken.
    let _lease = loop {
        let lease = warehouse
            .try_lease(&stream.uid)
            .or_log("take the lease of the stream");
        let wait = if lease.is_some() {
            4 * TICK
        } else {
            2 * COMMIT_INTERVAL
        };
        match lease.flatten() {
            Some(lease) => break lease,
            None if stop.sleep_unless_stopped(wait).await && !context.is_gone(&object) => {}
            None => return Ok(()),
        }
    };

    tracing::info!("stream started");
    let status_file = StatusFile(warehouse.lock_file(&stream.uid, "json"));
    let mut job = StreamJob {
        context,
        object,
        stream,
        stop,
        status_file,
        failure: None,
        upkeep: None,
    };
    while !job.context.is_gone(&job.object) {
        // Every attempt starts from what is committed, so no failure loses or repeats a message.
        let ended = AssertUnwindSafe(job.attempt()).catch_unwind().await;
        let failure = ended
            .unwrap_or_else(|_| Err(Error::new("internal error: a panic")))
            .err();

        // A failure that lasts is logged once.
        if let Some(error) = failure
            .as_ref()
            .filter(|error| job.failure != Some(error.to_string()))
        {
            tracing::warn!(
                kind = ?error.kind(),
                error = loggable(error),
                "stream failed, and will try again"
            );
        }
        job.failure = failure.map(|error| error.to_string());
        if job.failure.is_some() {
            job.status_file.write(&StreamStatus {
                lag: None,
                error: job.failure.clone(),
            });
        }

        let pause = if job.failure.is_some() {
            2 * COMMIT_INTERVAL
        } else {
            4 * TICK
        };
        if !job.stop.sleep_unless_stopped(pause).await {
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

/// The state of a stream's job that lasts from one attempt to the next.
struct StreamJob {
    context: Context,
    object: Object,
    stream: StreamDefinition,
    stop: StopSignal,
    status_file: StatusFile,
    /// The error that ended the last attempt. The status shows it until a message has been
    /// committed, or none is left to read.
    failure: Option<String>,
    /// The latest background task that merges and vacuums the table's files.
    upkeep: Option<SpawnedTask<()>>,
}

/// The file that tells other processes how the stream is doing. The stream runs without it too.
struct StatusFile(PathBuf);

impl StatusFile {
    /// Replaces the file by a rename, so that no reader sees half of it.
    fn write(&self, status: &StreamStatus) {
        let staged = self.0.with_extension("new");
        let written = std::fs::write(&staged, serde_json::to_vec(status).unwrap_or_default());
        written
            .and_then(|()| std::fs::rename(staged, &self.0))
            .or_log("write the status of the stream");
    }
}

impl Drop for StatusFile {
    fn drop(&mut self) {
        remove_file_or_log(&self.0);
    }
}

/// Closes a feed however its attempt ends, which ends the reader.
struct FeedGuard(Arc<Feed>);

impl Drop for FeedGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl StreamJob {
    /// Reads the topic from the committed offsets, and commits its rows. Returns `Ok` when the
    /// stream is stopped or dropped, or when its positions must be checked against the topic again.
    async fn attempt(&mut self) -> Result<()> {
        // Load the committed counters. A table that has none has never been written to.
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

        // Start the reader's thread and the survey's. The reader has no partitions until a survey
        // reports them.
        let FeedGuard(feed) = &FeedGuard(
            self.context
                .warehouse()
                .feeds
                .open(table.id(), table.version()),
        );
        let shared = Arc::new(Mutex::new(ReaderState::default()));
        let decoder = Decoder::new(table.schema()?);
        let reader = TopicReader {
            stream: self.stream.clone(),
            decoder,
            feed: Arc::clone(feed),
            shared: Arc::clone(&shared),
            counts,
        };
        let mut reading = Box::pin(on_thread(|| reader.run()));
        let mut surveys = survey::start(&self.stream)?;

        let mut started_partitions = Vec::new();
        let mut last_commit = Instant::now();
        let mut last_vacuum = Instant::now();
        let mut was_in_trouble = false;
        loop {
            // The attempt ends, after one last commit, if the job is stopped or the reader returns.
            let mut keep_running = self.stop.sleep_unless_stopped(TICK).await
                && (&mut reading).now_or_never().transpose()?.is_none();
            if surveys.has_changed().unwrap_or(false) {
                let survey = surveys.borrow_and_update().clone();

                // Hand each new partition to the reader. At the first start, wait for a survey of
                // all partitions, since one that is left out would later count as new.
                for (&partition, &extent) in survey
                    .extents
                    .iter()
                    .filter(|_| !first_start || survey.trouble.is_none())
                    .collect::<Vec<_>>()
                {
                    if !started_partitions.contains(&partition) {
                        let (position, lost) =
                            PartitionPosition::stored(&table, partition, extent, first_start)
                                .await?;
                        locked(&shared).starts.push((partition, position, lost));
                        started_partitions.push(partition);
                    }
                }
                first_start &= started_partitions.is_empty();

                // End the attempt if the topic was deleted while it was being read.
                keep_running &= !survey.is_absent || started_partitions.is_empty();

                // Work out the lag, which is unknown unless every partition's is known. A stream
                // that has caught up is over its earlier errors.
                let mut shared = locked(&shared);
                let partition_lag = |(partition, (_, end)): (&i32, &Extent)| {
                    Some((end - shared.reached.get(partition)?).max(0))
                };
                let lag = survey
                    .extents
                    .iter()
                    .map(partition_lag)
                    .sum::<Option<i64>>()
                    .filter(|_| survey.trouble.is_none());
                if lag == Some(0) && feed.waiting_bytes() == 0 {
                    shared.trouble = None;
                    self.failure = None;
                }

                // Publish the status. The client reconnects by itself, so trouble with a broker
                // does not end the attempt, and is logged only when it starts or ends.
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
                self.status_file.write(&StreamStatus {
                    lag,
                    error: trouble.or(self.failure.clone()),
                });
            }

            // Commit the waiting rows together with the offsets that follow them.
            if !keep_running
                || last_commit.elapsed() >= COMMIT_INTERVAL
                || feed.waiting_bytes() >= COMMIT_BYTES
            {
                if self.context.is_gone(&self.object) {
                    return Ok(());
                }
                if let Some((rows, counters)) = feed.begin_commit() {
                    last_commit = Instant::now();
                    let version =
                        append_counted(&table, &self.context.defaults, &rows, &counters).await?;
                    feed.committed(rows.len(), version);
                    self.failure.take_if(|_| !rows.is_empty());
                    table = table.advanced(Some(version)).await?;
                    self.start_upkeep(&table, &mut last_vacuum);
                }
            }
            if !keep_running {
                return Ok(());
            }
        }
    }

    /// Starts merging small files in the background, and vacuuming if that is due, unless the last
    /// such task is still running. What fails is tried again by a later task.
    fn start_upkeep(&mut self, table: &Delta, last_vacuum: &mut Instant) {
        if self
            .upkeep
            .as_mut()
            .is_none_or(|task| task.now_or_never().is_some())
        {
            let table = table.clone();
            let state = Arc::clone(&self.context.defaults);
            let is_vacuum_due = last_vacuum.elapsed() > VACUUM_INTERVAL;
            if is_vacuum_due {
                *last_vacuum = Instant::now();
            }
            let upkeep = async move {
                tidy(&table, &state)
                    .await
                    .or_log("merge the small files of the stream");
                if is_vacuum_due {
                    vacuum(&table, None, None, false)
                        .await
                        .or_log("vacuum the table of the stream");
                }
            };
            self.upkeep = Some(SpawnedTask::spawn(upkeep.in_current_span()));
        }
    }
}
