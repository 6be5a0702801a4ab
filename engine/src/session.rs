//! One user's connection to an engine.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast;
use futures::future::BoxFuture;
use tarn_catalog::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Id, Kind, ROOT};
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::syntax::Parameters;

use crate::access::no_user;
use crate::batches::{Batches, Reply};
use crate::context::Context;
use crate::objects::{Temporary, catalog_error};
use crate::progress::Progress;
use crate::{Engine, statement};

/// Runs statements for one user. It owns its `USE`, its `SET`s, its `TEMP` objects and its prepared
/// statements; clones share them.
#[derive(Clone)]
pub struct Session {
    pub(crate) engine: Engine,
    pub(crate) user: Arc<str>,
    /// Tells the user from a later one of the same name.
    pub(crate) user_id: Id,
    pub(crate) progress: Progress,
    local: Arc<Mutex<Local>>,
}

/// What ends with the session.
pub(crate) struct Local {
    /// The catalog and schema of `USE`.
    pub home: Name,
    /// Its own settings, once it has any.
    pub state: Option<SessionState>,
    pub temporary: Temporary,
    /// Each is planned again when it runs, so that it sees the tables as they are then.
    pub prepared: HashMap<String, ast::Statement>,
    /// The rows of each `TEMP` table, which count against the memory limit.
    pub uploads: HashMap<Id, (LogicalPlan, MemoryReservation)>,
}

impl Default for Local {
    fn default() -> Self {
        let (temporary, prepared, uploads) = Default::default();
        Self { home: Name::new([DEFAULT_CATALOG, DEFAULT_SCHEMA]), state: None, temporary, prepared, uploads }
    }
}

/// How often a statement runs before its caller hears of a conflict.
const MAX_ATTEMPTS: u64 = 25;

pub(crate) type Work = Box<dyn for<'a> Fn(&'a Context) -> BoxFuture<'a, Result<Reply>> + Send + Sync>;

impl Session {
    pub(crate) fn open(engine: Engine, user: &str) -> Result<Self> {
        let found = engine.0.catalog.read(|objects| objects.find(ROOT, Kind::User, user)).map_err(catalog_error)?;
        let user = found.ok_or_else(|| no_user(user))?;
        Ok(Self {
            engine,
            user: user.name().into(),
            user_id: user.id,
            progress: Progress::default(),
            local: Arc::default(),
        })
    }

    /// Runs one statement; [`split`](crate::split) cuts a script into them.
    ///
    /// A statement that changes something has done so, on disk, when this returns. A query has only
    /// started, and runs as its batches are read. Dropping the future or the batches cancels it.
    pub async fn sql(&self, statement: &str) -> Result<Batches> {
        self.sql_with(statement, Parameters::default()).await
    }

    /// Like [`Self::sql`], with values for `?`, `$1` and `:name`. A value is never read as SQL.
    pub async fn sql_with(&self, statement: &str, parameters: Parameters) -> Result<Batches> {
        let input = Arc::new((statement.to_owned(), parameters));
        let task = self.task(Box::new(move |context| {
            let input = Arc::clone(&input);
            Box::pin(async move { statement::run(context, &input.0, &input.1).await })
        }));
        Batches::start(&self.engine, task).await
    }

    /// Runs `work` as a statement. One that fails has changed nothing, so one that a rival got in the
    /// way of runs again.
    ///
    /// Boxed, or every crate that calls [`Self::sql`] would compile the engine again.
    pub(crate) fn task(&self, work: Work) -> BoxFuture<'static, Result<Reply>> {
        let session = self.clone();
        Box::pin(async move {
            let mut attempt = 0;
            loop {
                session.progress.restart();
                let context = Context::new(session.clone());
                let result = work(&context).await;
                context.folders.finish().await;
                attempt += 1;
                match result.as_ref().map_err(Error::kind).err() {
                    Some(ErrorKind::Conflict) if attempt < MAX_ATTEMPTS => {}
                    Some(ErrorKind::Storage) if attempt < MAX_ATTEMPTS && context.has_lost_a_table() => {}
                    _ => return result,
                }
                tokio::time::sleep(Duration::from_millis(uuid::Uuid::new_v4().as_u64_pair().1 % (20 * attempt))).await;
            }
        })
    }

    /// Another session of the same user, with nothing of this one's `USE`, `SET` and `TEMP` objects.
    pub fn fresh(&self) -> Self {
        Self { progress: Progress::default(), local: Arc::default(), ..self.clone() }
    }

    /// Whether the two are of one user, and not only of one name.
    pub fn has_user_of(&self, other: &Self) -> bool {
        self.user_id == other.user_id
    }

    /// The share of its input, from 0 to 1, that the latest statement has read. `None` if that is
    /// unknown, or if it has read all.
    pub fn progress(&self) -> Option<f64> {
        self.progress.share_read()
    }

    /// The names of the scalar, aggregate and window functions.
    pub fn function_names(&self) -> Vec<String> {
        let state = &self.engine.0.defaults;
        let names = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        names.chain(state.window_functions().keys()).chain(state.higher_order_functions().keys()).cloned().collect()
    }

    /// The user whom statements run as.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The catalog and schema in which names are looked up, such as `main.default`.
    pub fn current_schema(&self) -> String {
        self.local().home.to_string()
    }

    pub(crate) fn local(&self) -> MutexGuard<'_, Local> {
        locked(&self.local)
    }
}
