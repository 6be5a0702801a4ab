//! Deletes the online values of first runs that were killed. The catalog has no record of such a run,
//! so no later run or `DROP` would.
//!
//! A first run holds a lock on `locks/<uid>.first`, and deletes that file when it ends.

use std::fs::{self, File};
use std::path::PathBuf;

use tarn_catalog::Kind;
use tarn_common::Result;
use tarn_common::logging::{OrLog, remove_file_or_log};
use tarn_feature_sql::{Materialization, store_error};
use tarn_online::OnlineStore;

use super::instance::Warehouse;
use super::stored::definition;

const EXTENSION: &str = "first";

/// The mark of a first run that is under way.
pub struct FirstRun {
    path: PathBuf,
    _lock: File,
}

impl FirstRun {
    pub fn begin(warehouse: &Warehouse, uid: &str) -> Result<Self> {
        fs::create_dir_all(warehouse.folder.join("locks"))?;
        let path = warehouse.lock_file(uid, EXTENSION);
        let lock = File::create(&path)?;
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for FirstRun {
    fn drop(&mut self) {
        remove_file_or_log(&self.path);
    }
}

/// Deletes what killed first runs have written to the embedded store. A failure costs only space.
pub fn sweep_first_runs(warehouse: &Warehouse) {
    try_sweep(warehouse).or_log("delete the online values of a killed run");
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
            // The run has ended, so the catalog shows whether it committed.
            let mut has_committed = false;
            for object in warehouse.read(|objects| objects.all(Kind::Materialization))? {
                has_committed |= definition::<Materialization>(&object)?.uid == uid;
            }
            if !has_committed {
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
