//! An open warehouse: all that the sessions of one process share.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use datafusion::execution::SessionState;
use tarn_catalog::{Catalog, Id, Objects};
use tarn_common::Result;
use tarn_feature_sql::StreamingValues;
use tarn_online::EmbeddedStore;
use tarn_tables::Location;
use tarn_udtf::Functions;
use tempfile::TempDir;
use tokio::runtime::{Handle, Runtime};

use super::errors::catalog_error;
use super::feeds::Feeds;
use super::stores::SharedStores;

pub type Clock = Box<dyn Fn() -> SystemTime + Send + Sync>;

pub struct Warehouse {
    pub folder: PathBuf,
    pub catalog: Catalog,
    pub online: Arc<EmbeddedStore>,
    pub stores: SharedStores,
    pub followers: Box<dyn Followers>,
    pub feeds: Feeds,
    pub functions: Functions,
    /// What every session starts from, and what stored definitions are planned in.
    pub defaults: SessionState,
    pub clock: Clock,
    pub handle: Handle,
    /// A statement that takes this long is logged.
    pub slow_statement: Duration,
    pub runtime: Option<Runtime>,
    /// Deletes the folder of a temporary warehouse.
    pub _throwaway: Option<TempDir>,
}

impl Warehouse {
    /// The time, in microseconds since 1970.
    pub fn now(&self) -> i64 {
        chrono::DateTime::<chrono::Utc>::from((self.clock)()).timestamp_micros()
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

    /// A file that processes lock, or leave notes in, about the thing with this identity.
    pub fn lock_file(&self, uid: &str, extension: &str) -> PathBuf {
        self.folder
            .join("locks")
            .join(uid)
            .with_extension(extension)
    }

    /// Takes the one lease on something, unless another has it. The system ends it with its
    /// process.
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

/// A location as the catalog has it: relative to `base`, unless it is a whole path or a URL.
pub fn stored_under(base: &Path, stored: &str) -> Location {
    match Location::stored(stored) {
        Location::Local(path) => Location::Local(base.join(path)),
        remote => remote,
    }
}

/// Keeps streaming features in memory, and up with their tables. A query reads them, and following
/// a table takes queries, so this is a trait here and `features/followers.rs` implements it.
#[async_trait]
pub trait Followers: Send + Sync {
    /// Starts following the set with this token, unless this process does already.
    fn follow(&self, warehouse: &Arc<Warehouse>, materialization: Id, token: &str);

    /// The values of a set. If they are `required`, they are loaded if need be. If not, they are
    /// given only where they are in memory, and then include every commit so far.
    async fn values(
        &self,
        warehouse: &Arc<Warehouse>,
        materialization: Id,
        token: &str,
        required: bool,
    ) -> Result<Option<Arc<StreamingValues>>>;
}

impl Drop for Warehouse {
    fn drop(&mut self) {
        // An ordinary drop would wait, which is not allowed inside a runtime.
        self.runtime
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
    }
}
