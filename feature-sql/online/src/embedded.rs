//! The online store inside a warehouse: one SQLite file.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};

use crate::{Entry, Error, Found, OnlineStore, Set};

const FORMAT_VERSION: i32 = 1;
/// How long a writer waits for another, which may be writing millions of entities.
const PATIENCE: Duration = Duration::from_secs(600);

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS sets (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, token TEXT NOT NULL, state BLOB NOT NULL, UNIQUE (owner, token));
    CREATE TABLE IF NOT EXISTS entries (
        set_id INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, PRIMARY KEY (set_id, key)) WITHOUT ROWID;";

/// An [`OnlineStore`] in a file that several processes may share, or in memory.
#[derive(Debug)]
pub struct EmbeddedStore(Place);

#[derive(Debug)]
enum Place {
    /// Each call takes its own connection, so that reads do not wait for a write.
    File {
        path: PathBuf,
        /// Each with the identity of the file that it has open, which may have been deleted since.
        idle: Mutex<Vec<(Connection, u64)>>,
    },
    Memory(Mutex<Connection>),
}

impl EmbeddedStore {
    /// The store in the file at `path`, which the first write creates.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(Place::File { path: path.into(), idle: Mutex::default() })
    }

    /// A store that ends with this value.
    pub fn in_memory() -> Result<Self, Error> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(TABLES)?;
        Ok(Self(Place::Memory(Mutex::new(connection))))
    }

    /// Only `creating` makes the file where there is none.
    fn with<T>(&self, creating: bool, work: impl FnOnce(&mut Connection) -> Result<T, Error>) -> Result<T, Error> {
        let (path, idle) = match &self.0 {
            Place::Memory(connection) => return work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner)),
            Place::File { path, idle } => (path, idle),
        };
        let (idle, file) = (|| idle.lock().unwrap_or_else(PoisonError::into_inner), identity(path));
        let reused = std::iter::from_fn(|| idle().pop()).find(|(_, own)| Some(*own) == file);
        let (mut connection, file) = match reused {
            Some(reused) => reused,
            None if file.is_none() && !creating => return Err(Error::Missing),
            None => (prepare(Connection::open(path)?)?, identity(path).unwrap_or(0)),
        };
        let result = work(&mut connection);
        idle().push((connection, file));
        result
    }
}

fn identity(path: &Path) -> Option<u64> {
    #[cfg(unix)]
    return path.metadata().ok().map(|file| std::os::unix::fs::MetadataExt::ino(&file));
    // Elsewhere an open file cannot be deleted.
    #[cfg(not(unix))]
    path.exists().then_some(0)
}

fn prepare(connection: Connection) -> Result<Connection, Error> {
    connection.busy_timeout(PATIENCE)?;
    // Look-ups hit pages at random, and a mapped page costs no system call and no copy.
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA cache_size = -32000; PRAGMA mmap_size = 1073741824;")?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        FORMAT_VERSION => {}
        0 => {
            // SQLite does not wait for the lock that this change takes.
            let began = Instant::now();
            while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
                if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || began.elapsed() > PATIENCE {
                    return Err(error.into());
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            connection
                .execute_batch(&format!("BEGIN IMMEDIATE; {TABLES} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"))?;
        }
        other => return Err(Error::Format(other)),
    }
    Ok(connection)
}

/// The number and the state of a set.
fn find(connection: &Connection, set: &Set) -> Result<Option<(i64, Vec<u8>)>, Error> {
    let mut select = connection.prepare_cached("SELECT id, state FROM sets WHERE owner = ? AND token = ?")?;
    Ok(select.query_row([&set.owner, &set.token], |row| Ok((row.get(0)?, row.get(1)?))).optional()?)
}

impl OnlineStore for EmbeddedStore {
    fn get(&self, set: &Set, keys: &[&[u8]]) -> Result<Found, Error> {
        self.with(false, |connection| {
            // While this statement has a row to give, its read transaction lasts, at less cost than BEGIN.
            let mut find = connection.prepare_cached("SELECT id, state FROM sets WHERE owner = ? AND token = ?")?;
            let mut sets = find.query([&set.owner, &set.token])?;
            let (id, state): (i64, _) = sets.next()?.ok_or(Error::Missing)?.try_into()?;
            let mut select = connection.prepare_cached("SELECT value FROM entries WHERE set_id = ? AND key = ?")?;
            let values = keys.iter().map(|key| select.query_row(params![id, key], |row| row.get(0)).optional());
            Ok(Found { state, values: values.collect::<Result<_, _>>()? })
        })
    }

    fn put(&self, set: &Set, expected: Option<&[u8]>, next: &[u8], entries: &[Entry]) -> Result<(), Error> {
        self.with(expected.is_none(), |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if find(&transaction, set)?.as_ref().map(|(_, state)| state.as_slice()) != expected {
                return Err(Error::Diverged);
            }
            let id: i64 = transaction.query_row(
                "INSERT INTO sets (owner, token, state) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET state = ?3 RETURNING id",
                params![set.owner, set.token, next],
                |row| row.get(0),
            )?;
            let mut insert = transaction.prepare("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)")?;
            for (key, value) in entries {
                insert.execute(params![id, key, value])?;
            }
            drop(insert);
            Ok(transaction.commit()?)
        })
    }

    fn scan(&self, set: &Set) -> Result<Vec<Entry>, Error> {
        self.with(false, |connection| {
            let transaction = connection.transaction()?;
            let (id, _) = find(&transaction, set)?.ok_or(Error::Missing)?;
            let mut select =
                transaction.prepare("SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM entries WHERE set_id = ?")?;
            let entries = select.query_map([id], |row| row.try_into())?.collect::<Result<_, _>>()?;
            Ok(entries)
        })
    }

    fn remove(&self, owner: &str, unused: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        let removed = self.with(false, |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let owned: Vec<(i64, String)> = transaction
                .prepare("SELECT id, token FROM sets WHERE owner = ?")?
                .query_map([owner], |row| row.try_into())?
                .collect::<Result<_, _>>()?;
            for (id, _) in owned.iter().filter(|(_, token)| unused(token)) {
                transaction.execute("DELETE FROM entries WHERE set_id = ?", [id])?;
                transaction.execute("DELETE FROM sets WHERE id = ?", [id])?;
            }
            Ok(transaction.commit()?)
        });
        if matches!(removed, Err(Error::Missing)) { Ok(()) } else { removed }
    }

    fn is_remote(&self) -> bool {
        false
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Storage(Box::new(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Snapshot;

    fn run(run: u32) -> Snapshot {
        Snapshot { set: Set { owner: "m".into(), token: "t".into() }, run }
    }

    #[test]
    fn a_run_leaves_the_one_before_it_readable() {
        let folder = tempfile::tempdir().unwrap();
        let open = || EmbeddedStore::at(folder.path().join("online.db"));
        assert!(matches!(run(1).read(&open(), &[]), Err(Error::Missing)));
        run(1).write(&open(), vec![(b"a".into(), b"1".into()), (b"b".into(), b"2".into())]).unwrap();
        assert!(matches!(run(2).read(&open(), &[]), Err(Error::Missing)));

        let changes = [(b"a".into(), Some(b"1".into())), (b"b".into(), None), (b"c".into(), Some(b"3".into()))];
        assert_eq!(run(2).amend(&open(), &changes).unwrap(), 2);
        assert_eq!(run(1).read(&open(), &[b"b", b"c"]).unwrap(), [Some(b"2".into()), None]);
        assert_eq!(run(2).scan(&open()).unwrap(), [(b"a".into(), b"1".into()), (b"c".into(), b"3".into())]);
        assert!(matches!(run(2).amend(&open(), &[]), Err(Error::Diverged)));

        open().remove("m", &|token| token == "t").unwrap();
        assert!(matches!(run(2).read(&open(), &[b"a"]), Err(Error::Missing)));
    }

    #[test]
    fn a_newer_format_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        Connection::open(file.path()).unwrap().pragma_update(None, "user_version", 2).unwrap();
        assert!(matches!(run(1).write(&EmbeddedStore::at(file.path()), vec![]), Err(Error::Format(2))));
    }
}
