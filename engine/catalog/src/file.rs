//! The catalog's file: its creation, its format version and its transactions.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::object::{Draft, Kind, ROOT};
use crate::objects::{Objects, TABLES};
use crate::{ADMIN, DEFAULT_CATALOG, DEFAULT_SCHEMA, Error};

/// The version of the tables, and of the definitions in them.
const FORMAT_VERSION: i32 = 2;
/// Turns a catalog of format 1 into one of format 2.
const ADDED_IN_FORMAT_2: &str = "
    CREATE TABLE dropped (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        parent INTEGER NOT NULL,
        catalog TEXT NOT NULL,
        schema TEXT NOT NULL,
        name TEXT NOT NULL,
        owner INTEGER,
        comment TEXT,
        definition TEXT NOT NULL,
        dropped_at INTEGER NOT NULL);
    CREATE INDEX expiry ON dropped (dropped_at);
    CREATE TABLE dropped_grants (
        dropped INTEGER NOT NULL,
        user INTEGER NOT NULL,
        privilege TEXT NOT NULL,
        PRIMARY KEY (dropped, user, privilege)) WITHOUT ROWID;
    CREATE TABLE loose_folders (
        location TEXT PRIMARY KEY,
        holder TEXT NOT NULL,
        retry_at INTEGER) WITHOUT ROWID;";
/// How long a transaction waits for another process to finish its transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// A catalog file. It is created at the first write; until then it reads as a new one would.
#[derive(Debug)]
pub struct Catalog {
    path: PathBuf,
    /// Each transaction takes its own connection, so that reads do not wait for a write.
    idle: Mutex<Vec<Connection>>,
    watchers: Mutex<Vec<Watcher>>,
    /// How often a watcher has seen a change, or has been too new to tell.
    changes_seen: AtomicI64,
}

/// A connection that never writes. SQLite's `data_version` changes only with the commits of other
/// connections, so this one sees them all. Each call takes its own, so that none waits for another.
#[derive(Debug)]
struct Watcher {
    connection: Connection,
    last_version: Option<i64>,
}

impl Catalog {
    /// The catalog in the file at `path`.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            idle: Mutex::default(),
            watchers: Mutex::default(),
            changes_seen: AtomicI64::new(0),
        }
    }

    /// A number that differs after any process has changed the catalog, and now and then without a
    /// change. It takes about a microsecond.
    pub fn stamp(&self) -> Result<i64, Error> {
        let watchers = || self.watchers.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = watchers().pop();
        let mut watcher = match idle {
            Some(watcher) => watcher,
            None if !self.path.try_exists()? => return Ok(-1),
            None => Watcher {
                connection: connect(&self.path)?,
                last_version: None,
            },
        };
        let version = watcher
            .connection
            .prepare_cached("PRAGMA data_version")?
            .query_row([], |row| row.get(0))?;
        if watcher.last_version.replace(version) != Some(version) {
            self.changes_seen.fetch_add(1, Ordering::SeqCst);
        }
        watchers().push(watcher);
        Ok(self.changes_seen.load(Ordering::SeqCst))
    }

    /// Runs `work` on one consistent state of the catalog.
    pub fn read<T>(&self, work: impl FnOnce(&Objects) -> Result<T, Error>) -> Result<T, Error> {
        self.transaction(TransactionBehavior::Deferred, work)?
    }

    /// Runs `work` while holding the write lock. If it succeeds, its changes are on disk.
    pub fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&Objects) -> Result<T, E>,
    ) -> Result<T, E> {
        if !self.path.try_exists().map_err(Error::from)? {
            create(&self.path)?;
        }
        self.transaction(TransactionBehavior::Immediate, work)?
    }

    /// Runs `work` in a transaction, which commits only if `work` succeeds. The outer error is a
    /// failure of the transaction itself, and the inner one is what `work` returned.
    fn transaction<T, E>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Objects) -> Result<T, E>,
    ) -> Result<Result<T, E>, Error> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let exists = self.path.try_exists()?;

        // A file that does not exist yet reads as a new catalog, which is built in memory.
        let reused = idle().pop();
        let mut connection = match reused {
            _ if !exists => initialize(Connection::open_in_memory()?)?,
            Some(connection) => connection,
            None => connect(&self.path)?,
        };

        let transaction = connection.transaction_with_behavior(behavior)?;
        // A catalog of format 1 is read as it is, and migrated together with its first change.
        if matches!(behavior, TransactionBehavior::Immediate)
            && Objects(&transaction).is_format_1()?
        {
            migrate(&transaction)?;
        }

        let result = work(&Objects(&transaction));
        if result.is_ok() {
            transaction.commit()?;
        } else if let Err(error) = transaction.rollback() {
            // The caller needs the error of `work` more than this one.
            tracing::warn!(%error, "could not roll back a catalog transaction");
        }

        // Only connections to the file are reused. If the file is gone, the idle ones are stale.
        if exists {
            idle().push(connection)
        } else {
            idle().clear()
        }
        Ok(result)
    }
}

/// Opens an existing catalog file, and refuses a format that this version cannot read.
fn connect(path: &Path) -> Result<Connection, Error> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        1 | FORMAT_VERSION => Ok(connection),
        0 => Err(Error::Storage(
            format!("{} is not a Tarn catalog", path.display()).into(),
        )),
        other => Err(Error::Format(other)),
    }
}

/// Upgrades a catalog from format 1 to format 2.
fn migrate(connection: &Connection) -> Result<(), Error> {
    connection.execute_batch(ADDED_IN_FORMAT_2)?;
    Ok(connection.pragma_update(None, "user_version", FORMAT_VERSION)?)
}

/// Fills an empty database with the tables, the admin, and the default catalog and schema.
fn initialize(connection: Connection) -> Result<Connection, Error> {
    connection.execute_batch(TABLES)?;
    migrate(&connection)?;
    let objects = Objects(&connection);
    objects.create(&Draft::new(ROOT, Kind::User, ADMIN))?;
    let main = objects.create(&Draft::new(ROOT, Kind::Catalog, DEFAULT_CATALOG))?;
    objects.create(&Draft::new(main.id, Kind::Schema, DEFAULT_SCHEMA))?;
    Ok(connection)
}

/// Builds the file under another name, so that no process ever opens half a catalog.
fn create(path: &Path) -> Result<(), Error> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;

    // Several processes may get here at once. The first to take the lock creates the file.
    let lock = File::create(path.with_extension("lock"))?;
    lock.lock()?;
    if path.try_exists()? {
        return Ok(());
    }

    // The staged file needs no journal: it is synced once, before it gets its name.
    let staged = path.with_extension("new");
    File::create(&staged)?;
    let connection = Connection::open(&staged)?;
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")?;
    let connection = initialize(connection)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    drop(connection);
    File::options().write(true).open(&staged)?.sync_all()?;
    fs::rename(&staged, &path)?;

    // Make the rename durable, and the folder's entry in its parent too. Only Unix can sync a
    // folder. A folder that cannot be opened was not created here.
    for folder in folder
        .ancestors()
        .filter(|_| cfg!(unix))
        .filter_map(|folder| File::open(folder).ok())
        .take(2)
    {
        folder.sync_all()?;
    }
    Ok(())
}
