//! What a session keeps between its statements.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast;
use tarn_catalog::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Id, Kind, Object, ROOT};
use tarn_common::threads::locked;
use tarn_common::{Name, Result};

use super::errors::no_user;
use super::instance::Warehouse;
use crate::execution::Progress;

/// The id that `TEMP` objects have as their parent. Their own ids count down from it.
pub const TEMPORARY: Id = -1;

/// A session's `TEMP` objects.
#[derive(Default)]
pub struct TemporaryObjects {
    /// Each object, with the ids of the objects that it depends on.
    pub objects: Vec<(Object, Vec<Id>)>,
    /// How many objects have been created or replaced. New ids and revisions come from this count.
    pub created: Id,
}

impl TemporaryObjects {
    /// Replaces each definition for which `respelled` returns a new one. The new one must mean the
    /// same, since the object's revision stays.
    pub fn update_definition(&mut self, respelled: impl Fn(&Object) -> Option<String>) {
        for (object, _) in &mut self.objects {
            if let Some(definition) = respelled(object) {
                object.definition = definition;
            }
        }
    }
}

/// The state that belongs to one session, and ends with it.
pub struct SessionLocal {
    /// The catalog and schema of `USE`.
    pub home: Name,
    /// DataFusion's state with the session's settings, or `None` while it has the defaults.
    pub state: Option<SessionState>,
    pub temporary: TemporaryObjects,
    /// The prepared statements by name. Each is planned again when it runs, so that it sees the
    /// current tables.
    pub prepared: HashMap<String, ast::Statement>,
    /// The rows of each `TEMP` table, which count against the memory limit.
    pub uploads: HashMap<Id, (LogicalPlan, MemoryReservation)>,
}

impl Default for SessionLocal {
    fn default() -> Self {
        Self {
            home: Name::new([DEFAULT_CATALOG, DEFAULT_SCHEMA]),
            state: None,
            temporary: TemporaryObjects::default(),
            prepared: HashMap::new(),
            uploads: HashMap::new(),
        }
    }
}

/// One user's connection to a warehouse. Clones share one [`SessionLocal`].
#[derive(Clone)]
pub struct Connection {
    pub warehouse: Arc<Warehouse>,
    pub user: Arc<str>,
    /// Distinguishes the user from a later one of the same name.
    pub user_id: Id,
    /// When the token that opened the connection expires, in microseconds since 1970.
    pub token_expiry: Option<i64>,
    pub progress: Progress,
    local: Arc<Mutex<SessionLocal>>,
}

impl Connection {
    /// Opens a connection for `user`, who must exist.
    pub fn open(warehouse: &Arc<Warehouse>, user: &str) -> Result<Self> {
        let user = warehouse
            .read(|objects| objects.find(ROOT, Kind::User, user))?
            .ok_or_else(|| no_user(user))?;
        Ok(Self {
            warehouse: Arc::clone(warehouse),
            user: user.name().into(),
            user_id: user.id,
            token_expiry: None,
            progress: Progress::default(),
            local: Arc::default(),
        })
    }

    /// Another connection of the same user, which shares nothing with this one.
    pub fn fresh(&self) -> Self {
        Self {
            progress: Progress::default(),
            local: Arc::default(),
            ..self.clone()
        }
    }

    /// Locks the session's state.
    pub fn local(&self) -> MutexGuard<'_, SessionLocal> {
        locked(&self.local)
    }
}
