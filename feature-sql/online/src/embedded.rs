//! The online store inside a warehouse: one SQLite file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, MAIN_DB, OptionalExtension, TransactionBehavior, params};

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
        /// Each with the file as it last saw it, which may have been deleted or cut short since.
        idle: Mutex<Vec<(Connection, FileState)>>,
    },
    Memory(Mutex<Connection>),
}

impl EmbeddedStore {
    /// The store in the file at `path`, which the first write creates.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(Place::File {
            path: path.into(),
            idle: Mutex::default(),
        })
    }

    /// A store that ends with this value.
    pub fn in_memory() -> Result<Self, Error> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(TABLES)?;
        Ok(Self(Place::Memory(Mutex::new(connection))))
    }

    /// Only `creating` makes the file where there is none.
    fn with<T>(
        &self,
        creating: bool,
        work: impl FnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (path, idle) = match &self.0 {
            Place::Memory(connection) => {
                return work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner));
            }
            Place::File { path, idle } => (path, idle),
        };
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let file = FileState::of(path);
        let reused = std::iter::from_fn(|| idle().pop())
            .find(|(_, seen)| file.is_some_and(|file| file.follows(*seen)));
        let (mut connection, file) = match (reused, file) {
            (Some((connection, _)), Some(file)) => (connection, file),
            (_, None) if !creating => return Err(Error::Missing),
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

    /// The store never shrinks its file, and reading a mapped page past the end would kill the
    /// process.
    fn follows(self, earlier: Self) -> bool {
        self.inode == earlier.inode && self.bytes >= earlier.bytes
    }
}

fn prepare(connection: Connection) -> Result<Connection, Error> {
    connection.busy_timeout(PATIENCE)?;
    // Look-ups hit pages at random, and a mapped page costs no system call and no copy.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA cache_size = -32000; PRAGMA mmap_size = 1073741824;",
    )?;
    // A key that has been removed may be personal data, so its bytes do not stay in a free page.
    connection.pragma_update(None, "secure_delete", true)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        FORMAT_VERSION => {}
        0 => {
            // SQLite does not wait for the lock that this change takes.
            let began = Instant::now();
            while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
                if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
                    || began.elapsed() > PATIENCE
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

/// The number and the state of a set.
fn find(connection: &Connection, set: &Set) -> Result<Option<(i64, Vec<u8>)>, Error> {
    let mut select =
        connection.prepare_cached("SELECT id, state FROM sets WHERE owner = ? AND token = ?")?;
    Ok(select
        .query_row([&set.owner, &set.token], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
        .optional()?)
}

/// Clears the write-ahead log of what has been removed, unless another connection is using it just
/// now.
fn empty_journal(connection: &Connection) -> Result<(), Error> {
    connection.busy_timeout(Duration::from_millis(20))?;
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    Ok(connection.busy_timeout(PATIENCE)?)
}

/// Closing a file ends the locks that the process has on it, so this is only for one that goes if
/// it opens.
fn is_writable(path: &str) -> bool {
    File::options().append(true).open(path).is_ok()
}

/// Reads the whole file.
fn check(connection: &Connection) -> Result<(), Error> {
    let verdict: String =
        connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    let has_tables = [
        "SELECT id, owner, token, state FROM sets",
        "SELECT set_id, key, value FROM entries",
    ]
    .iter()
    .all(|select| connection.prepare(select).is_ok());
    // SQLite takes a header that names an unknown way of writing for that of a file which it may
    // only read.
    let is_frozen = connection.is_readonly(MAIN_DB)? && connection.path().is_some_and(is_writable);
    if verdict == "ok" && has_tables && !is_frozen {
        Ok(())
    } else {
        Err(Error::Damaged)
    }
}

impl OnlineStore for EmbeddedStore {
    fn get(&self, set: &Set, keys: &[&[u8]]) -> Result<Found, Error> {
        self.with(false, |connection| {
            // While this statement has a row to give, its read transaction lasts, at less cost than
            // BEGIN.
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
            let mut delete = transaction.prepare("DELETE FROM entries WHERE set_id = ? AND key = ?")?;
            for (key, value) in entries {
                if value.is_empty() { delete.execute(params![id, key]) } else { insert.execute(params![id, key, value]) }?;
            }
            drop((insert, delete));
            transaction.commit()?;
            if entries.iter().any(|(_, value)| value.is_empty()) { empty_journal(connection) } else { Ok(()) }
        })
    }

    fn scan(&self, set: &Set, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), Error> {
        self.with(false, |connection| {
            let transaction = connection.transaction()?;
            let (id, _) = find(&transaction, set)?.ok_or(Error::Missing)?;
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
        let Place::File { path, idle } = &self.0 else {
            return Ok(false);
        };
        if !path.exists() {
            return Ok(false);
        }
        // Without the lock, one process could delete the file that another has just made afresh.
        let lock = File::create(path.with_extension("lock"))?;
        lock.lock()?;
        // What these have cached could hide the damage.
        idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
        match self.with(false, |connection| check(connection)) {
            Err(Error::Damaged) => {}
            Ok(()) | Err(Error::Missing) => return Ok(false),
            Err(error) => return Err(error),
        }
        idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
        // The journal goes first, or it would be applied to the next file of this name.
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
        let removed = self.with(false, |connection| {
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
                empty_journal(connection)
            }
        });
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
        assert_eq!(
            run(2).scan(&open()).unwrap(),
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
        let place = bytes
            .windows(9)
            .position(|window| window == b"the value")
            .unwrap();
        bytes[place] ^= 1;
        fs::write(&path, bytes).unwrap();
        assert!(matches!(
            run(1).verify(&EmbeddedStore::at(&path)),
            Err(Error::Damaged)
        ));
    }

    #[test]
    fn a_file_with_a_damaged_header_is_started_afresh() {
        // The places of the way of writing, and of the schema's format.
        for place in [18, 47] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("online.db");
            run(1).write(&EmbeddedStore::at(&path), vec![]).unwrap();
            let mut bytes = fs::read(&path).unwrap();
            bytes[place] = 9;
            fs::write(&path, bytes).unwrap();
            let store = EmbeddedStore::at(&path);
            assert!(store.reset_if_damaged().unwrap(), "byte {place}");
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
