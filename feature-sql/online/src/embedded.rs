//! The online store inside a warehouse: one SQLite file.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};

use crate::{Error, Found, OnlineStore, Snapshot};

const FORMAT_VERSION: i32 = 1;
/// How long a writer waits for another, which may be writing millions of entities.
const PATIENCE: Duration = Duration::from_secs(600);

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS snapshots (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, run INTEGER NOT NULL, token TEXT NOT NULL, header BLOB NOT NULL,
        UNIQUE (owner, run, token));
    CREATE TABLE IF NOT EXISTS entries (
        snapshot INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (snapshot, key)) WITHOUT ROWID;";

/// An [`OnlineStore`] in a file that several processes may share, or in memory.
#[derive(Debug)]
pub struct EmbeddedStore(Place);

#[derive(Debug)]
enum Place {
    /// Each call takes its own connection, so that reads do not wait for a write.
    File {
        path: PathBuf,
        idle: Mutex<Vec<Connection>>,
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

    fn is_absent(&self) -> bool {
        matches!(&self.0, Place::File { path, .. } if !path.exists())
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T, Error>) -> Result<T, Error> {
        let (path, idle) = match &self.0 {
            Place::Memory(connection) => return work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner)),
            Place::File { path, idle } => (path, idle),
        };
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_absent() {
            // Open connections would go on using the deleted file.
            idle().clear();
        }
        let reused = idle().pop();
        let mut connection = match reused {
            Some(connection) => connection,
            None => prepare(Connection::open(path)?)?,
        };
        let result = work(&mut connection);
        idle().push(connection);
        result
    }
}

fn prepare(connection: Connection) -> Result<Connection, Error> {
    connection.busy_timeout(PATIENCE)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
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

impl OnlineStore for EmbeddedStore {
    fn write(&self, snapshot: &Snapshot, header: &[u8], mut rows: Vec<(Vec<u8>, Vec<u8>)>) -> Result<(), Error> {
        // In key order every insert lands on the page of the one before.
        rows.sort_unstable();
        self.with(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute(
                "INSERT INTO snapshots (owner, run, token, header) VALUES (?, ?, ?, ?)",
                params![snapshot.owner, snapshot.run, snapshot.token, header],
            )?;
            let id = transaction.last_insert_rowid();
            let mut insert = transaction.prepare("INSERT INTO entries VALUES (?, ?, ?)")?;
            for (key, value) in &rows {
                insert.execute(params![id, key, value])?;
            }
            drop(insert);
            Ok(transaction.commit()?)
        })
    }

    fn read(&self, snapshot: &Snapshot, keys: &[&[u8]]) -> Result<Found, Error> {
        if self.is_absent() {
            return Err(Error::Missing);
        }
        self.with(|connection| {
            // One transaction, so that the snapshot cannot be removed halfway.
            let transaction = connection.transaction()?;
            let (id, header): (i64, _) = transaction
                .prepare_cached("SELECT id, header FROM snapshots WHERE owner = ? AND run = ? AND token = ?")?
                .query_row(params![snapshot.owner, snapshot.run, snapshot.token], |row| Ok((row.get(0)?, row.get(1)?)))
                .optional()?
                .ok_or(Error::Missing)?;
            let mut select = transaction.prepare_cached("SELECT value FROM entries WHERE snapshot = ? AND key = ?")?;
            let values = keys.iter().map(|key| select.query_row(params![id, key], |row| row.get(0)).optional());
            Ok(Found { header, values: values.collect::<Result<_, _>>()? })
        })
    }

    fn remove(&self, owner: &str, unused: &dyn Fn(&Snapshot) -> bool) -> Result<(), Error> {
        if self.is_absent() {
            return Ok(());
        }
        self.with(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let owned: Vec<(i64, Snapshot)> = transaction
                .prepare("SELECT id, run, token FROM snapshots WHERE owner = ?")?
                .query_map([owner], |row| {
                    Ok((row.get(0)?, Snapshot { owner: owner.into(), run: row.get(1)?, token: row.get(2)? }))
                })?
                .collect::<Result<_, _>>()?;
            for (id, _) in owned.iter().filter(|(_, snapshot)| unused(snapshot)) {
                transaction.execute("DELETE FROM entries WHERE snapshot = ?", [id])?;
                transaction.execute("DELETE FROM snapshots WHERE id = ?", [id])?;
            }
            Ok(transaction.commit()?)
        })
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

    fn run(run: u32) -> Snapshot {
        Snapshot { owner: "m".into(), run, token: "t".into() }
    }

    #[test]
    fn snapshots_are_separate_and_outlive_the_process() {
        let folder = tempfile::tempdir().unwrap();
        let open = || EmbeddedStore::at(folder.path().join("online.db"));
        assert!(matches!(open().read(&run(1), &[]), Err(Error::Missing)));
        open().write(&run(1), b"h", vec![(b"a".into(), b"1".into()), (b"b".into(), b"2".into())]).unwrap();
        open().write(&run(2), b"h", vec![(b"a".into(), b"3".into())]).unwrap();
        assert_eq!(open().read(&run(1), &[b"b", b"z"]).unwrap().values, [Some(b"2".into()), None]);

        open().remove("m", &|snapshot| snapshot.run < 2).unwrap();
        assert!(matches!(open().read(&run(1), &[b"a"]), Err(Error::Missing)));
        assert_eq!(open().read(&run(2), &[b"a", b"b"]).unwrap().values, [Some(b"3".into()), None]);
    }

    #[test]
    fn a_newer_format_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        Connection::open(file.path()).unwrap().pragma_update(None, "user_version", 2).unwrap();
        assert!(matches!(EmbeddedStore::at(file.path()).write(&run(1), b"", vec![]), Err(Error::Format(2))));
    }
}
