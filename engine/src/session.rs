//! One user's connection to an engine.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast;
use futures::future::BoxFuture;
use tarn_catalog::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Id, Kind, ROOT};
use tarn_udtf::{Name, Result};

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
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    pub(crate) fn open(engine: Engine, user: &str) -> Result<Self> {
        let found = engine.0.catalog.read(|objects| objects.find(ROOT, Kind::User, user)).map_err(catalog_error)?;
        let user = found.ok_or_else(|| no_user(user))?;
        let local = Local {
            home: Name::new([DEFAULT_CATALOG, DEFAULT_SCHEMA]),
            state: None,
            temporary: Temporary::default(),
            prepared: HashMap::new(),
        };
        Ok(Self {
            engine,
            user: user.name().into(),
            user_id: user.id,
            progress: Progress::default(),
            local: Arc::new(Mutex::new(local)),
        })
    }

    /// Runs one statement; [`split`](crate::split) cuts a script into them.
    ///
    /// A statement that changes something has done so, on disk, when this returns. A query has only
    /// started, and runs as its batches are read. Dropping the future or the batches cancels it.
    pub async fn sql(&self, statement: &str) -> Result<Batches> {
        Batches::start(&self.engine, self.task(statement.into())).await
    }

    /// Boxed, or every crate that calls [`Self::sql`] would compile the engine again.
    fn task(&self, text: String) -> BoxFuture<'static, Result<Reply>> {
        self.progress.restart();
        let session = self.clone();
        Box::pin(async move { statement::run(&Context::new(session), &text).await })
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
