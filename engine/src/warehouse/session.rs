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

/// The parent of `TEMP` objects. Their ids count down from it.
pub const TEMPORARY: Id = -1;

/// A session's `TEMP` objects, each with what it depends on.
#[derive(Default)]
pub struct Temporary {
    pub objects: Vec<(Object, Vec<Id>)>,
    pub created: Id,
}

impl Temporary {
    /// Gives objects the definitions that `respelled` returns, which mean the same.
    pub fn respell(&mut self, respelled: impl Fn(&Object) -> Option<String>) {
        for (object, _) in &mut self.objects {
            if let Some(definition) = respelled(object) {
                object.definition = definition;
            }
        }
    }
}

/// What ends with the session.
pub struct Local {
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
        Self {
            home: Name::new([DEFAULT_CATALOG, DEFAULT_SCHEMA]),
            state: None,
            temporary,
            prepared,
            uploads,
        }
    }
}

/// One user's connection to a warehouse. Clones share what is [`Local`].
#[derive(Clone)]
pub struct Connection {
    pub warehouse: Arc<Warehouse>,
    pub user: Arc<str>,
    /// Tells the user from a later one of the same name.
    pub user_id: Id,
    pub progress: Progress,
    local: Arc<Mutex<Local>>,
}

impl Connection {
    pub fn open(warehouse: &Arc<Warehouse>, user: &str) -> Result<Self> {
        let user = warehouse
            .read(|objects| objects.find(ROOT, Kind::User, user))?
            .ok_or_else(|| no_user(user))?;
        Ok(Self {
            warehouse: Arc::clone(warehouse),
            user: user.name().into(),
            user_id: user.id,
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

    pub fn local(&self) -> MutexGuard<'_, Local> {
        locked(&self.local)
    }
}
