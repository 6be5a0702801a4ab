//! An open warehouse: all that the sessions of one process share.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};
use datafusion::execution::SessionState;
use futures::future::BoxFuture;
use tarn_catalog::{Catalog, Id, Objects};
use tarn_common::Result;
use tarn_feature_sql::StreamingValues;
use tarn_online::EmbeddedStore;
use tarn_tables::Location;
use tarn_tables::delta::DeltaCache;
use tarn_udtf::Functions;
use tempfile::TempDir;
use tokio::runtime::{Handle, Runtime};

use super::errors::catalog_error;
use super::feeds::Feeds;
use super::stores::SharedStores;

/// The source of the current time, which an embedding program can replace.
pub type Clock = Box<dyn Fn() -> SystemTime + Send + Sync>;

/// An open warehouse: its folder and catalog, and the threads that work on it.
pub struct Warehouse {
    pub folder: PathBuf,
    pub catalog: Catalog,
    /// The embedded online store.
    pub online: Arc<EmbeddedStore>,
    pub stores: SharedStores,
    pub followers: Box<dyn Followers>,
    pub feeds: Feeds,
    pub deltas: DeltaCache,
    /// How often this process has added rows to each table since it last looked for small files there.
    pub appends: Mutex<HashMap<Id, usize>>,
    pub functions: Functions,
    /// The state that every session starts from, and that stored definitions are planned in.
    pub defaults: SessionState,
    pub clock: Clock,
    /// Spawns tasks on the engine's threads.
    pub handle: Handle,
    /// A statement that takes at least this long is logged as a warning.
    pub slow_statement: Duration,
    /// Owns the engine's threads. It is `None` only while the warehouse is being dropped.
    pub runtime: Option<Runtime>,
    /// Deletes the folder of a temporary warehouse when it is dropped.
    pub _temporary_folder: Option<TempDir>,
}

impl Warehouse {
    /// The time, in microseconds since 1970.
    pub fn now(&self) -> i64 {
        DateTime::<Utc>::from((self.clock)()).timestamp_micros()
    }

    /// Reads the catalog in one transaction.
    pub fn read<T>(
        &self,
        work: impl FnOnce(&Objects) -> Result<T, tarn_catalog::Error>,
    ) -> Result<T> {
        self.catalog.read(work).map_err(catalog_error)
    }

    /// A number that differs after any process has written to the catalog.
    pub fn stamp(&self) -> Result<i64> {
        self.catalog.stamp().map_err(catalog_error)
    }

    /// Where the files of an MLflow model are.
    pub fn model_folder(&self, folder: &str) -> PathBuf {
        self.folder.join("models").join(folder)
    }

    /// Where a stored folder is: in the warehouse's `tables`, unless it is a whole path or URL.
    pub fn table_folder(&self, folder: &str) -> Location {
        stored_under(&self.folder.join("tables"), folder)
    }

    /// The path under `locks` that processes lock, or leave notes in, for whatever has the id
    /// `uid`.
    pub fn lock_file(&self, uid: &str, extension: &str) -> PathBuf {
        self.folder
            .join("locks")
            .join(uid)
            .with_extension(extension)
    }

    /// Takes the exclusive lease on `uid`, or returns `None` if it is held. The lease ends when the
    /// file is closed, which the operating system does if the process dies.
    pub fn try_lease(&self, uid: &str) -> Result<Option<File>> {
        std::fs::create_dir_all(self.folder.join("locks"))?;
        let file = File::create(self.lock_file(uid, "lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

/// Resolves a location that the catalog stores. It is relative to `base`, unless it is an absolute
/// path or a URL.
pub fn stored_under(base: &Path, stored: &str) -> Location {
    match Location::stored(stored) {
        Location::Local(path) => Location::Local(base.join(path)),
        remote => remote,
    }
}

/// Keeps streaming features in memory, and up to date with their source tables.
///
/// Queries read these features, and following a table runs queries. The trait breaks that cycle:
/// `features/followers.rs` implements it.
pub trait Followers: Send + Sync {
    /// Starts following the online set with this token, unless this process already does.
    fn follow(&self, warehouse: &Arc<Warehouse>, materialization: Id, token: &str);

    /// The values of an online set. If they are `required`, they are loaded if need be. If not,
    /// they are returned only if this process already follows the set, and they then include every
    /// commit so far.
    fn values<'a>(
        &'a self,
        warehouse: &'a Arc<Warehouse>,
        materialization: Id,
        token: &'a str,
        required: bool,
    ) -> BoxFuture<'a, Result<Option<Arc<StreamingValues>>>>;
}

impl Drop for Warehouse {
    fn drop(&mut self) {
        // An ordinary drop would wait, which is not allowed inside a runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
