//! The old rows that an `UPDATE`, a `DELETE` or a `MERGE` changes, by file.
//!
//! A row is known by 128 bits of hash under secret keys. Hashes that do not fit in memory go to a
//! temporary file, and come back in passes that each do fit.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use foldhash::{HashMap, HashMapExt};
use tarn_common::Result;
use tarn_common::limits::memory_limit;
use tarn_common::rows::EncodedRows;

type RowHash = [u8; 16];

/// The most that a hash takes in a list that has just grown, and in the map of a pass.
const BYTES_IN_LIST: usize = 32;
const BYTES_IN_MAP: usize = 52;

/// Claims take at most this fraction of the memory limit, and leave the rest to the statement.
const MEMORY_DIVISOR: usize = 4;

/// One claim for each time that a clause has changed a row.
pub struct Claims {
    hasher: RowHasher,
    files: BTreeMap<String, FileClaims>,
    spill: Option<File>,
    budget: usize,
    memory: MemoryReservation,
}

#[derive(Default)]
struct FileClaims {
    held: Vec<RowHash>,
    /// The offset and the number of hashes of each run in the temporary file.
    spilled: Vec<(u64, usize)>,
}

impl FileClaims {
    fn count(&self) -> usize {
        self.held.len() + self.spilled.iter().map(|(_, count)| count).sum::<usize>()
    }
}

/// Rows whose claims fit in memory together: those of `files` whose hash leaves the remainder
/// `part` when it is divided by `parts`.
#[derive(Clone)]
pub struct Pass {
    pub files: HashSet<String>,
    part: usize,
    parts: usize,
}

impl Pass {
    fn covers(&self, quick_hash: u64) -> bool {
        self.parts == 1 || quick_hash as usize % self.parts == self.part
    }
}

/// The claims of a pass that no row has used up yet.
pub struct OpenClaims {
    pass: Pass,
    hasher: RowHasher,
    counts: HashMap<RowHash, AtomicU32>,
    /// A bit for the quick hash of each claim. Most rows are not claimed, and need no other test.
    filter: Vec<u64>,
}

/// Makes the two halves of a [`RowHash`].
#[derive(Clone, Default)]
struct RowHasher {
    quick: foldhash::quality::RandomState,
    /// SipHash, for which no one can make two rows collide without its key.
    secure: RandomState,
}

impl RowHasher {
    fn hash(&self, row: FileRow) -> RowHash {
        let quick = u128::from(self.quick.hash_one(row));
        (u128::from(self.secure.hash_one(row)) << 64 | quick).to_le_bytes()
    }

    /// Calls `visit` with the file and the identity of each row. `columns` are the table's columns
    /// followed by the row's file.
    fn each_row(&self, columns: &[ArrayRef], mut visit: impl FnMut(&str, FileRow)) -> Result<()> {
        let (values, names) = columns.split_at(columns.len() - 1);
        let names = cast(&names[0], &DataType::Utf8View)?;
        let mut last = ("", 0);
        for (name, row) in names
            .as_string_view()
            .iter()
            .flatten()
            .zip(EncodedRows::of(values)?.iter())
        {
            if !std::ptr::eq(name, last.0) && name != last.0 {
                last = (name, self.secure.hash_one(name));
            }
            visit(name, (last.1, row));
        }
        Ok(())
    }
}

/// The hash of a file's name, and the encoded values of a row in it.
type FileRow<'a> = (u64, &'a [u8]);

fn quick_half(hash: RowHash) -> u64 {
    u128::from_le_bytes(hash) as u64
}

impl Claims {
    pub fn new(statement: &str, context: &TaskContext) -> Self {
        Self {
            hasher: RowHasher::default(),
            files: BTreeMap::new(),
            spill: None,
            budget: memory_limit(context) / MEMORY_DIVISOR,
            memory: MemoryConsumer::new(statement).register(context.memory_pool()),
        }
    }

    /// Claims each row once. `columns` are the table's columns followed by the row's file.
    pub fn add(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.hasher.each_row(columns, |name, row| {
            let hash = self.hasher.hash(row);
            match self.files.get_mut(name) {
                Some(file) => file.held.push(hash),
                None => self.files.entry(name.into()).or_default().held.push(hash),
            }
        })?;

        let bytes = columns[0].len() * BYTES_IN_LIST;
        if self.memory.size() + bytes > self.budget || self.memory.try_grow(bytes).is_err() {
            self.spill()?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            None => self.spill.insert(tempfile::tempfile()?),
        };
        let mut end = spill.stream_position()?;
        let mut writer = BufWriter::new(spill);
        for file in self.files.values_mut().filter(|file| !file.held.is_empty()) {
            let held = std::mem::take(&mut file.held);
            writer.write_all(held.as_flattened())?;
            file.spilled.push((end, held.len()));
            end += size_of_val(&held[..]) as u64;
        }
        writer.flush()?;
        self.memory.free();
        Ok(())
    }

    /// The files that have claimed rows.
    pub fn files(&self) -> HashSet<String> {
        self.files.keys().cloned().collect()
    }

    /// Passes that together cover each row of those files once.
    pub fn passes(&self) -> Vec<Pass> {
        let most = (self.budget / BYTES_IN_MAP).max(1);

        // Put files together while their claims fit. A file with too many is read several times.
        let mut groups: Vec<(HashSet<String>, usize)> = Vec::new();
        for (name, file) in &self.files {
            match groups.last_mut() {
                Some((names, count)) if *count + file.count() <= most => {
                    names.insert(name.clone());
                    *count += file.count();
                }
                _ => groups.push((HashSet::from([name.clone()]), file.count())),
            }
        }
        let mut passes = Vec::new();
        for (files, count) in groups {
            let parts = count.div_ceil(most);
            passes.extend((0..parts).map(|part| Pass {
                files: files.clone(),
                part,
                parts,
            }));
        }
        passes
    }

    /// Reads the claims of `pass`, and counts them against the memory limit until the next call.
    pub fn open(&self, pass: &Pass) -> Result<OpenClaims> {
        let files = || pass.files.iter().filter_map(|name| self.files.get(name));
        let expected = files().map(FileClaims::count).sum::<usize>() / pass.parts;
        let held: usize = self.files.values().map(|file| file.held.len()).sum();
        self.memory
            .try_resize(held * BYTES_IN_LIST + expected * BYTES_IN_MAP)?;

        let mut open = OpenClaims {
            pass: pass.clone(),
            hasher: self.hasher.clone(),
            counts: HashMap::with_capacity(expected),
            filter: vec![0; (expected / 4).next_power_of_two()],
        };
        let mut count = |hash| {
            if pass.covers(quick_half(hash)) {
                *open.counts.entry(hash).or_default().get_mut() += 1;
                let (word, bit) = open.filter_bit(quick_half(hash));
                open.filter[word] |= bit;
            }
        };
        for file in files() {
            file.held.iter().copied().for_each(&mut count);
            let Some(spill) = &self.spill else { continue };
            let mut reader = BufReader::new(spill);
            for &(offset, length) in &file.spilled {
                reader.seek(SeekFrom::Start(offset))?;
                for _ in 0..length {
                    let mut hash = RowHash::default();
                    reader.read_exact(&mut hash)?;
                    count(hash);
                }
            }
        }
        Ok(open)
    }
}

impl OpenClaims {
    /// The index of the filter's word for a hash, and the mask of its bit in that word.
    fn filter_bit(&self, quick_hash: u64) -> (usize, u64) {
        (
            (quick_hash >> 16) as usize & (self.filter.len() - 1),
            1 << (quick_hash >> 58),
        )
    }

    /// Uses up one claim of each row that has any. Returns true for the other rows of the pass.
    pub fn unclaimed(&self, columns: &[ArrayRef]) -> Result<BooleanArray> {
        let mut stay = Vec::with_capacity(columns[0].len());
        self.hasher.each_row(columns, |_, row| {
            let quick_hash = self.hasher.quick.hash_one(row);
            let (word, bit) = self.filter_bit(quick_hash);
            let use_claim = |count: &AtomicU32| {
                count
                    .fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1))
                    .is_ok()
            };
            let is_claimed = self.filter[word] & bit != 0
                && self
                    .counts
                    .get(&self.hasher.hash(row))
                    .is_some_and(use_claim);
            stay.push(!is_claimed && self.pass.covers(quick_hash));
        })?;
        Ok(stay.into())
    }

    /// Whether a claim is left.
    pub fn any_left(&self) -> bool {
        self.counts.values().any(|count| count.load(Relaxed) > 0)
    }
}
