//! The migration from format 1, which kept all sets in one SQLite file with a row for each entry.

use std::fs::File;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::set_file::{connect, remove_if_present};
use crate::{Entry, Error, Set, key_hash};

/// About how many bytes of entries are copied at a time.
const BATCH_BYTES: usize = 4 << 20;

/// One set of the old file.
pub struct OldSet<'a> {
    pub set: Set,
    pub state: Vec<u8>,
    id: i64,
    connection: &'a Connection,
}

impl OldSet<'_> {
    /// Calls `write` with the entries, a batch at a time and in the order of their hashes.
    pub fn each_batch(
        &self,
        write: &mut dyn FnMut(&[Entry]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut select = self
            .connection
            .prepare("SELECT key, value FROM entries WHERE set_id = ? ORDER BY key_hash(key)")?;
        let mut rows = select.query([self.id])?;
        loop {
            let mut batch: Vec<(Vec<u8>, Vec<u8>)> = Vec::new();
            let mut bytes = 0;
            while bytes < BATCH_BYTES
                && let Some(row) = rows.next()?
            {
                let (key, value): (Vec<u8>, Vec<u8>) = row.try_into()?;
                bytes += key.len() + value.len();
                batch.push((key, value));
            }
            let entries = batch.iter().map(|(key, value)| (&key[..], &value[..]));
            write(&Vec::from_iter(entries))?;
            if bytes < BATCH_BYTES {
                return Ok(());
            }
        }
    }
}

/// If there is an old file at `path`, calls `copy` with each of its sets, and then deletes it. A
/// migration that is cut short begins again at the next call.
///
/// A damaged set is left behind. Reading it then fails, and a refresh computes it again.
pub fn migrate(path: &Path, copy: &dyn Fn(&OldSet) -> Result<(), Error>) -> Result<(), Error> {
    if !path.try_exists()? {
        return Ok(());
    }
    // Several processes may get here at once. The first to take the lock does the work.
    let lock = File::create(path.with_extension("lock"))?;
    lock.lock()?;
    if !path.try_exists()? {
        return Ok(());
    }
    unless_damaged(copy_sets(path, copy))?;
    ["db", "db-wal", "db-shm"]
        .iter()
        .try_for_each(|extension| remove_if_present(&path.with_extension(extension)))
}

fn copy_sets(path: &Path, copy: &dyn Fn(&OldSet) -> Result<(), Error>) -> Result<(), Error> {
    let connection = connect(path)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        1 => {}
        0 => return Ok(()),
        later => return Err(Error::Format(later)),
    }
    connection.create_scalar_function("key_hash", 1, FunctionFlags::SQLITE_UTF8, |call| {
        Ok(key_hash(call.get_raw(0).as_bytes().unwrap_or_default()))
    })?;
    let mut select = connection.prepare("SELECT id, owner, token, state FROM sets")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let (id, owner, token, state) = row.try_into()?;
        unless_damaged(copy(&OldSet {
            set: Set { owner, token },
            state,
            id,
            connection: &connection,
        }))?;
    }
    Ok(())
}

/// Logs damage, and passes any other error on.
fn unless_damaged(result: Result<(), Error>) -> Result<(), Error> {
    if matches!(result, Err(Error::Damaged)) {
        tracing::warn!("could not migrate a damaged part of the online store");
        return Ok(());
    }
    result
}
