//! What one statement sees of the warehouse.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use tarn_catalog::{Id, Kind, Object};
use tarn_tables::{Delta, Location};
use tarn_udtf::compute::locked;
use tarn_udtf::{Name, Result};

use crate::Session;
use crate::access::User;
use crate::batches::Reply;
use crate::engine::Warehouse;
use crate::stored::{Container, definition};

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
    /// The latest version of each table when the statement first read it.
    pub deltas: Mutex<HashMap<Location, Delta>>,
    /// The plan of each table and view.
    pub plans: Mutex<HashMap<Id, LogicalPlan>>,
    /// Each user whose rights the statement has needed.
    pub users: Mutex<HashMap<String, Arc<User>>>,
    /// Folders that no catalog row names yet. They go if the statement ends before one does.
    new_folders: Mutex<Vec<Location>>,
    /// Folders that no catalog row names any more.
    old_folders: Mutex<Vec<Location>>,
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
        let (objects, deltas, plans, users, new_folders, old_folders) = Default::default();
        Self { session, home, state, defaults, now, objects, deltas, plans, users, new_folders, old_folders }
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.session.engine.0
    }

    /// Where a stored folder is: in the warehouse's `tables`, unless it is a whole path or URL.
    pub fn table_folder(&self, folder: &str) -> Location {
        match Location::stored(folder) {
            Location::Local(path) => Location::Local(self.warehouse().folder.join("tables").join(path)),
            remote => remote,
        }
    }

    /// The folder for a new table of `schema`, as it is stored. Its name never comes from the user's text.
    pub fn new_folder(&self, schema: Id) -> Result<String> {
        let name = uuid::Uuid::new_v4().simple().to_string();
        let container: Option<Container> =
            self.get(schema)?.filter(|schema| !schema.definition.is_empty()).as_ref().map(definition).transpose()?;
        let folder = container.map_or_else(|| name.clone(), |container| container.location.join(&name).to_string());
        self.claim_folder(self.table_folder(&folder));
        Ok(folder)
    }

    /// Has a folder go again unless the statement commits.
    pub fn claim_folder(&self, folder: Location) {
        locked(&self.new_folders).push(folder);
    }

    /// Has a folder go when the statement ends.
    pub fn discard_folder(&self, folder: Location) {
        locked(&self.old_folders).push(folder);
    }

    /// Deletes the folders that nothing names. One that stays takes space and nothing else.
    pub async fn finish(&self) {
        for folder in self.unnamed_folders() {
            let _ = folder.remove_folder().await;
        }
    }

    fn unnamed_folders(&self) -> Vec<Location> {
        [&self.new_folders, &self.old_folders].map(|folders| std::mem::take(&mut *locked(folders))).concat()
    }

    /// The latest version of a Delta table, which is the same for the whole statement.
    pub async fn delta(&self, folder: &Location) -> Result<Delta> {
        if let Some(delta) = locked(&self.deltas).get(folder) {
            return Ok(delta.clone());
        }
        let delta = Delta::open(folder, None).await?;
        Ok(locked(&self.deltas).entry(folder.clone()).or_insert(delta).clone())
    }

    /// Whether a table that the statement has looked up was replaced or dropped since, and its files with it.
    pub fn has_lost_a_table(&self) -> bool {
        let tables: Vec<Object> = locked(&self.objects)
            .values()
            .filter(|object| object.kind == Kind::Table && object.id > 0)
            .cloned()
            .collect();
        tables.iter().any(|table| self.is_outdated(table))
    }

    /// Whether `object` has been dropped.
    #[cfg(feature = "kafka")]
    pub fn is_gone(&self, object: &Object) -> bool {
        matches!(self.read(|objects| objects.get(object.id)), Ok(None))
    }

    /// Whether `object` was replaced or dropped since it was read.
    pub fn is_outdated(&self, object: &Object) -> bool {
        self.read(|objects| objects.get(object.id))
            .is_ok_and(|now| now.is_none_or(|now| now.revision != object.revision))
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
        // Only a statement that was cancelled has any left.
        for folder in self.unnamed_folders() {
            match folder {
                Location::Local(path) => drop(std::fs::remove_dir_all(path)),
                remote => drop(self.warehouse().handle.spawn(async move { remote.remove_folder().await })),
            }
        }
    }
}
