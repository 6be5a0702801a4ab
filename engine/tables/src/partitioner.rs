//! Groups rows by their partition, so that a write has only a few files open at once.
//!
//! An open Parquet writer takes about 100 kB for each column before it has a row. With one for each
//! of a thousand partitions, a small write would take gigabytes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use tarn_common::Result;
use tarn_common::batch::batch_bytes;
use tarn_common::limits::memory_limit;
use tarn_common::threads::locked;

/// About the most bytes of a batch that is put together for a partition.
const BATCH_BYTES: usize = 2 << 20;

/// A row of the held batches: the index of its batch, and its index there.
type RowIndex = (usize, usize);

/// Where the rows of one partition are, in the order in which they came.
#[derive(Default)]
struct Partition {
    /// Byte ranges of the spill file, each an Arrow stream of one batch.
    spilled: Vec<Range<u64>>,
    held: Vec<RowIndex>,
}

/// Holds rows until all have come, in memory and then in a temporary file.
pub struct Partitioner {
    /// The indices of the partition columns.
    key_columns: Vec<usize>,
    /// The index in `partitions` of each key, in Arrow's row format.
    keys: HashMap<Box<[u8]>, usize>,
    partitions: Vec<Partition>,
    held: Vec<RecordBatch>,
    /// The most rows that make up [`BATCH_BYTES`], going by the widest batch so far.
    batch_rows: usize,
    memory: MemoryReservation,
    budget: usize,
    spill: Option<Mutex<File>>,
}

impl Partitioner {
    pub fn new(key_columns: Vec<usize>, context: &TaskContext) -> Self {
        // Each thread may have one, and together they leave most of the memory to the query.
        let threads = context.session_config().target_partitions();
        Self {
            key_columns,
            keys: HashMap::new(),
            partitions: Vec::new(),
            held: Vec::new(),
            batch_rows: 1 << 16,
            memory: MemoryConsumer::new("a partitioned write").register(context.memory_pool()),
            budget: memory_limit(context) / 4 / threads,
            spill: None,
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let columns = batch.project(&self.key_columns)?.into_parts().1;
        let fields = columns
            .iter()
            .map(|column| SortField::new(column.data_type().clone()));
        let keys = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
        for (row, key) in keys.iter().enumerate() {
            let partition = self.keys.get(key.data()).copied().unwrap_or_else(|| {
                self.keys.insert(key.data().into(), self.partitions.len());
                self.partitions.push(Partition::default());
                self.partitions.len() - 1
            });
            self.partitions[partition].held.push((self.held.len(), row));
        }

        let rows = batch.num_rows();
        let row_bytes = batch_bytes(&batch).div_ceil(rows.max(1)).max(1);
        self.batch_rows = self.batch_rows.min(BATCH_BYTES.div_ceil(row_bytes));
        let bytes = rows * (row_bytes + size_of::<RowIndex>());
        self.held.push(batch);
        if self.memory.size() + bytes > self.budget || self.memory.try_grow(bytes).is_err() {
            self.spill()?;
        }
        Ok(())
    }

    /// Appends the held rows to the temporary file, partition by partition.
    fn spill(&mut self) -> Result<()> {
        let file = match &self.spill {
            Some(file) => file,
            None => self.spill.insert(Mutex::new(tempfile::tempfile()?)),
        };
        let mut file = locked(file);
        let mut end = file.stream_position()?;
        let mut file = BufWriter::new(&mut *file);
        let held = std::mem::take(&mut self.held);
        let held = Vec::from_iter(&held);
        for partition in &mut self.partitions {
            for rows in std::mem::take(&mut partition.held).chunks(self.batch_rows) {
                let batch = interleave_record_batch(&held, rows)?;
                let mut stream = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
                stream.write(&batch)?;
                let bytes = stream.into_inner()?;
                file.write_all(&bytes)?;
                partition.spilled.push(end..end + bytes.len() as u64);
                end += bytes.len() as u64;
            }
        }
        file.flush()?;
        self.memory.free();
        Ok(())
    }

    /// For each partition, its batches. None is empty.
    pub fn finish(
        mut self,
    ) -> impl Iterator<Item = impl Iterator<Item = Result<RecordBatch>> + Send> + Send {
        let partitions = std::mem::take(&mut self.partitions);
        let all = Arc::new(self);
        partitions
            .into_iter()
            .map(move |Partition { spilled, held }| {
                let on_disk = Arc::clone(&all);
                let spilled = spilled.into_iter().map(move |range| on_disk.read(range));

                let all = Arc::clone(&all);
                let held = (0..held.len()).step_by(all.batch_rows).map(move |start| {
                    let rows = &held[start..held.len().min(start + all.batch_rows)];
                    Ok(interleave_record_batch(&Vec::from_iter(&all.held), rows)?)
                });
                spilled.filter_map(Result::transpose).chain(held)
            })
    }

    fn read(&self, range: Range<u64>) -> Result<Option<RecordBatch>> {
        let Some(file) = &self.spill else {
            return Ok(None);
        };
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut file = locked(file);
        file.seek(SeekFrom::Start(range.start))?;
        file.read_exact(&mut bytes)?;
        Ok(StreamReader::try_new(&bytes[..], None)?
            .next()
            .transpose()?)
    }
}
