//! Rows spread by a hash of their key, in memory or on disk.

use std::fs::File;
use std::hint::select_unpredictable;
use std::io::{BufReader, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_plan::metrics::SpillMetrics;
use tarn_common::batch::{batch_bytes, compacted};
use tarn_common::limits::memory_limit;
use tarn_common::{Error, ErrorKind, Result};
use tarn_windows::Micros;

use super::scatter::RowTargets;

/// Rows that are made a batch at a time.
pub type Slices = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The number of buckets. The top 7 bits of a key's hash choose one.
pub const BUCKETS: usize = 128;
/// The bucket number of a row that is left out. It sorts after all real buckets.
const DROPPED: u8 = BUCKETS as u8;
/// Rows are spread this many at a time, so that a bucket's share is worth a slice.
const PIECE_ROWS: usize = 1 << 15;
/// Pieces are [`RowTargets::mapped`] up to this many bytes in use, since a process may have only so
/// many mappings.
const MAPPED_TOTAL: usize = 2 << 30;

/// A batch as it is spread: its times, its keys and other columns, in that order.
pub struct Keyed {
    rows: RecordBatch,
    pub hashes: Vec<u64>,
}

/// Columns in the order that [`Keyed`] has them.
pub fn keyed_rows(
    times: ArrayRef,
    keys: Vec<ArrayRef>,
    others: impl IntoIterator<Item = ArrayRef>,
) -> Result<RecordBatch> {
    let columns = std::iter::once(times).chain(keys).chain(others);
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|column| ("", column, true)),
    )?)
}

impl Keyed {
    /// `hashed` are the keys as `with_hashed_texts` gives them, which decide the buckets.
    pub fn new(
        times: Int64Array,
        keys: Vec<ArrayRef>,
        hashed: &[ArrayRef],
        others: impl IntoIterator<Item = ArrayRef>,
    ) -> Result<Self> {
        Ok(Self {
            hashes: key_hashes(hashed, times.len())?,
            rows: keyed_rows(Arc::new(times), keys, others)?,
        })
    }

    pub fn columns(&self) -> &[ArrayRef] {
        self.rows.columns()
    }

    pub fn times(&self) -> &Int64Array {
        self.rows.column(0).as_primitive()
    }
}

/// The hash of the key of each of `rows` rows.
pub fn key_hashes(keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    // Seeded apart from DataFusion's own hash tables, which a bucket's keys go into later.
    create_hashes(keys, &RandomState::with_seed(0x7a52), &mut hashes)?;
    hashes
        .iter_mut()
        .for_each(|hash| *hash = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    Ok(hashes)
}

/// Rows in the order of their buckets.
struct Piece {
    rows: RecordBatch,
    /// Where each bucket starts, and then the end.
    starts: Vec<usize>,
}

/// An Arrow stream for each bucket, end to end.
struct Spill {
    file: Arc<dyn SpillFile>,
    offsets: Vec<u64>,
}

/// The rows that one task has read of one input, partitioned into buckets.
pub struct Buckets {
    context: Arc<TaskContext>,
    metrics: SpillMetrics,
    memory: MemoryReservation,
    /// Batches that wait to be spread, and the bucket of each row.
    waiting: (Vec<RecordBatch>, Vec<u8>),
    waiting_bytes: usize,
    pieces: Vec<Piece>,
    /// At least what the largest bucket takes in `pieces`.
    hot_bytes: usize,
    spills: Vec<Arc<Spill>>,
    /// The number of rows in each bucket.
    sizes: Vec<usize>,
    /// What all rows take, in memory or not.
    bytes: usize,
}

impl Buckets {
    pub fn new(context: &Arc<TaskContext>, metrics: &SpillMetrics) -> Self {
        let memory = MemoryConsumer::new("training_set").register(context.memory_pool());
        Self {
            context: Arc::clone(context),
            metrics: metrics.clone(),
            memory,
            waiting: (Vec::new(), Vec::new()),
            waiting_bytes: 0,
            pieces: Vec::new(),
            hot_bytes: 0,
            spills: Vec::new(),
            sizes: vec![0; BUCKETS],
            bytes: 0,
        }
    }

    /// Adds the rows that are `known`, and for whose hash and time `keep` answers true.
    pub fn push(
        &mut self,
        keyed: &Keyed,
        known: Option<NullBuffer>,
        keep: impl Fn(u64, Micros) -> bool,
    ) -> Result<()> {
        let first = self.waiting.1.len();
        let rows = keyed.hashes.iter().zip(keyed.times().values());
        self.waiting.1.extend(rows.map(move |(&hash, &time)| {
            select_unpredictable(keep(hash, time), (hash >> 57) as u8, DROPPED)
        }));
        if let Some(known) = known {
            (!known.inner())
                .set_indices()
                .for_each(|row| self.waiting.1[first + row] = DROPPED);
        }
        self.waiting.0.push(keyed.rows.clone());
        self.waiting_bytes += batch_bytes(&keyed.rows);
        let is_large = self.waiting_bytes > memory_limit(&self.context) / 32;
        if self.waiting.1.len() >= PIECE_ROWS || is_large {
            self.settle()
        } else {
            Ok(())
        }
    }

    /// The rows in these buckets, and about how many bytes they take.
    pub fn size(&self, buckets: &Range<usize>) -> (usize, usize) {
        let rows = self.sizes[buckets.clone()].iter().sum::<usize>();
        (
            rows,
            rows * self.bytes.div_ceil(self.sizes.iter().sum::<usize>().max(1)),
        )
    }

    /// Spreads the rows that wait. Call it after the last [`Self::push`].
    pub fn settle(&mut self) -> Result<()> {
        let (batches, buckets) = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;

        // Count the rows of each bucket, then turn the counts into start offsets. There is a slot
        // for every `u8`, so that indexing needs no bounds check.
        let mut starts = [0_u32; 257];
        buckets
            .iter()
            .for_each(|&bucket| starts[usize::from(bucket) + 1] += 1);
        self.sizes
            .iter_mut()
            .zip(&starts[1..])
            .for_each(|(size, &count)| *size += count as usize);
        let largest = starts[..=BUCKETS]
            .iter()
            .max()
            .map_or(0, |&rows| rows as usize);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        let kept = starts[BUCKETS];
        let mut next = starts;
        if kept == 0 {
            return Ok(());
        }

        // Give each row the next position in its bucket. Dropped rows all go to one past the end.
        let next_position = |&bucket: &u8| {
            next[usize::from(bucket)] += 1;
            kept.min(next[usize::from(bucket)] - 1)
        };
        // After a spill, the allocator has memory to give again.
        let mapped = self.spills.is_empty() && self.context.memory_pool().reserved() < MAPPED_TOTAL;
        let targets = RowTargets {
            positions: buckets.iter().map(next_position).collect(),
            kept: kept as usize,
            mapped,
        };
        let parts = |column| {
            batches
                .iter()
                .map(|batch| &**batch.column(column))
                .collect()
        };
        let columns = targets.scatter((0..batches[0].num_columns()).map(parts))?;
        let rows = compacted(&RecordBatch::try_new(batches[0].schema(), columns)?)?;
        let starts = starts[..=BUCKETS]
            .iter()
            .map(|&start| start as usize)
            .collect();
        let bytes = rows.get_array_memory_size();
        self.bytes += bytes;
        self.hot_bytes += bytes / kept as usize * largest;
        self.pieces.push(Piece { rows, starts });

        // Half the pool stays free, for evaluating buckets and for the rest of the query.
        let limit = memory_limit(&self.context);
        let crowded =
            self.context.memory_pool().reserved() > limit / 2 && self.memory.size() > limit / 64;
        // A bucket is spilled and read back whole, which takes a few copies of it.
        let is_hot = self.hot_bytes > limit / 16;
        if crowded || is_hot || self.memory.try_grow(bytes).is_err() {
            self.spill()
        } else {
            Ok(())
        }
    }

    /// Writes all pieces to one temporary file, bucket by bucket, and frees their memory.
    fn spill(&mut self) -> Result<()> {
        let file = self
            .context
            .runtime_env()
            .disk_manager
            .create_tmp_file("training_set")?;
        let mut writer = file.open_writer()?;
        let mut offsets = vec![0];
        let schema = self.pieces[0].rows.schema();
        for bucket in 0..BUCKETS {
            let rows = compacted(&concat_batches(
                &schema,
                &self.in_memory(bucket..bucket + 1).collect::<Vec<_>>(),
            )?)?;
            let mut stream = StreamWriter::try_new(Vec::new(), &schema)?;
            stream.write(&rows)?;
            let bytes = stream.into_inner()?;
            writer.write_all(&bytes)?;
            offsets.push(offsets[bucket] + bytes.len() as u64);
            self.metrics.spilled_rows.add(rows.num_rows());
            self.metrics.spilled_bytes.add(bytes.len());
        }
        writer.finish()?;
        self.metrics.spill_file_count.add(1);
        self.spills.push(Arc::new(Spill { file, offsets }));
        self.pieces.clear();
        self.hot_bytes = 0;
        self.memory.free();
        Ok(())
    }

    /// The slice of each piece that holds these buckets.
    fn in_memory(&self, buckets: Range<usize>) -> impl Iterator<Item = RecordBatch> {
        self.pieces.iter().map(move |piece| {
            piece.rows.slice(
                piece.starts[buckets.start],
                piece.starts[buckets.end] - piece.starts[buckets.start],
            )
        })
    }
}

impl Spill {
    fn read(&self, bucket: usize) -> Result<RecordBatch> {
        let failed = |message| Error::of_kind(ErrorKind::Storage, message);
        let path = self.file.path();
        let path = path.ok_or_else(|| failed("training_set spills only to local files"))?;
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(self.offsets[bucket]))?;
        let rows = StreamReader::try_new(BufReader::new(file), None)?.next();
        Ok(rows.ok_or_else(|| failed("a spill file of training_set is cut short"))??)
    }
}

/// The rows that `parts` hold in these buckets. Those on disk are read only as they are asked for.
pub fn slices(
    parts: &[Buckets],
    buckets: &Range<usize>,
) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
    let held = parts
        .iter()
        .flat_map(|part| part.in_memory(buckets.clone()));
    let spills = parts.iter().flat_map(|part| &part.spills);
    let spills: Vec<Arc<Spill>> = spills.cloned().collect();
    let buckets = buckets.clone();
    let spilled = spills
        .into_iter()
        .flat_map(move |spill| buckets.clone().map(move |bucket| spill.read(bucket)));
    spilled.chain(Vec::from_iter(held).into_iter().map(Ok))
}
