//! What one statement sees of the warehouse.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use tarn_catalog::{Id, Kind, Object};
use tarn_common::threads::locked;
use tarn_common::{Name, Result};
use tarn_tables::{Delta, Location};

use crate::Session;
use crate::access::User;
use crate::batches::Reply;
use crate::engine::Warehouse;
use crate::folders::Folders;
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
    pub folders: Folders,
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
        let (objects, deltas, plans, users) = Default::default();
        let folders = Folders::new(session.engine.clone());
        Self { session, home, state, defaults, now, objects, deltas, plans, users, folders }
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.session.engine.0
    }

    /// The folder for a new table of `schema`, as it is stored. Its name never comes from the user's text.
    pub fn new_folder(&self, schema: Id) -> Result<String> {
        let name = uuid::Uuid::new_v4().simple().to_string();
        let container: Option<Container> =
            self.get(schema)?.filter(|schema| !schema.definition.is_empty()).as_ref().map(definition).transpose()?;
        let folder = container.map_or_else(|| name.clone(), |container| container.location.join(&name).to_string());
        self.folders.claim(&self.warehouse().table_folder(&folder))?;
        Ok(folder)
    }

    /// The latest version of a Delta table, which is the same for the whole statement.
    pub async fn delta(&self, folder: &Location) -> Result<Delta> {
        if let Some(delta) = locked(&self.deltas).get(folder) {
            return Ok(delta.clone());
        }
        let delta = Delta::open(folder, None).await?;
        Ok(locked(&self.deltas).entry(folder.clone()).or_insert(delta).clone())
    }

    /// Whether a table that the statement has looked up may have lost its files since.
    pub fn has_lost_a_table(&self) -> bool {
        let tables: Vec<Object> = locked(&self.objects)
            .values()
            .filter(|object| object.kind == Kind::Table && object.id > 0)
            .cloned()
            .collect();
        tables.iter().any(|table| self.has_moved(table))
    }

    /// Whether `object` has been dropped.
    #[cfg(feature = "kafka")]
    pub fn is_gone(&self, object: &Object) -> bool {
        matches!(self.read(|objects| objects.get(object.id)), Ok(None))
    }

    /// Whether `table` was dropped, or has come to stand for other files, since it was read.
    fn has_moved(&self, table: &Object) -> bool {
        self.read(|objects| objects.get(table.id))
            .is_ok_and(|now| now.is_none_or(|now| now.definition != table.definition))
    }

    /// Starts a query.
    pub async fn execute(&self, plan: &LogicalPlan) -> Result<Reply> {
        Ok(Reply::Rows(execute_stream(self.state.create_physical_plan(plan).await?, self.state.task_ctx())?))
    }
}
