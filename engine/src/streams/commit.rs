//! A stream's job: take its turn, start its reader where its table ends, and commit what that reads.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use tarn_catalog::Object;
use tarn_tables::Delta;
use tarn_udtf::compute::on_thread;
use tarn_udtf::{Error, Result};
use tokio::sync::watch;

use super::decode::Decoder;
use super::kafka::{Extent, Reader, Shared, Surveyor, offset_counter};
use super::status::Note;
use super::{Feed, LOST, MESSAGES, REJECTS, Stream};
use crate::Engine;
use crate::context::Context;
use crate::jobs::Stop;
use crate::session::locked;
use crate::stored::{Storage, Table, definition};

const TICK: Duration = Duration::from_millis(50);
/// Rows are committed this long after the last commit, or once they take this much memory.
const INTERVAL: Duration = Duration::from_secs(1);
const COMMIT_BYTES: usize = 32 << 20;
const VACUUM_INTERVAL: Duration = Duration::from_secs(600);

type Survey = Option<Result<std::collections::BTreeMap<i32, Extent>>>;

/// Runs the stream `object` whenever no other process does, until it is stopped.
pub async fn run(engine: Engine, object: Object, mut stop: Stop) {
    let Ok(Table { storage: Storage::Stream(stream), .. }) = definition(&object) else { return };
    let _lease = loop {
        match engine.0.try_lease(&stream.uid) {
            Ok(Some(lease)) => break lease,
            _ if stop.allows_after(4 * TICK).await => {}
            _ => return,
        }
    };
    let notes = Notes(engine.0.lock_file(&stream.uid, "json"));
    loop {
        // Every attempt starts from what is committed, so no failure loses or repeats a message.
        let failure =
            std::panic::AssertUnwindSafe(attempt(&engine, &object, &stream, &notes, &mut stop)).catch_unwind().await;
        let failure = failure.unwrap_or_else(|_| Err(Error::new("internal error: a panic"))).err();
        failure.iter().for_each(|error| notes.write(&Note { lag: None, error: Some(error.to_string()) }));
        if !stop.allows_after(if failure.is_some() { 2 * INTERVAL } else { Duration::ZERO }).await {
            return;
        }
    }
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

/// Ends without an error when it is stopped, or has to start its partitions afresh.
async fn attempt(engine: &Engine, object: &Object, stream: &Stream, notes: &Notes, stop: &mut Stop) -> Result<()> {
    let context = Context::new(engine.session(tarn_catalog::ADMIN)?);
    let mut table = Delta::open(&context.table_folder(&stream.folder), None).await?;
    let mut counts = [0; 3];
    for (count, name) in counts.iter_mut().zip([MESSAGES, REJECTS, LOST]) {
        *count = table.counter(name).await?.unwrap_or(0);
    }
    let (Open(feed), shared) =
        (&Open(engine.0.feeds.open(table.id(), table.version())), Arc::new(Mutex::new(Shared::default())));
    let reader = Reader {
        stream: stream.clone(),
        decoder: Decoder::new(table.schema()?),
        feed: Arc::clone(feed),
        shared: Arc::clone(&shared),
        counts,
    };
    let (mut reading, mut surveys) = (Box::pin(on_thread(|| reader.run())), survey(stream)?);
    let (mut started, mut committed, mut vacuumed) = (Vec::new(), Instant::now(), Instant::now());
    let mut upkeep: Option<SpawnedTask<Result<()>>> = None;
    loop {
        let goes_on = stop.allows_after(TICK).await && !locked(&shared).is_out_of_range;
        if let Some(ended) = (&mut reading).now_or_never() {
            return ended;
        }
        if surveys.has_changed().unwrap_or(false) {
            let survey = surveys.borrow_and_update().clone().unwrap_or(Ok(Default::default()));
            for (&partition, &extent) in survey.iter().flatten() {
                if !started.contains(&partition) {
                    let start = starting_point(partition, table.counter(&offset_counter(partition)).await?, extent)?;
                    locked(&shared).moves.push(start);
                    started.push(partition);
                }
            }
            let shared = locked(&shared);
            let behind = |(partition, (_, end)): (&i32, &Extent)| Some((end - shared.positions.get(partition)?).max(0));
            let lag = survey.as_ref().ok().and_then(|survey| survey.iter().map(behind).sum());
            notes.write(&Note {
                lag,
                error: survey.err().map(|error| error.message().into()).or(shared.trouble.clone()),
            });
        }
        let is_due = !goes_on || committed.elapsed() >= INTERVAL || feed.waiting_bytes() >= COMMIT_BYTES;
        if let Some((rows, counters)) = is_due.then(|| feed.begin_commit()).flatten() {
            // A commit would bring back the folder of a stream that was dropped.
            if context.is_outdated(object) {
                return Err(crate::objects::conflict());
            }
            committed = Instant::now();
            let version = table.append_counted(&rows, &counters).await?;
            feed.committed(rows.len(), version);
            table = table.advanced(Some(version)).await?;
            // Upkeep that fails is tried again after the next commit.
            if upkeep.as_mut().is_none_or(|task| task.now_or_never().is_some()) {
                let (table, state) = (table.clone(), Arc::clone(&context.defaults));
                let vacuums = (vacuumed.elapsed() > VACUUM_INTERVAL).then(|| vacuumed = Instant::now()).is_some();
                upkeep = Some(SpawnedTask::spawn(async move {
                    table.tidy(&state).await?;
                    if vacuums { table.vacuum(None, None, false).await.map(drop) } else { Ok(()) }
                }));
            }
        }
        if !goes_on {
            return Ok(());
        }
    }
}

/// Surveys the topic each second, on a thread that ends when nobody listens.
fn survey(stream: &Stream) -> Result<watch::Receiver<Survey>> {
    let (surveyor, (sender, receiver)) = (Surveyor::new(stream)?, watch::channel(None));
    std::thread::Builder::new().name("tarn-kafka".into()).spawn(move || {
        while sender.send(Some(surveyor.survey())).is_ok() {
            std::thread::sleep(INTERVAL);
        }
    })?;
    Ok(receiver)
}

/// Where to read a partition from, and how many offsets before that were deleted unread.
fn starting_point(partition: i32, next: Option<i64>, (first, end): Extent) -> Result<(i32, i64, i64)> {
    match next {
        Some(next) if next > end => Err(Error::new(format!(
            "partition {partition} ends at offset {end}, but the stream has read up to {next}: the topic was made anew or cut short"
        ))
        .with_help(["create another stream for the new messages"])),
        Some(next) => Ok((partition, next.max(first), (first - next).max(0))),
        None => Ok((partition, first, 0)),
    }
}
