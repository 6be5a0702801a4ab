//! What one statement sees of the warehouse.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tarn_catalog::{Dependency, Draft, Id, Kind, Object, Objects, ROOT, grants_of};
use tarn_common::settings::{Cancellation, Settings};
use tarn_common::text_columns::TextColumns;
use tarn_common::threads::locked;
use tarn_common::{Name, Result, same_name};
use tarn_online::OnlineStore;
use tarn_tables::{Delta, Location};
use uuid::Uuid;

use super::errors::{Abort, conflict, no_user};
use super::folders::Folders;
use super::instance::Warehouse;
use super::session::{Connection, TEMPORARY};
use super::stored::{SchemaDefinition, definition};
use super::user::User;

/// One statement's snapshot of the warehouse. Each object and table is cached when it is first
/// read, so the statement sees one state of it throughout.
pub struct Context {
    pub session: Connection,
    /// The catalog and schema of `USE`.
    pub home: Name,
    /// DataFusion's state, with the caller's `SET`s.
    pub state: Arc<SessionState>,
    /// DataFusion's state without the caller's `SET`s. Stored definitions are planned in it.
    pub defaults: Arc<SessionState>,
    /// When the statement began, which is the value of `now()`.
    pub now: DateTime<Utc>,
    /// Each object as the statement first read it.
    pub objects: Mutex<HashMap<Id, Object>>,
    /// The latest version of each table when the statement first read it.
    pub deltas: Mutex<HashMap<Location, Delta>>,
    /// The plan of each table and view.
    pub plans: Mutex<HashMap<Id, LogicalPlan>>,
    /// Each user whose rights the statement has needed.
    pub users: Mutex<HashMap<String, Arc<User>>>,
    /// The folders that the statement has created or released.
    pub folders: Folders,
    /// The locks that the statement holds until it ends.
    pub locks: Mutex<Vec<File>>,
}

impl Context {
    /// Begins work that only the dropping of its future stops.
    pub fn new(session: Connection) -> Self {
        Self::cancellable(session, &Cancellation::default())
    }

    /// Begins a statement, or one attempt at it.
    pub fn cancellable(session: Connection, cancellation: &Cancellation) -> Self {
        let now: DateTime<Utc> = (session.warehouse.clock)().into();

        let text_columns = TextColumns::default();

        // Copies a state, and gives the copy the session's progress, and the statement's
        // cancellation and start time.
        let for_statement = |state: &SessionState| {
            let mut state = state.clone();
            let options = state.config_mut().options_mut();
            let mut settings = Settings::of(options);
            settings.cancellation = cancellation.clone();
            settings.text_columns = text_columns.clone();
            options.extensions.insert(settings);
            options.extensions.insert(session.progress.clone());
            state.mark_start_execution();
            state.execution_props_mut().query_execution_start_time = Some(now);
            Arc::new(state)
        };
        let defaults = for_statement(&session.warehouse.defaults);
        let (home, state) = {
            let local = session.local();
            let state = match &local.state {
                Some(state) => for_statement(state),
                None => Arc::clone(&defaults),
            };
            (local.home.clone(), state)
        };

        let folders = Folders::new(Arc::clone(&session.warehouse));
        Self {
            session,
            home,
            state,
            defaults,
            now,
            objects: Mutex::default(),
            deltas: Mutex::default(),
            plans: Mutex::default(),
            users: Mutex::default(),
            folders,
            locks: Mutex::default(),
        }
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.session.warehouse
    }

    /// Claims a folder for a new table of `schema`, and returns it as a definition stores it. The
    /// folder's name is random, and never comes from the user's text.
    pub fn new_folder(&self, schema: Id) -> Result<String> {
        let name = Uuid::new_v4().simple().to_string();
        let folder = match self.get(schema)? {
            Some(schema) if !schema.definition.is_empty() => {
                let container: SchemaDefinition = definition(&schema)?;
                container.location.join(&name).to_string()
            }
            _ => name,
        };
        self.folders
            .claim(&self.warehouse().table_folder(&folder))?;
        Ok(folder)
    }

    /// The latest version of a Delta table, which is the same for the whole statement.
    pub async fn delta(&self, folder: &Location) -> Result<Delta> {
        if let Some(delta) = locked(&self.deltas).get(folder) {
            return Ok(delta.clone());
        }
        let delta = self.warehouse().deltas.latest(folder).await?;
        Ok(locked(&self.deltas)
            .entry(folder.clone())
            .or_insert(delta)
            .clone())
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

    /// Whether `table` has been dropped, or redefined to refer to other files, since it was read.
    fn has_moved(&self, table: &Object) -> bool {
        self.read(|objects| objects.get(table.id))
            .is_ok_and(|found| found.is_none_or(|current| current.definition != table.definition))
    }

    /// Reads the current catalog in one transaction, bypassing the statement's snapshot.
    pub fn read<T>(
        &self,
        work: impl FnOnce(&Objects) -> Result<T, tarn_catalog::Error>,
    ) -> Result<T> {
        self.warehouse().read(work)
    }

    /// Makes the statement's changes visible and durable, all or none.
    pub fn commit<T>(&self, work: impl FnOnce(&Objects) -> Result<T, Abort>) -> Result<T> {
        self.folders.commit(work)
    }

    /// Returns `object` as this statement first saw it, and adds it to the snapshot if it is new.
    /// An object and its parts are added together, so that a materialization and its tables are
    /// from the same run.
    pub fn pinned(&self, object: Object) -> Result<Object> {
        let is_new = !locked(&self.objects).contains_key(&object.id);
        let whole = match object.part_of {
            None if object.kind == Kind::Materialization => Some(object.id),
            part_of => part_of,
        };

        // Read the whole and its parts in one transaction.
        let mut family: Vec<Object> = Vec::new();
        if is_new && let Some(whole) = whole {
            family = self.read(|objects| {
                let mut members = objects.parts(whole)?;
                members.extend(objects.get(whole)?);
                Ok(members)
            })?;
        }

        let mut pinned = locked(&self.objects);
        for member in family {
            pinned.entry(member.id).or_insert(member);
        }
        Ok(pinned.entry(object.id).or_insert(object).clone())
    }

    /// The session's `TEMP` objects for which `matches` is true.
    fn temporary(&self, matches: impl Fn(&Object) -> bool) -> Vec<Object> {
        self.session
            .local()
            .temporary
            .objects
            .iter()
            .map(|(object, _)| object)
            .filter(|object| matches(object))
            .cloned()
            .collect()
    }

    /// The object with this id, which may be `TEMP`, as of the statement's snapshot.
    pub fn get(&self, id: Id) -> Result<Option<Object>> {
        if let Some(object) = locked(&self.objects).get(&id) {
            return Ok(Some(object.clone()));
        }
        let found = if id < TEMPORARY {
            self.temporary(|object| object.id == id).pop()
        } else {
            self.read(|objects| objects.get(id))?
        };
        found.map(|object| self.pinned(object)).transpose()
    }

    /// The object in `parent` that has this name in the namespace of `kind`.
    pub fn find(&self, parent: Id, kind: Kind, name: &str) -> Result<Option<Object>> {
        let found = match parent {
            TEMPORARY => self
                .temporary(|object| {
                    object.kind.namespace() == kind.namespace() && same_name(object.name(), name)
                })
                .pop(),
            _ => self.read(|objects| objects.find(parent, kind, name))?,
        };
        found.map(|object| self.pinned(object)).transpose()
    }

    /// The objects in `parent` of the namespace of `kind`, sorted by name.
    pub fn list(&self, parent: Id, kind: Kind) -> Result<Vec<Object>> {
        let mut found = match parent {
            TEMPORARY => self.temporary(|object| object.kind.namespace() == kind.namespace()),
            _ => self.read(|objects| objects.list(parent, kind))?,
        };
        found.sort_by_cached_key(|object| object.name().to_lowercase());
        found
            .into_iter()
            .map(|object| self.pinned(object))
            .collect()
    }

    /// Everything that cannot exist without `object`, this session's `TEMP` objects included.
    pub fn dependants(&self, object: &Object) -> Result<Vec<Object>> {
        let in_catalog = if object.parent == TEMPORARY {
            Vec::new()
        } else {
            self.read(|objects| objects.dependants(object.id))?
        };
        Ok(self.with_temporary_dependants(object, in_catalog))
    }

    /// Extends `dependants` with the session's `TEMP` objects that depend on them or on `object`,
    /// directly or not.
    pub fn with_temporary_dependants(
        &self,
        object: &Object,
        mut dependants: Vec<Object>,
    ) -> Vec<Object> {
        let mut reached: HashSet<Id> = dependants
            .iter()
            .chain([object])
            .map(|object| object.id)
            .collect();

        // Add one object at a time, until no other depends on one that has been reached.
        let local = self.session.local();
        let candidates = &local.temporary.objects;
        while let Some((next, _)) = candidates.iter().find(|(candidate, dependencies)| {
            !reached.contains(&candidate.id) && dependencies.iter().any(|id| reached.contains(id))
        }) {
            reached.insert(next.id);
            dependants.push(next.clone());
        }
        dependants
    }

    /// A draft of an object that the caller owns.
    pub fn draft(
        &self,
        parent: Id,
        kind: Kind,
        name: &str,
        comment: Option<String>,
        definition: String,
    ) -> Draft {
        Draft {
            owner: self.session.user.to_string(),
            comment,
            definition,
            ..Draft::new(parent, kind, name)
        }
    }

    /// Links to objects, at the revisions that this statement read.
    pub fn links(&self, ids: impl IntoIterator<Item = Id>) -> Result<Vec<Dependency>> {
        ids.into_iter()
            .map(|id| {
                self.get(id)?
                    .map(|object| Dependency::from(&object))
                    .ok_or_else(conflict)
            })
            .collect()
    }

    /// The session's user. It is an error if that user has been dropped, even if another has taken
    /// the name.
    pub fn caller(&self) -> Result<Arc<User>> {
        let user = self.user(&self.session.user)?;
        if user.id != self.session.user_id {
            return Err(no_user(&self.session.user));
        }
        Ok(user)
    }

    /// The user called `name`, with the grants that they had when the statement first asked.
    pub fn user(&self, name: &str) -> Result<Arc<User>> {
        if let Some(user) = locked(&self.users).get(name) {
            return Ok(Arc::clone(user));
        }

        let found = self.read(|objects| {
            let Some(user) = objects.find(ROOT, Kind::User, name)? else {
                return Ok(None);
            };
            let grants = grants_of(objects, user.id)?;
            Ok(Some((user, grants)))
        })?;
        let (user, grants) = found.ok_or_else(|| no_user(name))?;
        let user = Arc::new(User {
            id: user.id,
            name: user.name().into(),
            grants: grants
                .into_iter()
                .map(|grant| (grant.object, grant.privilege))
                .collect(),
        });
        locked(&self.users).insert(name.into(), Arc::clone(&user));
        Ok(user)
    }

    /// The rows of a `TEMP` table.
    pub fn uploaded(&self, id: Id) -> Option<LogicalPlan> {
        self.session
            .local()
            .uploads
            .get(&id)
            .map(|(rows, _)| rows.clone())
    }

    /// The shared store called `name`, or the embedded store if there is no name.
    pub fn online_store(&self, name: Option<&str>) -> Result<Arc<dyn OnlineStore>> {
        let Some(name) = name else {
            return Ok(Arc::clone(&self.warehouse().online) as _);
        };
        let store = self
            .find(ROOT, Kind::OnlineStore, name)?
            .ok_or_else(conflict)?;
        self.warehouse().stores.open(&store)
    }

    /// The object of the warehouse that has this full name. No privileges are checked.
    pub fn find_by_path(&self, kind: Kind, full_name: &Name) -> Result<Option<Object>> {
        let mut found: Option<Object> = None;
        for (part, kind) in full_name.parts.iter().zip(levels(kind)) {
            found = self.find(found.map_or(ROOT, |parent| parent.id), kind, part)?;
            if found.is_none() {
                break;
            }
        }
        Ok(found)
    }

    /// The feature with this full name, which has one part if it is `TEMP`.
    pub fn feature(&self, full_name: &Name) -> Result<Option<Object>> {
        match &full_name.parts[..] {
            [temporary] => self.find(TEMPORARY, Kind::Feature, temporary),
            _ => self.find_by_path(Kind::Feature, full_name),
        }
    }

    /// Clears the cached objects, plans and table versions, so that later reads see the current
    /// warehouse.
    pub fn forget_reads(&self) {
        locked(&self.objects).clear();
        locked(&self.plans).clear();
        locked(&self.deltas).clear();
    }
}

/// The kind of each part of the full name of an object of `kind`, outermost first.
pub fn levels(kind: Kind) -> Vec<Kind> {
    match kind {
        Kind::Catalog | Kind::OnlineStore | Kind::User | Kind::Token => vec![kind],
        Kind::Schema => vec![Kind::Catalog, kind],
        _ => vec![Kind::Catalog, Kind::Schema, kind],
    }
}

/// Returns a context in a new session of the owner of object `id`, together with the object, or
/// `None` if the object has been dropped. Background jobs run in such a context.
pub fn owners_context(warehouse: &Arc<Warehouse>, id: Id) -> Result<Option<(Context, Object)>> {
    let Some(object) = warehouse.read(|objects| objects.get(id))? else {
        return Ok(None);
    };
    let context = Context::new(Connection::open(warehouse, &object.owner)?);
    let object = context.pinned(object)?;
    Ok(Some((context, object)))
}
