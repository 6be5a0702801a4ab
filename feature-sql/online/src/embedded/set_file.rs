//! The SQLite file of one set: its state, and its entries in blocks.
//!
//! A row of `blocks` holds the entries whose hash is at least its `start`, and less than that of the
//! next row. So a look-up is one search of a small tree of integers, and a new set is written as one
//! row for every ten or so entries.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Row, TransactionBehavior, params,
};

use super::block::{self, Block, HashedEntry};
use crate::{Entry, Error, Found, key_hash};

/// The version of the tables' layout, which the file keeps as its `user_version`.
const FORMAT_VERSION: i32 = 2;
/// How long a writer waits for another, which may be writing millions of entities.
const BUSY_TIMEOUT: Duration = Duration::from_secs(600);

const TABLES: &str = "
    CREATE TABLE state (id INTEGER PRIMARY KEY, state BLOB NOT NULL);
    CREATE TABLE blocks (start INTEGER PRIMARY KEY, entries BLOB NOT NULL);";
const SELECT_STATE: &str = "SELECT state FROM state";
const SELECT_BLOCK: &str =
    "SELECT entries, start FROM blocks WHERE start <= ? ORDER BY start DESC LIMIT 1";

/// A connection to the file of a set.
#[derive(Debug)]
pub struct SetFile(Connection);

impl SetFile {
    /// Opens a published file, which other processes may use too.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let connection = connect(path)?;
        // Look-ups hit pages at random, and a mapped page costs no system call and no copy.
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA mmap_size = 2000000000;")?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            FORMAT_VERSION => Ok(Self(connection)),
            // A small number is taken for a later format, and any other for damage.
            later @ 3..=0xffff => Err(Error::Format(later)),
            _ => Err(Error::Damaged),
        }
    }

    /// Opens a file that nobody reads yet, and creates its tables if it is empty. It has no journal
    /// and is not synced, so each page is written once and a crash leaves it unusable.
    pub fn open_staged(path: &Path) -> Result<Self, Error> {
        let connection = connect(path)?;
        connection.execute_batch(
            "PRAGMA page_size = 8192; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;",
        )?;
        if connection.pragma_query_value(None, "user_version", |row| row.get(0)) == Ok(0) {
            connection.execute_batch(&format!(
                "BEGIN; {TABLES} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            ))?;
        }
        Ok(Self(connection))
    }

    /// Closes a staged file, and readies it for concurrent readers and writers.
    pub fn seal(self) -> Result<(), Error> {
        self.0.pragma_update(None, "journal_mode", "WAL")?;
        Ok(self.0.close().map_err(|(_, error)| error)?)
    }

    /// See [`OnlineStore::get`](crate::OnlineStore::get).
    pub fn get(&self, keys: &[&[u8]]) -> Result<Found, Error> {
        // The read transaction lasts while this statement is unfinished. So the state and the
        // values come from one snapshot, at less cost than with BEGIN.
        let mut select_state = self.0.prepare_cached(SELECT_STATE)?;
        let mut states = select_state.query([])?;
        let state = blob(states.next()?.ok_or(Error::Damaged)?)?.to_vec();

        // In the order of the hashes, each search goes through the pages of the one before.
        let mut order = Vec::from_iter(keys.iter().map(|key| key_hash(key)).zip(0..));
        order.sort_unstable_by_key(|(hash, _)| *hash);
        let mut select = self.0.prepare_cached(SELECT_BLOCK)?;
        let mut values = vec![None; keys.len()];
        for (hash, index) in order {
            if let Some(row) = select.query([hash])?.next()? {
                let value = Block::new(blob(row)?)?.find(hash, keys[index])?;
                values[index] = value.map(<[u8]>::to_vec);
            }
        }
        Ok(Found { state, values })
    }

    /// See [`OnlineStore::put`](crate::OnlineStore::put).
    pub fn put(
        &mut self,
        expected: Option<&[u8]>,
        next: &[u8],
        entries: &[Entry],
    ) -> Result<(), Error> {
        // Take the write lock first, so that the state cannot change after it is compared.
        let transaction = self
            .0
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let current: Option<Vec<u8>> = transaction
            .query_row(SELECT_STATE, [], |row| row.get(0))
            .optional()?;
        if current.as_deref() != expected {
            return Err(Error::Diverged);
        }
        transaction.execute("INSERT OR REPLACE INTO state VALUES (0, ?)", [next])?;
        write_entries(&transaction, &HashedEntry::sorted(entries))?;
        transaction.commit()?;

        if entries.iter().any(|(_, value)| value.is_empty()) {
            self.truncate_wal()?;
        }
        Ok(())
    }

    /// See [`OnlineStore::scan`](crate::OnlineStore::scan). An entry that a look-up would not find is
    /// damage.
    pub fn scan(&self, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), Error> {
        let mut select = self.0.prepare("SELECT entries, start FROM blocks")?;
        let mut rows = select.query([])?;
        let mut last_hash = -1;
        while let Some(row) = rows.next()? {
            let start: i64 = row.get(1)?;
            if start <= last_hash {
                return Err(Error::Damaged);
            }
            for entry in Block::new(blob(row)?)?.entries() {
                let entry = entry?;
                last_hash = entry.hash.into();
                if entry.hash != key_hash(entry.key) || last_hash < start {
                    return Err(Error::Damaged);
                }
                visit(entry.key, entry.value);
            }
        }
        Ok(())
    }

    /// Truncates the write-ahead log, which still holds the bytes of removed keys. Gives up quickly
    /// if another connection is using the log.
    fn truncate_wal(&self) -> Result<(), Error> {
        self.0.busy_timeout(Duration::from_millis(20))?;
        if let Err(error) = self.0.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
            && error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
        {
            tracing::warn!(%error, "could not truncate the online store's write-ahead log");
        }
        Ok(self.0.busy_timeout(BUSY_TIMEOUT)?)
    }
}

/// Opens an SQLite file that exists.
pub fn connect(path: &Path) -> Result<Connection, Error> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // A key that has been removed may be personal data, so its bytes do not stay in a free page.
    connection.pragma_update(None, "secure_delete", true)?;
    Ok(connection)
}

pub fn remove_if_present(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// The bytes in the first column of `row`.
fn blob<'a>(row: &'a Row) -> Result<&'a [u8], Error> {
    row.get_ref(0)?.as_blob().map_err(|_| Error::Damaged)
}

/// Rewrites each block that one of the sorted `changes` falls into.
fn write_entries(connection: &Connection, mut changes: &[HashedEntry]) -> Result<(), Error> {
    let mut select = connection.prepare(SELECT_BLOCK)?;
    let mut select_next = connection.prepare("SELECT min(start) FROM blocks WHERE start > ?")?;
    let mut insert = connection.prepare("INSERT OR REPLACE INTO blocks VALUES (?, ?)")?;
    let mut encoded = Vec::new();
    while let Some(first) = changes.first() {
        // Find the block of the first change, and the other changes in its range.
        let found: Option<(Vec<u8>, u32)> = select
            .query_row([first.hash], |row| row.try_into())
            .optional()?;
        let end: Option<u32> = select_next.query_row([first.hash], |row| row.get(0))?;
        let count = changes.partition_point(|change| end.is_none_or(|end| change.hash < end));
        let (in_range, later) = changes.split_at(count.max(1));
        changes = later;

        let mut entries = Vec::from_iter(in_range.iter().copied());
        entries.retain(|change| !change.value.is_empty());
        let mut start = 0;
        if let Some((bytes, found_start)) = &found {
            start = *found_start;
            for entry in Block::new(bytes)?.entries() {
                let entry = entry?;
                if !is_changed(&entry, in_range) {
                    entries.push(entry);
                }
            }
            // This sort merges the two runs.
            entries.sort_by_key(|entry| entry.hash);
        }

        // The range of a block that is left empty goes to the block before it.
        if entries.is_empty() {
            connection.execute("DELETE FROM blocks WHERE start = ?", [start])?;
        }
        for (index, entries) in block::split(&entries).enumerate() {
            block::encode(entries, &mut encoded);
            let start = if index == 0 { start } else { entries[0].hash };
            insert.execute(params![start, encoded])?;
        }
    }
    Ok(())
}

/// Whether one of the sorted `changes` has the key of `entry`.
fn is_changed(entry: &HashedEntry, changes: &[HashedEntry]) -> bool {
    let first = changes.partition_point(|change| change.hash < entry.hash);
    changes[first..]
        .iter()
        .take_while(|change| change.hash == entry.hash)
        .any(|change| change.key == entry.key)
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged,
            // Tarn's statements are sound, so the general code means that the header or the tables
            // are not. So does a failure outside SQLite, which is a value of the wrong type.
            Some(ErrorCode::Unknown) | None => Self::Damaged,
            _ => Self::Storage(Box::new(error)),
        }
    }
}
