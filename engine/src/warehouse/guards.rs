//! Keeps the catalog and a table's Delta log in step, though no transaction spans the two.
//!
//! A change to a table's columns is checked against its dependants, and then committed to the log.
//! No dependant may be created in between. So the change holds the table's lock from just before
//! its commit until just after, and gives the table a new revision at both ends. A new dependant
//! commits only if the lock is free, and the revision is the one that it was planned against.
//! Changes share the lock, since the log decides among them.

use std::fmt;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use tarn_catalog::{Id, Kind, Object, Objects};
use tarn_common::{Error, Result};
use tarn_tables::Guard;

use super::errors::{Abort, catalog_error, conflict};
use super::instance::Warehouse;

/// The longest wait for a table's lock. A write waits for a change of columns, which could
/// otherwise lose to one write after another.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(1);

/// The file that is locked while a change to the table's definition commits.
pub fn lock_path(warehouse: &Warehouse, table: Id) -> PathBuf {
    warehouse.lock_file(&format!("table-{table}"), "lock")
}

/// Whether a change to the table's columns or properties is being committed.
pub fn is_being_redefined(warehouse: &Warehouse, table: Id) -> bool {
    File::open(lock_path(warehouse, table))
        .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

/// Returns a conflict unless `table` still has the same name and refers to the same files.
fn check_unmoved(objects: &Objects, table: &Object) -> Result<(), tarn_catalog::Error> {
    match objects.get(table.id)? {
        Some(current) if current.path == table.path && current.definition == table.definition => {
            Ok(())
        }
        _ => Err(tarn_catalog::Error::Conflict),
    }
}

/// Stops a write to a table that was dropped or renamed while it ran.
pub struct WriteGuard {
    pub warehouse: Arc<Warehouse>,
    pub table: Object,
}

impl Guard for WriteGuard {
    fn allow_commit(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let warehouse = &self.warehouse;
            let began = Instant::now();
            while is_being_redefined(warehouse, self.table.id) && began.elapsed() < MAX_LOCK_WAIT {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            warehouse.read(|objects| check_unmoved(objects, &self.table))
        })
    }
}

/// The file that statements lock, shared, while they replace files of the table.
pub fn rewrite_lock_path(warehouse: &Warehouse, table: Id) -> PathBuf {
    warehouse.lock_file(&format!("table-{table}"), "rewrite")
}

fn open_rewrite_lock(warehouse: &Warehouse, table: Id) -> Result<File> {
    std::fs::create_dir_all(warehouse.folder.join("locks"))?;
    Ok(File::create(rewrite_lock_path(warehouse, table))?)
}

/// Keeps every process from compacting the table until the result is dropped. A slow statement would
/// otherwise lose its files to one compaction after another.
pub async fn pause_compaction(warehouse: &Warehouse, table: Id) -> Result<File> {
    let lock = open_rewrite_lock(warehouse, table)?;
    lock_shared(&lock).await?;
    Ok(lock)
}

/// Takes a shared lock that others hold exclusively only for an instant.
async fn lock_shared(lock: &File) -> Result<()> {
    let began = Instant::now();
    while let Err(error) = lock.try_lock_shared() {
        match error {
            TryLockError::Error(error) => return Err(error.into()),
            TryLockError::WouldBlock if began.elapsed() > MAX_LOCK_WAIT => return Err(conflict()),
            TryLockError::WouldBlock => tokio::time::sleep(Duration::from_millis(1)).await,
        }
    }
    Ok(())
}

/// Stops a compaction while a statement has [paused](pause_compaction) it. Once it has allowed the
/// commit, such statements wait until it is dropped.
#[derive(Debug)]
pub struct CompactionGuard {
    write: WriteGuard,
    lock: File,
}

impl CompactionGuard {
    /// Returns a conflict if compaction is paused already, which saves merging in vain.
    pub fn new(warehouse: &Arc<Warehouse>, table: &Object) -> Result<Self> {
        let guard = Self {
            write: WriteGuard {
                warehouse: Arc::clone(warehouse),
                table: table.clone(),
            },
            lock: open_rewrite_lock(warehouse, table.id)?,
        };
        guard.take_lock()?;
        guard.lock.unlock()?;
        Ok(guard)
    }

    fn take_lock(&self) -> Result<()> {
        self.lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => error.into(),
            TryLockError::WouldBlock => conflict(),
        })
    }
}

impl Guard for CompactionGuard {
    fn allow_commit(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.write.allow_commit().await?;
            self.take_lock()
        })
    }
}

/// Stops a change to the definition of a table that was dropped or renamed, or that has gained a
/// dependant. Clones share the lock, which is released when the last is dropped.
#[derive(Clone)]
pub struct RedefinitionGuard {
    warehouse: Arc<Warehouse>,
    table: Object,
    /// The dependants that are known to work after the change.
    checked: Vec<Object>,
    lock: Arc<File>,
    /// Set once the lock is held and the dependants have been checked.
    has_allowed: Arc<AtomicBool>,
}

impl RedefinitionGuard {
    /// Opens the table's lock file. The lock itself is taken just before the commit.
    pub fn new(warehouse: &Arc<Warehouse>, table: &Object, checked: Vec<Object>) -> Result<Self> {
        std::fs::create_dir_all(warehouse.folder.join("locks"))?;
        let lock = Arc::new(File::create(lock_path(warehouse, table.id))?);
        Ok(Self {
            warehouse: Arc::clone(warehouse),
            table: table.clone(),
            checked,
            lock,
            has_allowed: Arc::default(),
        })
    }
}

impl Guard for RedefinitionGuard {
    fn allow_commit(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let catalog = &self.warehouse.catalog;

            // After the first call, the lock has kept new dependants out, so they need no second check.
            if self.has_allowed.load(Ordering::Relaxed) {
                return catalog
                    .read(|objects| check_unmoved(objects, &self.table))
                    .map_err(catalog_error);
            }

            lock_shared(&self.lock).await?;

            // The new revision makes any dependant that was planned before this point conflict.
            let fence = |objects: &Objects| {
                check_unmoved(objects, &self.table)?;
                check_no_other_dependants(objects, &self.table, &self.checked)?;
                Ok::<_, Abort>(objects.touch(self.table.id)?)
            };
            catalog.write(fence).map_err(Error::from)?;
            self.has_allowed.store(true, Ordering::Relaxed);
            Ok(())
        })
    }
}

impl fmt::Debug for WriteGuard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("WriteGuard").field(&self.table.path).finish()
    }
}

impl fmt::Debug for RedefinitionGuard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("RedefinitionGuard")
            .field(&self.table.path)
            .finish()
    }
}

/// Returns a conflict if `object` has a dependant that has not been `checked` against a change to
/// it.
pub fn check_no_other_dependants(
    objects: &Objects,
    object: &Object,
    checked: &[Object],
) -> Result<(), Abort> {
    let is_checked = |current: &Object| {
        checked.iter().any(|earlier| {
            earlier.id == current.id
                && (earlier.revision == current.revision || !depends_by_name(current))
        })
    };
    if objects.dependants(object.id)?.iter().all(is_checked) {
        Ok(())
    } else {
        Err(conflict().into())
    }
}

/// Whether a new revision of `object` may need something different from what it depends on, and so
/// has to be checked again. The revision that a refresh makes does not.
fn depends_by_name(object: &Object) -> bool {
    matches!(object.kind, Kind::View | Kind::Feature)
}
