//! Deletes the online values that a killed first run or a killed `DROP` has left. The catalog has no
//! record of their materialization, so no later run or `DROP` would.
//!
//! Such a statement holds a lock on `locks/<uid>.unrecorded`, and deletes that file when it ends.

use std::fs::{self, File};
use std::path::PathBuf;

use tarn_catalog::Kind;
use tarn_common::Result;
use tarn_common::logging::{OrLog, remove_file_or_log};
use tarn_feature_sql::{Materialization, store_error};
use tarn_online::OnlineStore;

use super::instance::Warehouse;
use super::stored::definition;

const EXTENSION: &str = "unrecorded";

/// The mark of a statement during which a materialization has sets but is not in the catalog.
pub struct UnrecordedSets {
    path: PathBuf,
    _lock: File,
}

impl UnrecordedSets {
    pub fn mark(warehouse: &Warehouse, uid: &str) -> Result<Self> {
        fs::create_dir_all(warehouse.folder.join("locks"))?;
        let path = warehouse.lock_file(uid, EXTENSION);
        let lock = File::create(&path)?;
        // A `DROP` must not wait for a first run that has just committed.
        lock.lock_shared()?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for UnrecordedSets {
    fn drop(&mut self) {
        remove_file_or_log(&self.path);
    }
}

/// Deletes what killed statements have left in the embedded store. A failure costs only space.
pub fn sweep_unrecorded_sets(warehouse: &Warehouse) {
    try_sweep(warehouse).or_log("delete the online values that a killed statement left");
}

fn try_sweep(warehouse: &Warehouse) -> Result<()> {
    let locks = warehouse.folder.join("locks");
    if !locks.try_exists()? {
        return Ok(());
    }
    for file in locks.read_dir()? {
        let path = file?.path();
        if path.extension() == Some(EXTENSION.as_ref())
            && let Some(uid) = path.file_stem().and_then(|uid| uid.to_str())
            && let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
        {
            // The statement has ended, so the catalog shows whether the materialization exists.
            let mut exists = false;
            for object in warehouse.read(|objects| objects.all(Kind::Materialization))? {
                exists |= definition::<Materialization>(&object)?.uid == uid;
            }
            if !exists {
                warehouse
                    .online
                    .remove(uid, &|_| true)
                    .map_err(store_error)?;
            }
            remove_file_or_log(&path);
        }
    }
    Ok(())
}
