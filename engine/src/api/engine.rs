//! The [`Engine`], and the builder that opens a warehouse for it.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tarn_catalog::{Catalog, Kind, ROOT};
use tarn_common::limits::STACK_BYTES;
use tarn_common::{Error, ErrorKind, Result};
use tarn_online::EmbeddedStore;
use tarn_tables::locate;
use tarn_udtf::{Functions, TableFunction};

use super::lookup::Lookup;
use super::session::Session;
use crate::access::token;
use crate::execution::{Placement, WorkerResources, default_memory_limit, default_state};
use crate::features::FollowerTasks;
use crate::jobs::{Jobs, run_due_triggers};
use crate::warehouse::{Clock, Connection, Feeds, SharedStores, Warehouse, catalog_error};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

const MAX_THREADS: usize = 1024;

/// An open warehouse. Clones share it, and any number of tasks may use it at once.
///
/// Statements run on the engine's own threads, so a heavy query does not hold up the caller's.
#[derive(Clone)]
pub struct Engine(Arc<Warehouse>);

impl Engine {
    /// Returns a builder with the default settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder {
            warehouse: Some("tarn-warehouse".into()),
            threads: None,
            memory_limit: None,
            functions: Functions::built_in(),
            clock: Box::new(SystemTime::now),
            placement: None,
            slow_statement: Duration::from_secs(1),
        }
    }

    /// Opens a session for `user`, in `main.default`.
    pub fn session(&self, user: &str) -> Result<Session> {
        Connection::open(&self.0, user).map(Session)
    }

    /// A counter of catalog changes. It differs after any process has changed an object, a grant or
    /// a token, or has committed a refresh. Reading it takes about a microsecond.
    pub fn stamp(&self) -> Result<i64> {
        self.0.stamp()
    }

    /// An empty reservation against the memory limit, for what the caller holds on behalf of a
    /// statement. `purpose` appears in the error if it cannot grow.
    pub fn reserve(&self, purpose: &str) -> MemoryReservation {
        MemoryConsumer::new(purpose).register(&self.0.defaults.runtime_env().memory_pool)
    }

    /// Opens a session for the user to whom `CREATE TOKEN` issued `token`.
    pub fn authenticate(&self, token: &str) -> Result<Session> {
        let id = token::id_of(token).unwrap_or_default();
        let stored = self
            .0
            .catalog
            .read(|objects| objects.find(ROOT, Kind::Token, id))
            .map_err(catalog_error)?;
        let stored = stored.filter(|stored| token::matches(token, &stored.definition));
        let stored =
            stored.ok_or_else(|| Error::of_kind(ErrorKind::Denied, "the token is not valid"))?;
        let mut session = self.session(&stored.owner)?;
        session.0.token_expiry = token::expiry(&stored.definition);
        if session.has_expired() {
            return Err(Error::of_kind(ErrorKind::Denied, "the token has expired"));
        }
        Ok(session)
    }

    /// Prepares a look-up of `features` with the rights of `user`. See [`Session::lookup`].
    pub fn lookup(&self, user: &str, features: &[&str]) -> Result<Lookup> {
        self.session(user)?.lookup(features)
    }

    /// Runs the warehouse's triggers and streams on the engine's threads, including those that are
    /// created later.
    pub fn start_jobs(&self) -> Jobs {
        Jobs::start(&self.0)
    }

    /// Runs each materialization whose `CRON` or `ON TABLE UPDATE` trigger is due, and returns when
    /// all have finished. With a [clock](crate::EngineBuilder::clock) of your own, this tests a
    /// schedule without waiting. `SHOW RUNS` lists the failures.
    pub async fn run_due_triggers(&self) -> Result<()> {
        run_due_triggers(&self.0).await
    }

    /// The engine's optimizer rules, functions and threads, for running a plan that was made
    /// elsewhere. No privileges are checked for a plan that runs on these.
    pub fn workplace(&self) -> WorkerResources<'_> {
        WorkerResources {
            state: &self.0.defaults,
            functions: &self.0.functions,
            runtime: &self.0.handle,
        }
    }
}

/// The settings of an [`Engine`].
#[must_use]
pub struct EngineBuilder {
    /// `None` asks for a temporary warehouse.
    warehouse: Option<PathBuf>,
    threads: Option<usize>,
    memory_limit: Option<usize>,
    functions: Functions,
    clock: Clock,
    placement: Option<Arc<dyn Placement>>,
    slow_statement: Duration,
}

impl EngineBuilder {
    /// The warehouse's folder, which the first write creates. The default is `tarn-warehouse`.
    pub fn warehouse(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            warehouse: Some(folder.into()),
            ..self
        }
    }

    /// Uses a temporary warehouse, which is deleted when the engine and its sessions are dropped.
    pub fn temporary(self) -> Self {
        Self {
            warehouse: None,
            ..self
        }
    }

    /// How many threads a statement works on. The default is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self {
            threads: Some(threads),
            ..self
        }
    }

    /// The bytes of memory that all statements together may hold. Past the limit they spill to disk
    /// or fail. The default is 70% of what the process may use.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self {
            memory_limit: Some(bytes),
            ..self
        }
    }

    /// Adds a table function, which SQL can call by its name or name as a `HANDLER`.
    pub fn function(self, function: impl TableFunction) -> Self {
        Self {
            functions: self.functions.with(function),
            ..self
        }
    }

    /// Sets the clock that `now()`, materializations and triggers read.
    pub fn clock(self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self {
            clock: Box::new(clock),
            ..self
        }
    }

    /// Lets `placement` move work to other machines. `tarn_cluster::Cluster` is one.
    pub fn placement(self, placement: impl Placement + 'static) -> Self {
        Self {
            placement: Some(Arc::new(placement)),
            ..self
        }
    }

    /// A statement that takes at least this long is logged as a warning. The default is a second.
    pub fn slow_statement(self, threshold: Duration) -> Self {
        Self {
            slow_statement: threshold,
            ..self
        }
    }

    /// Opens the warehouse. A warehouse that a newer version of Tarn wrote is refused, and left
    /// unchanged.
    pub async fn open(self) -> Result<Engine> {
        let threads = self
            .threads
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::new(format!(
                "{threads} threads are outside the limits of 1 and {MAX_THREADS}"
            )));
        }

        let (folder, temporary_folder) = match self.warehouse {
            Some(folder) => (std::path::absolute(folder)?, None),
            None => {
                let temporary = tempfile::Builder::new().prefix("tarn-").tempdir()?;
                (temporary.path().to_path_buf(), Some(temporary))
            }
        };
        let folder = locate(".", &folder)?;
        if folder.exists() && !folder.is_dir() {
            return Err(Error::new(format!(
                "the warehouse {} is not a folder",
                folder.display()
            )));
        }

        // An empty read is enough to refuse a catalog that this version cannot use.
        let catalog = Catalog::at(folder.join("catalog.db"));
        catalog
            .read(|_| Ok(()))
            .map_err(|error| catalog_error(error).within(folder.display()))?;

        let defaults = default_state(
            threads,
            self.memory_limit.unwrap_or_else(default_memory_limit),
            self.placement,
        )?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("tarn")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Engine(Arc::new(Warehouse {
            online: Arc::new(EmbeddedStore::at(folder.join("online"))),
            folder,
            catalog,
            stores: SharedStores::default(),
            followers: Box::new(FollowerTasks::default()),
            feeds: Feeds::default(),
            deltas: Default::default(),
            appends: Default::default(),
            functions: self.functions,
            defaults,
            clock: self.clock,
            slow_statement: self.slow_statement,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            _temporary_folder: temporary_folder,
        })))
    }
}
