//! What one statement sees of the warehouse.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use tarn_catalog::{Id, Object};
use tarn_udtf::{Name, Result};

use crate::Session;
use crate::access::User;
use crate::batches::Reply;
use crate::engine::Warehouse;
use crate::session::locked;

pub struct Context {
    pub session: Session,
    /// The catalog and schema of `USE`.
    pub home: Name,
    /// With the caller's settings.
    pub state: Arc<SessionState>,
    /// Without them, for stored definitions.
    pub defaults: Arc<SessionState>,
    pub now: DateTime<Utc>,
    /// Each object as the statement first read it.
    pub objects: Mutex<HashMap<Id, Object>>,
    /// The plan of each table and view, which pins one version of a table for the whole statement.
    pub plans: Mutex<HashMap<Id, LogicalPlan>>,
    /// Each user whose rights the statement has needed.
    pub users: Mutex<HashMap<String, Arc<User>>>,
    /// Table folders that no catalog row names yet. They go if the statement ends before one does.
    new_folders: Mutex<Vec<PathBuf>>,
}

impl Context {
    pub fn new(session: Session) -> Self {
        let now: DateTime<Utc> = (session.engine.0.clock)().into();
        let started = |state: &SessionState| {
            let mut state = state.clone();
            state.config_mut().options_mut().extensions.insert(session.progress.clone());
            state.mark_start_execution();
            state.execution_props_mut().query_execution_start_time = Some(now);
            Arc::new(state)
        };
        let defaults = started(&session.engine.0.defaults);
        let (home, state) = {
            let local = session.local();
            (local.home.clone(), local.state.as_ref().map_or_else(|| Arc::clone(&defaults), started))
        };
        let (objects, plans, users, new_folders) = Default::default();
        Self { session, home, state, defaults, now, objects, plans, users, new_folders }
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.session.engine.0
    }

    /// Where the table with this folder name is.
    pub fn table_folder(&self, folder: &str) -> PathBuf {
        self.warehouse().folder.join("tables").join(folder)
    }

    /// The name of a folder for a new table. It never comes from the user's text.
    pub fn new_folder(&self) -> String {
        let folder = uuid::Uuid::new_v4().simple().to_string();
        locked(&self.new_folders).push(self.table_folder(&folder));
        folder
    }

    /// Keeps the new folders, which the catalog now names.
    pub fn keep_folders(&self) {
        locked(&self.new_folders).clear();
    }

    /// Starts a query.
    pub async fn execute(&self, plan: &LogicalPlan) -> Result<Reply> {
        Ok(Reply::Rows(execute_stream(self.state.create_physical_plan(plan).await?, self.state.task_ctx())?))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for folder in locked(&self.new_folders).drain(..) {
            // One that stays takes space and nothing else.
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}
