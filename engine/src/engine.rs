//! Opening a warehouse.

use std::fs::{File, TryLockError};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use tarn_catalog::{Catalog, Kind, ROOT};
use tarn_common::limits::STACK_BYTES;
use tarn_common::threads::Threads;
use tarn_common::{Error, ErrorKind, Result};
use tarn_online::EmbeddedStore;
use tarn_tables::{Location, SyncedStore, delta_planner, locate};
use tarn_udtf::{Functions, TableFunction};
use tempfile::TempDir;
use tokio::runtime::{Handle, Runtime};

use crate::Session;
use crate::access::token;
use crate::live::Followers;
use crate::objects::catalog_error;
use crate::placement::{Placed, Placement};
use crate::progress::WatchScans;
use crate::stores::SharedStores;
use crate::streams::Feeds;
use crate::windows::ReserveForWindows;

/// The share of the process's memory that queries may use, unless told otherwise.
const MEMORY_SHARE: f64 = 0.7;
const MAX_THREADS: usize = 1024;

type Clock = Box<dyn Fn() -> SystemTime + Send + Sync>;

/// An open warehouse. Clones share it, and any number of tasks may use it at once.
///
/// Statements run on the engine's own threads, so a heavy query does not hold up the caller's.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Warehouse>);

pub(crate) struct Warehouse {
    pub folder: PathBuf,
    pub catalog: Catalog,
    pub online: Arc<EmbeddedStore>,
    pub stores: SharedStores,
    pub followers: Followers,
    pub feeds: Feeds,
    pub functions: Functions,
    /// What every session starts from, and what stored definitions are planned in.
    pub defaults: SessionState,
    pub clock: Clock,
    pub handle: Handle,
    runtime: Option<Runtime>,
    _throwaway: Option<TempDir>,
}

impl Warehouse {
    /// The time, in microseconds since 1970.
    pub fn now(&self) -> i64 {
        chrono::DateTime::<chrono::Utc>::from((self.clock)()).timestamp_micros()
    }

    /// Where a stored folder is: in the warehouse's `tables`, unless it is a whole path or URL.
    pub fn table_folder(&self, folder: &str) -> Location {
        match Location::stored(folder) {
            Location::Local(path) => Location::Local(self.folder.join("tables").join(path)),
            remote => remote,
        }
    }

    /// A file that processes lock, or leave notes in, about the thing with this identity.
    pub fn lock_file(&self, uid: &str, extension: &str) -> PathBuf {
        self.folder.join("locks").join(uid).with_extension(extension)
    }

    /// Takes the one turn at something, unless another has it. The system ends it with its process.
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

impl Drop for Warehouse {
    fn drop(&mut self) {
        // An ordinary drop would wait, which is not allowed inside a runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Engine {
    /// Starts describing an engine.
    pub fn builder() -> EngineBuilder {
        EngineBuilder {
            warehouse: Some("tarn-warehouse".into()),
            threads: None,
            memory_limit: None,
            functions: Functions::built_in(),
            clock: Box::new(SystemTime::now),
            placement: None,
        }
    }

    /// Opens a session for `user`, in `main.default`.
    pub fn session(&self, user: &str) -> Result<Session> {
        Session::open(self.clone(), user)
    }

    /// A number that differs after any process has changed an object, a grant or a token, or has
    /// committed a refresh. Asking takes about a microsecond.
    pub fn stamp(&self) -> Result<i64> {
        self.0.catalog.stamp().map_err(catalog_error)
    }

    /// Opens a session for the user whom `CREATE TOKEN` gave `token`.
    pub fn authenticate(&self, token: &str) -> Result<Session> {
        let id = token::id_of(token).unwrap_or_default();
        let stored = self.0.catalog.read(|objects| objects.find(ROOT, Kind::Token, id)).map_err(catalog_error)?;
        match stored.filter(|stored| stored.definition == token::hash(token)) {
            Some(stored) => self.session(&stored.owner),
            None => Err(Error::of_kind(ErrorKind::Denied, "the token is not valid")),
        }
    }
}

/// The settings of an [`Engine`].
#[must_use]
pub struct EngineBuilder {
    warehouse: Option<PathBuf>,
    threads: Option<usize>,
    memory_limit: Option<usize>,
    functions: Functions,
    clock: Clock,
    placement: Option<Arc<dyn Placement>>,
}

impl EngineBuilder {
    /// The warehouse's folder, which the first write creates. The default is `tarn-warehouse`.
    pub fn warehouse(self, folder: impl Into<PathBuf>) -> Self {
        Self { warehouse: Some(folder.into()), ..self }
    }

    /// A warehouse that is deleted when the engine and its sessions are dropped.
    pub fn temporary(self) -> Self {
        Self { warehouse: None, ..self }
    }

    /// How many threads a statement works on. The default is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The bytes that all statements together may hold. Past it they spill to disk or fail. The
    /// default is 70% of what the process may use.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Adds a table function, which SQL can call by its name or name as a `HANDLER`.
    pub fn function(self, function: impl TableFunction) -> Self {
        Self { functions: self.functions.with(function), ..self }
    }

    /// Where `now()`, materializations and triggers get the time from.
    pub fn clock(self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self { clock: Box::new(clock), ..self }
    }

    /// Lets `placement` move work to other machines. `tarn_cluster::Cluster` is one.
    pub fn placement(self, placement: impl Placement + 'static) -> Self {
        Self { placement: Some(Arc::new(placement)), ..self }
    }

    /// Opens the warehouse. One that a newer version of Tarn wrote is refused, and left as it is.
    pub async fn open(self) -> Result<Engine> {
        let threads = self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::new(format!("{threads} threads are outside the limits of 1 and {MAX_THREADS}")));
        }
        let (folder, throwaway) = match self.warehouse {
            Some(folder) => (std::path::absolute(folder)?, None),
            None => {
                tempfile::Builder::new().prefix("tarn-").tempdir().map(|folder| (folder.path().into(), Some(folder)))?
            }
        };
        let folder = locate(".", &folder)?;
        if folder.exists() && !folder.is_dir() {
            return Err(Error::new(format!("the warehouse {} is not a folder", folder.display())));
        }
        let catalog = Catalog::at(folder.join("catalog.db"));
        catalog.read(|_| Ok(())).map_err(|error| catalog_error(error).within(folder.display()))?;

        let defaults = default_state(threads, self.memory_limit.unwrap_or_else(default_memory_limit), self.placement)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("tarn")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Engine(Arc::new(Warehouse {
            online: Arc::new(EmbeddedStore::at(folder.join("online.db"))),
            folder,
            catalog,
            stores: SharedStores::default(),
            followers: Followers::default(),
            feeds: Feeds::default(),
            functions: self.functions,
            defaults,
            clock: self.clock,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            _throwaway: throwaway,
        })))
    }
}

fn default_memory_limit() -> usize {
    let Ok(mut system) = sysinfo::System::new() else { return usize::MAX / 2 };
    system.refresh_memory();
    let bytes = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory());
    (bytes as f64 * MEMORY_SHARE) as usize
}

fn default_state(threads: usize, memory_limit: usize, placement: Option<Arc<dyn Placement>>) -> Result<SessionState> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "tarn-kernel".into()).build();
    let pool = pool.map_err(|error| Error::of_kind(ErrorKind::Resources, error.to_string()))?;
    let mut config = SessionConfig::new().with_target_partitions(threads).with_extension(Arc::new(Threads(pool)));
    // The last part of a file is all that is left to sync when a query ends.
    config.options_mut().execution.objectstore_writer_buffer_size = 5 << 20;
    let parquet = &mut config.options_mut().execution.parquet;
    // Spark's old timestamps would be read as nanoseconds, which end in 2262.
    parquet.coerce_int96 = Some("us".into());
    // Several times quicker to write than zstd, and every reader has it.
    parquet.compression = Some("snappy".into());
    // A row group is held whole until it is written. Smaller ones reach the disk while the next is computed.
    parquet.max_row_group_size = 1 << 17;
    parquet.maximum_buffered_record_batches_per_stream = 16;
    parquet.maximum_parallel_row_group_writers = 2;
    // Gives up early on a dictionary for text that is all different.
    parquet.dictionary_page_size_limit = 1 << 18;

    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory_limit))).build_arc()?;
    runtime.register_object_store(ObjectStoreUrl::local_filesystem().as_ref(), Arc::new(SyncedStore::default()));
    let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
    let planners = [delta_planner()].into_iter().chain(placement.clone().map(|placement| placement as _));
    let mut builder = tarn_feature_sql::install(builder, planners.collect());
    if let (Some(placement), Some(planner)) = (placement, builder.query_planner()) {
        *planner = Arc::new(Placed { placement, planner: Arc::clone(planner) });
    }
    Ok(builder
        .with_physical_optimizer_rule(Arc::new(ReserveForWindows))
        .with_physical_optimizer_rule(Arc::new(WatchScans))
        .build())
}
