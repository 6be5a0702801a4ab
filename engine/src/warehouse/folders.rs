//! Garbage collection of loose folders, which are those that no object refers to.
//!
//! A folder is recorded in the catalog as loose before anything is written to it, and again by the
//! transaction that drops its object. The record names a holder: a lock that a statement keeps for
//! as long as it runs. The statement deletes its own loose folders as it ends. If it is killed, the
//! system frees the lock, and a later statement takes the folders over. A folder without a record
//! is never touched.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use chrono::TimeDelta;
use tarn_catalog::{
    DroppedTable, Error as CatalogError, LooseFolder, Object, Objects, add_loose_folder,
    forget_dropped, has_definition, list_dropped, loose_folders, postpone_folder,
    remove_loose_folder, take_over_folder,
};
use tarn_common::logging::{OrLog, remove_file_or_log};
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Result};
use tarn_tables::{Location, sync_folder};
use uuid::Uuid;

use super::errors::{Abort, catalog_error};
use super::instance::{Warehouse, stored_under};
use super::stored::{Storage, TableDefinition};

/// How long a dropped table can be brought back, in microseconds.
pub const DROPPED_TABLE_RETENTION: i64 = TimeDelta::days(7).num_seconds() * 1_000_000;
/// How long a folder that could not be deleted is left alone, in microseconds.
const RETRY_AFTER: i64 = TimeDelta::hours(1).num_seconds() * 1_000_000;

/// The loose folders of one statement.
pub struct Folders {
    warehouse: Arc<Warehouse>,
    /// The statement's name as a holder, and its lock. Both are created when it first holds a
    /// folder.
    lease: Mutex<Option<(String, File)>>,
    /// The new folders that the statement's next commit hands over to objects.
    claimed: Mutex<Vec<String>>,
    /// The tables that the statement may have written to.
    targets: Mutex<Vec<Object>>,
    has_committed: AtomicBool,
    /// Set if a commit failed with an unknown outcome. The statement then deletes nothing as it
    /// ends.
    is_in_doubt: AtomicBool,
}

/// The folder that a table's definition refers to, if Tarn deletes it with the table. It is `None`
/// for the definition of anything but a table or a stream.
pub fn managed_folder(warehouse: &Warehouse, definition: &str) -> Option<Location> {
    match serde_json::from_str::<TableDefinition>(definition)
        .ok()?
        .storage
    {
        Storage::Managed { folder } | Storage::Offline { folder, .. } => {
            Some(warehouse.table_folder(&folder))
        }
        Storage::Stream(stream) => Some(warehouse.table_folder(&stream.folder)),
        Storage::External(_) | Storage::Rejects { .. } | Storage::Uploaded => None,
    }
}

impl Folders {
    pub fn new(warehouse: Arc<Warehouse>) -> Self {
        Self {
            warehouse,
            lease: Mutex::default(),
            claimed: Mutex::default(),
            targets: Mutex::default(),
            has_committed: AtomicBool::new(false),
            is_in_doubt: AtomicBool::new(false),
        }
    }

    /// The statement's name as a holder. The first call takes the lock of that name.
    fn holder(&self) -> Result<String> {
        let mut lease = locked(&self.lease);
        if let Some((holder, _)) = &*lease {
            return Ok(holder.clone());
        }

        let holder = Uuid::new_v4().simple().to_string();
        let lock = self
            .warehouse
            .try_lease(&holder)?
            .ok_or_else(|| Error::of_kind(ErrorKind::Internal, "a new lock is taken"))?;
        *lease = Some((holder.clone(), lock));
        Ok(holder)
    }

    /// A folder as the catalog records it: relative to the warehouse where it can be, so that the
    /// warehouse can be moved.
    fn recorded(&self, folder: &Location) -> String {
        let path = folder.to_path();
        path.strip_prefix(&self.warehouse.folder)
            .map_or_else(|_| folder.to_string(), |inner| inner.display().to_string())
    }

    /// The inverse of [`Self::recorded`].
    fn location(&self, recorded: &str) -> Location {
        stored_under(&self.warehouse.folder, recorded)
    }

    /// Runs a bookkeeping transaction, which does not count as the statement's commit.
    fn write(&self, work: impl FnOnce(&Objects) -> Result<(), Abort>) -> Result<()> {
        self.warehouse.catalog.write(work).map_err(Error::from)
    }

    /// Records a folder that is about to be written. It is deleted unless the statement commits.
    pub fn claim(&self, folder: &Location) -> Result<()> {
        self.write(|objects| self.release(objects, folder))?;
        locked(&self.claimed).push(self.recorded(folder));
        Ok(())
    }

    /// Schedules a folder for deletion when the statement ends, provided that this transaction
    /// commits.
    pub fn release(&self, objects: &Objects, folder: &Location) -> Result<(), Abort> {
        Ok(add_loose_folder(
            objects,
            &self.recorded(folder),
            &self.holder()?,
        )?)
    }

    /// Removes a dropped table's record in this transaction, and releases its folder.
    pub fn purge(&self, objects: &Objects, table: &DroppedTable) -> Result<(), Abort> {
        forget_dropped(objects, table)?;
        match managed_folder(&self.warehouse, &table.definition) {
            Some(folder) => self.release(objects, &folder),
            None => Ok(()),
        }
    }

    /// Notes a table that the statement is about to write to. A write that races with a purge can
    /// recreate the table's folder, which the statement then has to delete.
    pub fn watch(&self, table: &Object) {
        locked(&self.targets).push(table.clone());
    }

    /// Commits `work`. The same transaction removes the records of the claimed folders, which from
    /// then on belong to objects.
    pub fn commit<T>(&self, work: impl FnOnce(&Objects) -> Result<T, Abort>) -> Result<T> {
        let claimed = locked(&self.claimed).clone();
        let result = self.warehouse.catalog.write(|objects| {
            let output = work(objects)?;
            for location in &claimed {
                remove_loose_folder(objects, location, &self.holder()?)?;
            }
            Ok::<_, Abort>(output)
        });
        let result = result.map_err(Error::from);

        match &result {
            Ok(_) => {
                locked(&self.claimed).clear();
                self.has_committed.store(true, Ordering::Relaxed);
            }
            Err(error) if error.kind() == ErrorKind::Storage => {
                self.is_in_doubt.store(true, Ordering::Relaxed)
            }
            Err(_) => {}
        }
        result
    }

    /// Ends the statement: deletes its own loose folders, and any others that are due. A failure
    /// costs only space, and the folder is left for a later statement.
    pub async fn finish(&self) {
        // An object store may be unreachable, and that must not hold up a read-only statement.
        let includes_remote =
            self.has_committed.load(Ordering::Relaxed) || locked(&self.lease).is_some();
        if !self.is_in_doubt.load(Ordering::Relaxed) {
            self.clean_up(includes_remote).await;
        }
        self.end_lease();
    }

    /// Deletes every folder that is due, local or remote, outside any statement.
    pub async fn sweep(warehouse: Arc<Warehouse>) {
        let folders = Self::new(warehouse);
        folders.clean_up(true).await;
        folders.end_lease();
    }

    /// Takes over the folders that are due, and then deletes all that the statement holds.
    async fn clean_up(&self, includes_remote: bool) {
        self.adopt(includes_remote)
            .or_log("look for folders to delete");
        self.delete_held(includes_remote)
            .await
            .or_log("delete a folder that no table needs");
    }

    /// Releases the holder's lock, if there is one, and deletes its file.
    fn end_lease(&self) {
        if let Some((holder, _lock)) = locked(&self.lease).take() {
            remove_file_or_log(&self.warehouse.lock_file(&holder, "lock"));
        }
    }

    /// Becomes the holder of the folders of expired and purged tables, and of those whose holder
    /// has ended.
    fn adopt(&self, includes_remote: bool) -> Result<()> {
        let warehouse = &self.warehouse;
        let now = warehouse.now();
        let targets = std::mem::take(&mut *locked(&self.targets));

        // Read first, so that a statement that finds nothing to delete needs no write transaction.
        let find_garbage = |objects: &Objects| {
            let mut purged = Vec::new();
            for table in &targets {
                if objects.get(table.id)?.is_none() && !has_definition(objects, &table.definition)?
                {
                    purged.extend(managed_folder(warehouse, &table.definition));
                }
            }
            let expired = list_dropped(
                objects,
                i64::MIN..now.saturating_sub(DROPPED_TABLE_RETENTION),
            )?;
            Ok::<_, CatalogError>((purged, expired, loose_folders(objects)?))
        };
        let (purged, expired, loose) = warehouse
            .catalog
            .read(find_garbage)
            .map_err(catalog_error)?;

        // A loose folder is abandoned if its holder's lock can be taken.
        let mut abandoned: Vec<LooseFolder> = Vec::new();
        for folder in loose {
            let is_due = folder.retry_at.is_none_or(|time| time <= now);
            if is_due
                && (includes_remote
                    || matches!(self.location(&folder.location), Location::Local(_)))
                && warehouse.try_lease(&folder.holder)?.is_some()
            {
                remove_file_or_log(&warehouse.lock_file(&folder.holder, "lock"));
                abandoned.push(folder);
            }
        }
        if purged.is_empty() && expired.is_empty() && abandoned.is_empty() {
            return Ok(());
        }

        // If a holder is still alive, and only its lock file was deleted, its commit will fail.
        self.write(|objects| {
            for folder in &purged {
                self.release(objects, folder)?;
            }
            for table in &expired {
                self.purge(objects, table)?;
            }
            for folder in &abandoned {
                take_over_folder(objects, folder, &self.holder()?)?;
            }
            Ok(())
        })
    }

    /// Deletes the folders that the statement holds, and those in object stores only if
    /// `includes_remote` is set. A folder that cannot be deleted is tried again later.
    pub async fn delete_held(&self, includes_remote: bool) -> Result<()> {
        let Some(holder) = locked(&self.lease)
            .as_ref()
            .map(|(holder, _)| holder.clone())
        else {
            return Ok(());
        };

        let loose = self.warehouse.read(loose_folders)?;
        let mut outcomes = Vec::new();
        for folder in loose
            .into_iter()
            .filter(|folder| folder.holder == holder && folder.retry_at.is_none())
        {
            let location = self.location(&folder.location);
            if includes_remote || matches!(location, Location::Local(_)) {
                outcomes.push((folder.location, delete(&location).await));
            }
        }
        if outcomes.is_empty() {
            return Ok(());
        }

        // Remove the records of the deleted folders, postpone the others, and return the first
        // error.
        let retry_at = self.warehouse.now() + RETRY_AFTER;
        self.write(|objects| {
            for (location, outcome) in &outcomes {
                match outcome {
                    Ok(()) => remove_loose_folder(objects, location, &holder)?,
                    Err(_) => postpone_folder(objects, location, retry_at)?,
                }
            }
            Ok(())
        })?;
        outcomes.into_iter().try_for_each(|(_, outcome)| outcome)
    }
}

/// Deletes a folder durably.
async fn delete(folder: &Location) -> Result<()> {
    folder.remove_folder().await?;

    // Sync the parent, or a power cut could bring the folder back after its record has gone.
    match folder {
        Location::Local(path)
            if let Some(parent) = path.parent().filter(|parent| parent.is_dir()) =>
        {
            Ok(sync_folder(parent)?)
        }
        _ => Ok(()),
    }
}

impl Drop for Folders {
    fn drop(&mut self) {
        // Only a cancelled statement still has its lease. Releasing that makes its folders due, and
        // a detached task deletes them.
        if locked(&self.lease).is_some() {
            self.end_lease();
            let sweep = Self::sweep(Arc::clone(&self.warehouse));
            drop(self.warehouse.handle.spawn(sweep));
        }
    }
}
