//! What one statement sees of the warehouse.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tarn_catalog::{Draft, Id, Kind, Link, Object, Objects, ROOT};
use tarn_common::threads::locked;
use tarn_common::{Name, Result, same_name};
use tarn_online::OnlineStore;
use tarn_tables::{Delta, Location};

use super::errors::{Abort, conflict, no_user};
use super::folders::Folders;
use super::instance::Warehouse;
use super::session::{Connection, TEMPORARY};
use super::stored::{Container, definition};
use super::user::User;

/// Each object and table is read once, so a statement sees one state of it throughout.
pub struct Context {
    pub session: Connection,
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
    pub fn new(session: Connection) -> Self {
        let now: DateTime<Utc> = (session.warehouse.clock)().into();
        let started = |state: &SessionState| {
            let mut state = state.clone();
            state
                .config_mut()
                .options_mut()
                .extensions
                .insert(session.progress.clone());
            state.mark_start_execution();
            state.execution_props_mut().query_execution_start_time = Some(now);
            Arc::new(state)
        };
        let defaults = started(&session.warehouse.defaults);
        let (home, state) = {
            let local = session.local();
            (
                local.home.clone(),
                local
                    .state
                    .as_ref()
                    .map_or_else(|| Arc::clone(&defaults), started),
            )
        };
        let (objects, deltas, plans, users) = Default::default();
        let folders = Folders::new(Arc::clone(&session.warehouse));
        Self {
            session,
            home,
            state,
            defaults,
            now,
            objects,
            deltas,
            plans,
            users,
            folders,
        }
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.session.warehouse
    }

    /// The folder for a new table of `schema`, as it is stored. Its name never comes from the
    /// user's text.
    pub fn new_folder(&self, schema: Id) -> Result<String> {
        let name = uuid::Uuid::new_v4().simple().to_string();
        let container: Option<Container> = self
            .get(schema)?
            .filter(|schema| !schema.definition.is_empty())
            .as_ref()
            .map(definition)
            .transpose()?;
        let folder = container.map_or_else(
            || name.clone(),
            |container| container.location.join(&name).to_string(),
        );
        self.folders
            .claim(&self.warehouse().table_folder(&folder))?;
        Ok(folder)
    }

    /// The latest version of a Delta table, which is the same for the whole statement.
    pub async fn delta(&self, folder: &Location) -> Result<Delta> {
        if let Some(delta) = locked(&self.deltas).get(folder) {
            return Ok(delta.clone());
        }
        let delta = Delta::open(folder, None).await?;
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

    /// Whether `table` was dropped, or has come to stand for other files, since it was read.
    fn has_moved(&self, table: &Object) -> bool {
        self.read(|objects| objects.get(table.id))
            .is_ok_and(|now| now.is_none_or(|now| now.definition != table.definition))
    }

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

    /// An object as this statement first saw it. A materialization and its tables are seen
    /// together, so that they are of one run.
    pub fn pinned(&self, object: Object) -> Object {
        let is_new = !locked(&self.objects).contains_key(&object.id);
        let whole = object
            .part_of
            .or((object.kind == Kind::Materialization).then_some(object.id))
            .filter(|_| is_new);
        let family = whole.map(|whole| {
            self.read(|objects| {
                Ok([objects.parts(whole)?, Vec::from_iter(objects.get(whole)?)].concat())
            })
        });
        let mut pinned = locked(&self.objects);
        for member in family.into_iter().flatten().flatten() {
            pinned.entry(member.id).or_insert(member);
        }
        pinned.entry(object.id).or_insert(object).clone()
    }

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

    pub fn get(&self, id: Id) -> Result<Option<Object>> {
        if let Some(object) = locked(&self.objects).get(&id) {
            return Ok(Some(object.clone()));
        }
        let found = if id < TEMPORARY {
            self.temporary(|object| object.id == id).pop()
        } else {
            self.read(|objects| objects.get(id))?
        };
        Ok(found.map(|object| self.pinned(object)))
    }

    pub fn find(&self, parent: Id, kind: Kind, name: &str) -> Result<Option<Object>> {
        let found = match parent {
            TEMPORARY => self
                .temporary(|object| {
                    object.kind.namespace() == kind.namespace() && same_name(object.name(), name)
                })
                .pop(),
            _ => self.read(|objects| objects.find(parent, kind, name))?,
        };
        Ok(found.map(|object| self.pinned(object)))
    }

    /// The objects in `parent` of the namespace of `kind`, by name.
    pub fn list(&self, parent: Id, kind: Kind) -> Result<Vec<Object>> {
        let mut found = match parent {
            TEMPORARY => self.temporary(|object| object.kind.namespace() == kind.namespace()),
            _ => self.read(|objects| objects.list(parent, kind))?,
        };
        found.sort_by_cached_key(|object| object.name().to_lowercase());
        Ok(found
            .into_iter()
            .map(|object| self.pinned(object))
            .collect())
    }

    /// Everything that cannot exist without `object`, this session's `TEMP` objects included.
    pub fn dependants(&self, object: &Object) -> Result<Vec<Object>> {
        let lasting = if object.parent == TEMPORARY {
            Vec::new()
        } else {
            self.read(|objects| objects.dependants(object.id))?
        };
        Ok(self.with_temporary_dependants(object, lasting))
    }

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
        let local = self.session.local();
        while let Some((next, _)) = local.temporary.objects.iter().find(|(own, uses)| {
            !reached.contains(&own.id) && uses.iter().any(|id| reached.contains(id))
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
    pub fn links(&self, ids: impl IntoIterator<Item = Id>) -> Result<Vec<Link>> {
        ids.into_iter()
            .map(|id| {
                self.get(id)?
                    .map(|object| Link::from(&object))
                    .ok_or_else(conflict)
            })
            .collect()
    }

    /// The session's user.
    pub fn caller(&self) -> Result<Arc<User>> {
        Some(self.user(&self.session.user)?)
            .filter(|user| user.id == self.session.user_id)
            .ok_or_else(|| no_user(&self.session.user))
    }

    /// The user called `name`.
    pub fn user(&self, name: &str) -> Result<Arc<User>> {
        if let Some(user) = locked(&self.users).get(name) {
            return Ok(Arc::clone(user));
        }
        let user = self.read(|objects| {
            objects
                .find(ROOT, Kind::User, name)?
                .map(|user| objects.grants(user.id).map(|grants| (grants, user)))
                .transpose()
        })?;
        let (grants, user) = user.ok_or_else(|| no_user(name))?;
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

    /// The shared store called `name`, or else the embedded one.
    pub fn online_store(&self, name: Option<&str>) -> Result<Arc<dyn OnlineStore>> {
        let Some(name) = name else {
            return Ok(Arc::clone(&self.warehouse().online) as _);
        };
        self.warehouse().stores.open(
            &self
                .find(ROOT, Kind::OnlineStore, name)?
                .ok_or_else(conflict)?,
        )
    }

    /// The object of the warehouse that has this full name, whatever the user may do with it.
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

    /// Forgets what it has read, so that it sees the warehouse as it is now.
    pub fn forget_reads(&self) {
        locked(&self.objects).clear();
        locked(&self.plans).clear();
        locked(&self.deltas).clear();
    }
}

/// The kind of each part of a full name.
pub fn levels(kind: Kind) -> Vec<Kind> {
    match kind {
        Kind::Catalog | Kind::OnlineStore | Kind::User | Kind::Token => vec![kind],
        Kind::Schema => vec![Kind::Catalog, kind],
        _ => vec![Kind::Catalog, Kind::Schema, kind],
    }
}

/// What the owner of an object sees, and the object, if it still exists.
pub fn owners_context(warehouse: &Arc<Warehouse>, id: Id) -> Result<Option<(Context, Object)>> {
    let Some(object) = warehouse.read(|objects| objects.get(id))? else {
        return Ok(None);
    };
    let context = Context::new(Connection::open(warehouse, &object.owner)?);
    let object = context.pinned(object);
    Ok(Some((context, object)))
}
