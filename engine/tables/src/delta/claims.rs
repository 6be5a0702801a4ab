//! The old rows that an `UPDATE`, a `DELETE` or a `MERGE` changes, by file.
//!
//! A row is known by 128 bits of hash under secret keys. Hashes that do not fit in memory go to a
//! temporary file, and come back in passes that each do fit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use tarn_common::Result;
use tarn_common::limits::memory_limit;
use tarn_common::rows::encode_rows;

type RowHash = [u8; 16];

/// The most that a hash takes in a list that has just grown, and in the map of a pass.
const BYTES_IN_LIST: usize = 32;
const BYTES_IN_MAP: usize = 48;

/// Claims take at most this fraction of the memory limit, and leave the rest to the statement.
const MEMORY_DIVISOR: usize = 4;

/// One claim for each time that a clause has changed a row.
pub struct Claims {
    keys: [RandomState; 2],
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
pub struct Pass {
    pub files: HashSet<String>,
    part: usize,
    parts: usize,
}

impl Pass {
    fn covers(&self, hash: RowHash) -> bool {
        u128::from_le_bytes(hash) as usize % self.parts == self.part
    }
}

/// The claims of a pass that no row has used up yet.
pub struct OpenClaims<'a> {
    pass: &'a Pass,
    keys: &'a [RandomState; 2],
    counts: HashMap<RowHash, u32>,
}

/// Hashes each row. `columns` are the table's columns followed by the row's file.
fn hashes(keys: &[RandomState; 2], columns: &[ArrayRef]) -> Result<Vec<RowHash>> {
    let hash = |row: &Vec<u8>| {
        let [high, low] = keys.each_ref().map(|key| u128::from(key.hash_one(row)));
        (high << 64 | low).to_le_bytes()
    };
    Ok(encode_rows(columns)?.iter().map(hash).collect())
}

impl Claims {
    pub fn new(statement: &str, context: &TaskContext) -> Self {
        Self {
            keys: Default::default(),
            files: BTreeMap::new(),
            spill: None,
            budget: memory_limit(context) / MEMORY_DIVISOR,
            memory: MemoryConsumer::new(statement).register(context.memory_pool()),
        }
    }

    /// Claims each row once. `columns` are as for [`hashes`].
    pub fn add(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let hashes = hashes(&self.keys, columns)?;
        let names = cast(&columns[columns.len() - 1], &DataType::Utf8View)?;
        let names = Vec::from_iter(names.as_string_view().iter().flatten());
        let mut rest = hashes.iter();
        for run in names.chunk_by(PartialEq::eq) {
            let file = self.files.entry(run[0].into()).or_default();
            file.held.extend(rest.by_ref().take(run.len()));
        }

        let bytes = hashes.len() * BYTES_IN_LIST;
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
    pub fn open<'a>(&'a self, pass: &'a Pass) -> Result<OpenClaims<'a>> {
        let files = || pass.files.iter().filter_map(|name| self.files.get(name));
        let expected = files().map(FileClaims::count).sum::<usize>() / pass.parts;
        let held: usize = self.files.values().map(|file| file.held.len()).sum();
        self.memory
            .try_resize(held * BYTES_IN_LIST + expected * BYTES_IN_MAP)?;

        let mut counts = HashMap::with_capacity(expected);
        let mut count = |hash| {
            if pass.covers(hash) {
                *counts.entry(hash).or_default() += 1;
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
        Ok(OpenClaims {
            pass,
            keys: &self.keys,
            counts,
        })
    }
}

impl OpenClaims<'_> {
    /// Uses up one claim of each row that has any. Returns true for the other rows of the pass.
    pub fn unclaimed(&mut self, columns: &[ArrayRef]) -> Result<BooleanArray> {
        let stays = |hash| match self.counts.get_mut(&hash) {
            Some(count) if *count > 0 => {
                *count -= 1;
                false
            }
            _ => self.pass.covers(hash),
        };
        let stay = hashes(self.keys, columns)?.into_iter().map(stays);
        Ok(Vec::from_iter(stay).into())
    }

    /// Whether a claim is left.
    pub fn any_left(&self) -> bool {
        self.counts.values().any(|&count| count > 0)
    }
}
