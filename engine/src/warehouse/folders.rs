//! The folders that no object names, and how they come to be deleted.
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
use tarn_catalog::{Dropped, Error as CatalogError, LooseFolder, Object, Objects};
use tarn_common::logging::{OrLog, remove_file_or_log};
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Result};
use tarn_tables::{Location, sync_folder};

use super::errors::{Abort, catalog_error};
use super::instance::{Warehouse, stored_under};
use super::stored::{Storage, Table};

/// How long a dropped table can be brought back, in microseconds.
pub const DROPPED_TABLES_STAY: i64 = TimeDelta::days(7).num_seconds() * 1_000_000;
/// How long a folder that could not be deleted is left alone, in microseconds.
const RETRY_AFTER: i64 = TimeDelta::hours(1).num_seconds() * 1_000_000;

/// The loose folders of one statement.
pub struct Folders {
    warehouse: Arc<Warehouse>,
    /// Its name as a holder and its lock, once it has held a folder.
    lease: Mutex<Option<(String, File)>>,
    /// Those that its next commit gives to an object.
    new: Mutex<Vec<String>>,
    /// The managed tables that it may have written to.
    targets: Mutex<Vec<Object>>,
    has_committed: AtomicBool,
    /// Set if a commit failed in such a way that it may yet turn out to have been made.
    is_in_doubt: AtomicBool,
}

/// The folder of a table's definition, if Tarn deletes it with the table.
pub fn managed_folder(warehouse: &Warehouse, definition: &str) -> Option<Location> {
    match serde_json::from_str::<Table>(definition).ok()?.storage {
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
            new: Mutex::default(),
            targets: Mutex::default(),
            has_committed: AtomicBool::new(false),
            is_in_doubt: AtomicBool::new(false),
        }
    }

    fn holder(&self) -> Result<String> {
        let mut lease = locked(&self.lease);
        if let Some((holder, _)) = &*lease {
            return Ok(holder.clone());
        }
        let holder = uuid::Uuid::new_v4().simple().to_string();
        let lock = self.warehouse.try_lease(&holder)?;
        *lease = Some((
            holder.clone(),
            lock.ok_or_else(|| Error::of_kind(ErrorKind::Internal, "a new lock is taken"))?,
        ));
        Ok(holder)
    }

    /// Relative to the warehouse where it can be, so that the warehouse can be moved.
    fn recorded(&self, folder: &Location) -> String {
        let path = folder.to_path();
        path.strip_prefix(&self.warehouse.folder)
            .map_or_else(|_| folder.to_string(), |inner| inner.display().to_string())
    }

    fn location(&self, recorded: &str) -> Location {
        stored_under(&self.warehouse.folder, recorded)
    }

    fn write(&self, work: impl FnOnce(&Objects) -> Result<(), Abort>) -> Result<()> {
        self.warehouse.catalog.write(work).map_err(Error::from)
    }

    /// Records a folder that is about to be written. It goes again unless the statement commits.
    pub fn claim(&self, folder: &Location) -> Result<()> {
        self.write(|objects| self.release(objects, folder))?;
        locked(&self.new).push(self.recorded(folder));
        Ok(())
    }

    /// Has a folder go when the statement ends, provided that this transaction commits.
    pub fn release(&self, objects: &Objects, folder: &Location) -> Result<(), Abort> {
        Ok(objects.add_loose_folder(&self.recorded(folder), &self.holder()?)?)
    }

    /// Deletes a dropped table for good, in this transaction.
    pub fn purge(&self, objects: &Objects, table: &Dropped) -> Result<(), Abort> {
        objects.forget_dropped(table)?;
        managed_folder(&self.warehouse, &table.definition)
            .map_or(Ok(()), |folder| self.release(objects, &folder))
    }

    /// Notes a table that the statement is about to write to. If that races with a purge, it brings
    /// the folder back.
    pub fn watch(&self, table: &Object) {
        locked(&self.targets).push(table.clone());
    }

    /// Commits `work`, together with the objects' ownership of the folders that have been claimed.
    pub fn commit<T>(&self, work: impl FnOnce(&Objects) -> Result<T, Abort>) -> Result<T> {
        let claimed = locked(&self.new).clone();
        let result = self.warehouse.catalog.write(|objects| {
            let done = work(objects)?;
            for location in &claimed {
                objects.remove_loose_folder(location, &self.holder()?)?;
            }
            Ok::<_, Abort>(done)
        });
        let result = result.map_err(Error::from);
        match &result {
            Ok(_) => {
                locked(&self.new).clear();
                self.has_committed.store(true, Ordering::Relaxed);
            }
            Err(error) if error.kind() == ErrorKind::Storage => {
                self.is_in_doubt.store(true, Ordering::Relaxed)
            }
            Err(_) => {}
        }
        result
    }

    /// Ends the statement: deletes its own loose folders, and any that are due. What fails costs
    /// only space, and is left for a later statement.
    pub async fn finish(&self) {
        // An object store may be out of reach, which must not hold up a mere query.
        let reaches_stores =
            self.has_committed.load(Ordering::Relaxed) || locked(&self.lease).is_some();
        if !self.is_in_doubt.load(Ordering::Relaxed) {
            self.clean_up(reaches_stores).await;
        }
        self.end_lease();
    }

    /// Deletes what is due, anywhere, without a statement.
    pub async fn sweep(warehouse: Arc<Warehouse>) {
        let folders = Self::new(warehouse);
        folders.clean_up(true).await;
        folders.end_lease();
    }

    async fn clean_up(&self, reaches_stores: bool) {
        self.adopt(reaches_stores)
            .or_log("look for folders to delete");
        self.delete_own(reaches_stores)
            .await
            .or_log("delete a folder that no table needs");
    }

    fn end_lease(&self) {
        if let Some((holder, _lock)) = locked(&self.lease).take() {
            remove_file_or_log(&self.warehouse.lock_file(&holder, "lock"));
        }
    }

    /// Becomes the holder of the folders of expired and purged tables, and of those whose holder
    /// has ended.
    fn adopt(&self, reaches_stores: bool) -> Result<()> {
        let warehouse = &self.warehouse;
        let now = warehouse.now();
        let targets = std::mem::take(&mut *locked(&self.targets));
        let look = |objects: &Objects| {
            let mut purged = Vec::new();
            for table in &targets {
                if objects.get(table.id)?.is_none() && !objects.has_definition(&table.definition)? {
                    purged.extend(managed_folder(warehouse, &table.definition));
                }
            }
            let expired = objects.dropped(i64::MIN..now.saturating_sub(DROPPED_TABLES_STAY))?;
            Ok::<_, CatalogError>((purged, expired, objects.loose_folders()?))
        };
        let (purged, expired, loose) = warehouse.catalog.read(look).map_err(catalog_error)?;

        let mut abandoned: Vec<LooseFolder> = Vec::new();
        for folder in loose {
            let is_due = folder.retry_at.is_none_or(|time| time <= now)
                && (reaches_stores
                    || matches!(self.location(&folder.location), Location::Local(_)));
            if is_due && warehouse.try_lease(&folder.holder)?.is_some() {
                remove_file_or_log(&warehouse.lock_file(&folder.holder, "lock"));
                abandoned.push(folder);
            }
        }
        if purged.is_empty() && expired.is_empty() && abandoned.is_empty() {
            return Ok(());
        }
        // A holder that is alive after all, because its lock was deleted, then fails to commit.
        self.write(|objects| {
            purged
                .iter()
                .try_for_each(|folder| self.release(objects, folder))?;
            expired
                .iter()
                .try_for_each(|table| self.purge(objects, table))?;
            abandoned
                .iter()
                .try_for_each(|folder| Ok(objects.take_over_folder(folder, &self.holder()?)?))
        })
    }

    /// Deletes the folders that the statement holds. Those that it cannot are tried again later.
    pub async fn delete_own(&self, reaches_stores: bool) -> Result<()> {
        let Some(holder) = locked(&self.lease)
            .as_ref()
            .map(|(holder, _)| holder.clone())
        else {
            return Ok(());
        };
        let loose = self.warehouse.read(|objects| objects.loose_folders())?;
        let mut outcomes = Vec::new();
        for folder in loose
            .into_iter()
            .filter(|folder| folder.holder == holder && folder.retry_at.is_none())
        {
            let location = self.location(&folder.location);
            if reaches_stores || matches!(location, Location::Local(_)) {
                outcomes.push((folder.location, delete(&location).await));
            }
        }
        if outcomes.is_empty() {
            return Ok(());
        }
        let retry_at = self.warehouse.now() + RETRY_AFTER;
        self.write(|objects| {
            Ok(outcomes
                .iter()
                .try_for_each(|(location, outcome)| match outcome {
                    Ok(()) => objects.remove_loose_folder(location, &holder),
                    Err(_) => objects.postpone_folder(location, retry_at),
                })?)
        })?;
        outcomes.into_iter().try_for_each(|(_, outcome)| outcome)
    }
}

async fn delete(folder: &Location) -> Result<()> {
    folder.remove_folder().await?;
    // Or a power cut could bring it back after its record has gone.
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
        // Only a statement that was cancelled still has its lease. Once that is freed, its folders
        // are due.
        if locked(&self.lease).is_some() {
            self.end_lease();
            drop(
                self.warehouse
                    .handle
                    .spawn(Self::sweep(Arc::clone(&self.warehouse))),
            );
        }
    }
}
