//! The online store inside a warehouse: one SQLite file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, MAIN_DB, OptionalExtension, TransactionBehavior, params};

use crate::{Entry, Error, Found, OnlineStore, Set};

/// The version of the tables' layout, which the file keeps as its `user_version`.
const FORMAT_VERSION: i32 = 1;
/// How long a writer waits for another, which may be writing millions of entities.
const BUSY_TIMEOUT: Duration = Duration::from_secs(600);

const ROWS_PER_STATEMENT: usize = 256;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS sets (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, token TEXT NOT NULL, state BLOB NOT NULL, \
        UNIQUE (owner, token));
    CREATE TABLE IF NOT EXISTS entries (
        set_id INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, \
        PRIMARY KEY (set_id, key)) WITHOUT ROWID;";

/// An [`OnlineStore`] in a file that several processes may share, or in memory.
#[derive(Debug)]
pub struct EmbeddedStore(Backing);

/// Where the database is kept.
#[derive(Debug)]
enum Backing {
    /// Each call takes its own connection, so that reads do not wait for a write.
    File {
        path: PathBuf,
        /// The pooled connections, each with the state of the file when it was last used. The file
        /// may have been deleted or truncated since.
        idle: Mutex<Vec<(Connection, FileState)>>,
    },
    Memory(Mutex<Connection>),
}

impl EmbeddedStore {
    /// The store in the file at `path`, which the first write creates.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(Backing::File {
            path: path.into(),
            idle: Mutex::default(),
        })
    }

    /// A store in memory, whose contents are lost when it is dropped.
    pub fn in_memory() -> Result<Self, Error> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(TABLES)?;
        Ok(Self(Backing::Memory(Mutex::new(connection))))
    }

    /// Runs `work` on a connection. If there is no file, this creates it when `create` is set, and
    /// otherwise fails with [`Error::Missing`].
    fn with_connection<T>(
        &self,
        create: bool,
        work: impl FnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (path, idle) = match &self.0 {
            Backing::Memory(connection) => {
                return work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner));
            }
            Backing::File { path, idle } => (path, idle),
        };
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);

        // Take a pooled connection, and close any whose file has been replaced or truncated.
        let file = FileState::of(path);
        let reused = std::iter::from_fn(|| idle().pop())
            .find(|(_, seen)| file.is_some_and(|file| file.is_continuation_of(*seen)));
        let (mut connection, file) = match (reused, file) {
            (Some((connection, _)), Some(file)) => (connection, file),
            (_, None) if !create => return Err(Error::Missing),
            _ => (
                prepare(Connection::open(path)?)?,
                FileState::of(path).unwrap_or_default(),
            ),
        };
        let result = work(&mut connection);
        idle().push((connection, file));
        result
    }
}

/// Enough about the database file to notice that it has been replaced or truncated.
#[derive(Debug, Clone, Copy, Default)]
struct FileState {
    inode: u64,
    bytes: u64,
}

impl FileState {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&file);
        // Elsewhere an open file cannot be deleted.
        #[cfg(not(unix))]
        let inode = 0;
        Some(Self {
            inode,
            bytes: file.len(),
        })
    }

    /// Whether this is still the file that was seen `earlier`. The store never shrinks its file, so
    /// a shorter one was truncated from outside, and reading a mapped page past its end would kill
    /// the process.
    fn is_continuation_of(self, earlier: Self) -> bool {
        self.inode == earlier.inode && self.bytes >= earlier.bytes
    }
}

/// Configures a new connection, checks the file's format, and creates the tables of a new file.
fn prepare(connection: Connection) -> Result<Connection, Error> {
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Look-ups hit pages at random, and a mapped page costs no system call and no copy.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA cache_size = -32000; PRAGMA mmap_size = 1073741824;",
    )?;
    // A key that has been removed may be personal data, so its bytes do not stay in a free page.
    connection.pragma_update(None, "secure_delete", true)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        FORMAT_VERSION => {}
        0 => {
            // The file is new. SQLite's busy timeout does not cover the lock that the change to WAL
            // takes, so retry here.
            let began = Instant::now();
            while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
                if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
                    || began.elapsed() > BUSY_TIMEOUT
                {
                    return Err(error.into());
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            connection.execute_batch(&format!(
                "BEGIN IMMEDIATE; {TABLES} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            ))?;
        }
        other => return Err(Error::Format(other)),
    }
    Ok(connection)
}

/// The id and the state of a set, if it exists.
fn find_set(connection: &Connection, set: &Set) -> Result<Option<(i64, Vec<u8>)>, Error> {
    let mut select =
        connection.prepare_cached("SELECT id, state FROM sets WHERE owner = ? AND token = ?")?;
    Ok(select
        .query_row([&set.owner, &set.token], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
        .optional()?)
}

/// Adds, replaces and removes entries of the set `id`.
fn write_entries(connection: &Connection, id: i64, entries: &[Entry]) -> Result<(), Error> {
    let (removed, added): (Vec<_>, Vec<_>) =
        entries.iter().partition(|(_, value)| value.is_empty());
    let mut delete = connection.prepare("DELETE FROM entries WHERE set_id = ? AND key = ?")?;
    for (key, _) in removed {
        delete.execute(params![id, key])?;
    }

    // Within a statement SQLite stays on the page of the last row, and does not search from the root.
    for rows in added.chunks(ROWS_PER_STATEMENT) {
        let values = vec!["(?1, ?, ?)"; rows.len()].join(",");
        let mut insert = connection
            .prepare_cached(&format!("INSERT OR REPLACE INTO entries VALUES {values}"))?;
        insert.raw_bind_parameter(1, id)?;
        for (index, (key, value)) in rows.iter().enumerate() {
            insert.raw_bind_parameter(2 * index + 2, key)?;
            insert.raw_bind_parameter(2 * index + 3, value)?;
        }
        insert.raw_execute()?;
    }
    Ok(())
}

/// Truncates the write-ahead log, which still holds the bytes of removed keys. Gives up quickly if
/// another connection is using the log.
fn truncate_wal(connection: &Connection) -> Result<(), Error> {
    connection.busy_timeout(Duration::from_millis(20))?;
    if let Err(error) = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        && error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
    {
        tracing::warn!(%error, "could not truncate the online store's write-ahead log");
    }
    Ok(connection.busy_timeout(BUSY_TIMEOUT)?)
}

/// Whether the operating system lets this process write the file.
///
/// Closing a file releases all the locks that the process has on it. So call this only for a file
/// that will be deleted if the answer is yes.
fn is_writable(path: &str) -> bool {
    File::options().append(true).open(path).is_ok()
}

/// Reads the whole file, and fails with [`Error::Damaged`] unless it is sound.
fn check_integrity(connection: &Connection) -> Result<(), Error> {
    let verdict: String =
        connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    let has_tables = [
        "SELECT id, owner, token, state FROM sets",
        "SELECT set_id, key, value FROM entries",
    ]
    .iter()
    .all(|select| connection.prepare(select).is_ok());

    // If the header's write version is damaged, SQLite opens the file read-only and reports no
    // error.
    let is_wrongly_read_only =
        connection.is_readonly(MAIN_DB)? && connection.path().is_some_and(is_writable);
    if verdict == "ok" && has_tables && !is_wrongly_read_only {
        Ok(())
    } else {
        Err(Error::Damaged)
    }
}

impl OnlineStore for EmbeddedStore {
    fn get(&self, set: &Set, keys: &[&[u8]]) -> Result<Found, Error> {
        self.with_connection(false, |connection| {
            // The read transaction lasts while this statement is unfinished. So the state and the
            // values come from one snapshot, at less cost than with BEGIN.
            let mut find = connection
                .prepare_cached("SELECT id, state FROM sets WHERE owner = ? AND token = ?")?;
            let mut sets = find.query([&set.owner, &set.token])?;
            let (id, state): (i64, _) = sets.next()?.ok_or(Error::Missing)?.try_into()?;
            let mut select = connection
                .prepare_cached("SELECT value FROM entries WHERE set_id = ? AND key = ?")?;
            let values = keys.iter().map(|key| {
                select
                    .query_row(params![id, key], |row| row.get(0))
                    .optional()
            });
            Ok(Found {
                state,
                values: values.collect::<Result<_, _>>()?,
            })
        })
    }

    fn put(
        &self,
        set: &Set,
        expected: Option<&[u8]>,
        next: &[u8],
        entries: &[Entry],
    ) -> Result<(), Error> {
        self.with_connection(expected.is_none(), |connection| {
            // Take the write lock first, so that the state cannot change after it is compared.
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let current = find_set(&transaction, set)?;
            if current.as_ref().map(|(_, state)| state.as_slice()) != expected {
                return Err(Error::Diverged);
            }

            let id: i64 = transaction.query_row(
                "INSERT INTO sets (owner, token, state) VALUES (?1, ?2, ?3) \
                 ON CONFLICT DO UPDATE SET state = ?3 RETURNING id",
                params![set.owner, set.token, next],
                |row| row.get(0),
            )?;
            write_entries(&transaction, id, entries)?;
            transaction.commit()?;

            if entries.iter().any(|(_, value)| value.is_empty()) {
                truncate_wal(connection)
            } else {
                Ok(())
            }
        })
    }

    fn scan(&self, set: &Set, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), Error> {
        self.with_connection(false, |connection| {
            let transaction = connection.transaction()?;
            let (id, _) = find_set(&transaction, set)?.ok_or(Error::Missing)?;
            let mut select =
                transaction.prepare("SELECT key, value FROM entries WHERE set_id = ?")?;
            let mut rows = select.query([id])?;
            while let Some(row) = rows.next()? {
                visit(
                    row.get_ref(0)?.as_bytes().unwrap_or_default(),
                    row.get_ref(1)?.as_bytes().unwrap_or_default(),
                );
            }
            Ok(())
        })
    }

    fn reset_if_damaged(&self) -> Result<bool, Error> {
        let Backing::File { path, idle } = &self.0 else {
            return Ok(false);
        };
        if !path.exists() {
            return Ok(false);
        }
        // Without the lock, one process could delete the file that another has just made afresh.
        let lock = File::create(path.with_extension("lock"))?;
        lock.lock()?;

        // Close the pooled connections, whose cached pages could hide the damage.
        idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
        match self.with_connection(false, |connection| check_integrity(connection)) {
            Err(Error::Damaged) => {}
            Ok(()) | Err(Error::Missing) => return Ok(false),
            Err(error) => return Err(error),
        }
        idle.lock().unwrap_or_else(PoisonError::into_inner).clear();

        // Delete the write-ahead log first, or it would be applied to the next file of this name.
        for suffix in ["-wal", "-shm", ""] {
            let mut file = path.clone().into_os_string();
            file.push(suffix);
            match fs::remove_file(file) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(error.into());
                }
                _ => {}
            }
        }
        Ok(true)
    }

    fn remove(&self, owner: &str, unused: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        let removed = self.with_connection(false, |connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let owned: Vec<(i64, String)> = transaction
                .prepare("SELECT id, token FROM sets WHERE owner = ?")?
                .query_map([owner], |row| row.try_into())?
                .collect::<Result<_, _>>()?;
            let unused: Vec<i64> = owned
                .iter()
                .filter(|(_, token)| unused(token))
                .map(|(id, _)| *id)
                .collect();
            for id in &unused {
                transaction.execute("DELETE FROM entries WHERE set_id = ?", [id])?;
                transaction.execute("DELETE FROM sets WHERE id = ?", [id])?;
            }
            transaction.commit()?;
            if unused.is_empty() {
                Ok(())
            } else {
                truncate_wal(connection)
            }
        });

        // Without a file there is nothing to remove.
        if matches!(removed, Err(Error::Missing)) {
            Ok(())
        } else {
            removed
        }
    }

    fn is_remote(&self) -> bool {
        false
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged,
            // A damaged header has no code of its own.
            _ if error.to_string().starts_with("unsupported file format") => Self::Damaged,
            _ => Self::Storage(Box::new(error)),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Storage(Box::new(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Snapshot;

    fn run(run: u32) -> Snapshot {
        Snapshot {
            set: Set {
                owner: "m".into(),
                token: "t".into(),
            },
            run,
        }
    }

    #[test]
    fn a_run_leaves_the_one_before_it_readable() {
        let folder = tempfile::tempdir().unwrap();
        let open = || EmbeddedStore::at(folder.path().join("online.db"));
        assert!(matches!(run(1).read(&open(), &[]), Err(Error::Missing)));
        run(1)
            .write(
                &open(),
                vec![(b"a".into(), b"1".into()), (b"b".into(), b"2".into())],
            )
            .unwrap();
        assert!(matches!(run(2).read(&open(), &[]), Err(Error::Missing)));

        let changes = [
            (b"a".into(), Some(b"1".into())),
            (b"b".into(), None),
            (b"c".into(), Some(b"3".into())),
        ];
        assert_eq!(run(2).amend(&open(), &changes, 1).unwrap(), 2);
        assert_eq!(
            run(1).read(&open(), &[b"b", b"c"]).unwrap(),
            [Some(b"2".into()), None]
        );
        let mut entries = Vec::<Entry>::new();
        run(2)
            .scan(&open(), &mut |key, value| entries.push((key.into(), value)))
            .unwrap();
        assert_eq!(
            entries,
            [(b"a".into(), b"1".into()), (b"c".into(), b"3".into())]
        );
        assert!(matches!(
            run(2).amend(&open(), &[], 1),
            Err(Error::Diverged)
        ));

        open().remove("m", &|token| token == "t").unwrap();
        assert!(matches!(run(2).read(&open(), &[b"a"]), Err(Error::Missing)));
    }

    fn stored_keys(store: &EmbeddedStore) -> Vec<Vec<u8>> {
        let mut keys = Vec::new();
        store
            .scan(&run(1).set, &mut |key, _| keys.push(key.to_vec()))
            .unwrap();
        keys
    }

    #[test]
    fn a_removed_key_goes_once_no_run_that_has_it_can_be_read() {
        let store = EmbeddedStore::in_memory().unwrap();
        let entry = |key: &[u8]| (key.to_vec(), b"1".to_vec());
        run(1)
            .write(&store, vec![entry(b"a"), entry(b"b"), entry(b"c")])
            .unwrap();
        run(2)
            .amend(&store, &[(b"a".into(), None), (b"b".into(), None)], 1)
            .unwrap();
        run(2).prune(&store, 1).unwrap();
        assert_eq!(run(1).read(&store, &[b"a"]).unwrap(), [Some(b"1".into())]);

        run(3)
            .amend(&store, &[(b"b".into(), Some(b"2".into()))], 1)
            .unwrap();
        run(3).prune(&store, 3).unwrap();
        assert_eq!(stored_keys(&store), [b"b", b"c"]);
        assert_eq!(
            run(3).read(&store, &[b"a", b"b"]).unwrap(),
            [None, Some(b"2".into())]
        );
        assert!(matches!(
            run(1).read(&store, &[b"a"]),
            Err(Error::Superseded)
        ));
        run(3).verify(&store).unwrap();
    }

    #[test]
    fn a_set_of_format_1_loses_the_keys_that_it_had_only_marked_as_removed() {
        let store = EmbeddedStore::in_memory().unwrap();
        let state = [1_u64, 1, 2, 1, 0, 0].map(u64::to_le_bytes).concat();
        let value = [[1, 0, 0, 0, 2, 0, 0, 0].as_slice(), b"x"].concat();
        let removed = [[2, 0, 0, 0, 0, 0, 0, 0].as_slice(), &value].concat();
        store
            .put(
                &run(1).set,
                None,
                &state,
                &[(b"a".into(), removed), (b"b".into(), value)],
            )
            .unwrap();
        run(3).amend(&store, &[], 2).unwrap();
        run(3).prune(&store, 3).unwrap();
        assert_eq!(stored_keys(&store), [b"b"]);
        run(3).verify(&store).unwrap();
    }

    #[test]
    fn a_changed_byte_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("online.db");
        run(1)
            .write(
                &EmbeddedStore::at(&path),
                vec![(b"a".into(), b"the value".into())],
            )
            .unwrap();
        let mut bytes = fs::read(&path).unwrap();
        let offset = bytes
            .windows(9)
            .position(|window| window == b"the value")
            .unwrap();
        bytes[offset] ^= 1;
        fs::write(&path, bytes).unwrap();
        assert!(matches!(
            run(1).verify(&EmbeddedStore::at(&path)),
            Err(Error::Damaged)
        ));
    }

    #[test]
    fn a_file_with_a_damaged_header_is_started_afresh() {
        // The offsets in the header of the write version, and of the schema format.
        for offset in [18, 47] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("online.db");
            run(1).write(&EmbeddedStore::at(&path), vec![]).unwrap();
            let mut bytes = fs::read(&path).unwrap();
            bytes[offset] = 9;
            fs::write(&path, bytes).unwrap();
            let store = EmbeddedStore::at(&path);
            assert!(store.reset_if_damaged().unwrap(), "byte {offset}");
            run(1).write(&store, vec![]).unwrap();
            assert!(!store.reset_if_damaged().unwrap());
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        Connection::open(file.path())
            .unwrap()
            .pragma_update(None, "user_version", 2)
            .unwrap();
        assert!(matches!(
            run(1).write(&EmbeddedStore::at(file.path()), vec![]),
            Err(Error::Format(2))
        ));
    }
}
