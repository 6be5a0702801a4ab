//! Turns a name into an object, and checks the user's privileges on it.

use std::path::Path;
use std::sync::{Arc, Mutex};

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;
use tarn_catalog::{Id, Kind, Object, ROOT};
use tarn_common::removal::ObjectRef;
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::planner::{Bindings, Target, plan_query};
use tarn_tables::Location;

use crate::access::{Privilege, Rights};
use crate::warehouse::{Context, TEMPORARY, User, full_name, levels};

/// What a name is looked up for, which decides the privilege that is checked.
#[derive(Clone, Copy)]
pub enum Need {
    /// To read, call or enter the object.
    Use,
    /// To change the rows of a table.
    Modify,
    /// To alter or drop the object, or to grant privileges on it.
    Manage,
    /// Only to describe the object, which any user who can see it may do.
    Describe,
}

/// Resolves the names in one piece of SQL: the caller's statement, or a stored definition.
pub struct Resolver<'a> {
    pub context: &'a Context,
    /// The user whose privileges are checked: the caller or, inside a view, its owner.
    pub user: Arc<User>,
    /// What the names of a stored definition were bound to.
    pub(super) bound: Option<&'a Bindings>,
    /// Whether the SQL is a stored definition, or about to become one.
    pub(super) is_stored: bool,
    /// What the names have resolved to so far. A new definition is stored with these bindings.
    pub(super) seen: Mutex<Bindings>,
}

impl<'a> Resolver<'a> {
    /// A resolver for SQL that is not stored, with the privileges of `user`.
    pub fn new(context: &'a Context, user: Arc<User>) -> Self {
        Self {
            context,
            user,
            bound: None,
            is_stored: false,
            seen: Mutex::default(),
        }
    }

    /// A resolver for a statement, with the privileges of the session's user.
    pub fn of_caller(context: &'a Context) -> Result<Self> {
        Ok(Self::new(context, context.caller()?))
    }

    /// What the resolver's user may do.
    pub fn rights(&self) -> Rights<'_> {
        Rights {
            context: self.context,
            user: &self.user,
        }
    }

    /// The state to plan in. No caller's `SET` reaches a stored definition.
    pub fn state(&self) -> &'a Arc<SessionState> {
        if self.is_stored {
            &self.context.defaults
        } else {
            &self.context.state
        }
    }

    /// Plans the caller's query.
    pub async fn query(&self, query: Box<Query>) -> Result<LogicalPlan> {
        plan_query(self.state(), self, query).await
    }

    /// Plans a query that is to be stored, and also returns what its names resolved to.
    pub async fn bind_query(&self, query: Box<Query>) -> Result<(LogicalPlan, Bindings)> {
        let recorder = Self {
            is_stored: true,
            ..Self::new(self.context, Arc::clone(&self.user))
        };
        let plan = recorder.query(query).await?;
        Ok((plan, std::mem::take(&mut locked(&recorder.seen))))
    }

    /// Plans a stored query, whose names stand for the objects in `bindings`.
    pub async fn stored_query(
        &self,
        query: Box<Query>,
        bindings: &Bindings,
    ) -> Result<LogicalPlan> {
        Resolver {
            bound: Some(bindings),
            is_stored: true,
            ..Resolver::new(self.context, Arc::clone(&self.user))
        }
        .query(query)
        .await
    }

    /// The object that `name` stands for, if the user has what `need` takes. A name of one part may
    /// be a `TEMP` object's.
    pub fn resolve(&self, kind: Kind, name: &Name, need: Need) -> Result<Object> {
        self.look_up(kind, name, need)?
            .ok_or_else(|| self.missing(kind, name))
    }

    /// Like [`Self::resolve`], but returns `None` if there is no such object.
    pub fn look_up(&self, kind: Kind, name: &Name, need: Need) -> Result<Option<Object>> {
        // A stored definition keeps to the objects that it was bound to. Elsewhere a TEMP object
        // hides a permanent one of the same name.
        let found = match self.bound {
            Some(bindings) => {
                let targets = bindings.get(kind.namespace().as_str(), name);
                match targets.and_then(<[_]>::first) {
                    Some(target) => Some(self.target(target)?),
                    None => None,
                }
            }
            None => match self.context.find(TEMPORARY, kind, name.base())? {
                Some(temporary) if name.parts.len() == 1 => Some(temporary),
                _ => self.lasting(kind, name)?,
            },
        };
        let Some(object) = found else {
            // Only a user who may use the schema learns whether a name exists in it.
            return match self.parent(kind, name, name.parts.len() == 1) {
                Err(error) if error.kind() == ErrorKind::Denied => Err(error),
                _ => Ok(None),
            };
        };

        // Check the privilege, and only then record the binding.
        let allowed = match need {
            Need::Describe if self.rights().sees(&object) => Ok(()),
            Need::Use | Need::Describe => self
                .rights()
                .require(Privilege::to_use(object.kind), &object),
            Need::Modify => self.rights().require(Privilege::Modify, &object),
            Need::Manage => self.rights().require(Privilege::Manage, &object),
        };
        allowed.map_err(|error| error.at(name.position))?;
        self.record(kind, name, std::slice::from_ref(&object));
        Ok(Some(object))
    }

    /// Records that `name` resolved to `objects`.
    pub(super) fn record(&self, kind: Kind, name: &Name, objects: &[Object]) {
        let targets = objects.iter().map(|object| Target {
            id: object.id,
            name: full_name(object),
        });
        locked(&self.seen).bind(kind.namespace().as_str(), name, targets.collect());
    }

    /// The object that a stored definition was bound to.
    pub(super) fn target(&self, target: &Target) -> Result<Object> {
        self.context
            .get(target.id)?
            .ok_or_else(|| Error::new(format!("{} has been dropped", target.name)))
    }

    /// The permanent (not `TEMP`) object that `name` stands for. No privilege is checked.
    pub fn lasting(&self, kind: Kind, name: &Name) -> Result<Option<Object>> {
        self.context
            .find_by_path(kind, &self.qualified(kind, name)?)
    }

    /// Completes `name` with the current catalog and schema, where it leaves them out.
    pub fn qualified(&self, kind: Kind, name: &Name) -> Result<Name> {
        let missing = levels(kind).len().checked_sub(name.parts.len());
        let missing = missing.ok_or_else(|| {
            name.error(format!(
                "{name} has too many parts for the name of a {kind}"
            ))
        })?;
        Ok(Name {
            parts: self.context.home.parts[..missing]
                .iter()
                .chain(&name.parts)
                .cloned()
                .collect(),
            position: name.position,
        })
    }

    /// The id of the container that an object called `name` belongs in. Fails if that catalog or
    /// schema is missing, or the user may not use it.
    pub fn parent(&self, kind: Kind, name: &Name, temporary: bool) -> Result<Id> {
        match (kind, name.parts.len()) {
            (_, 1) if temporary => Ok(TEMPORARY),
            _ if temporary => Err(name.error(format!(
                "a TEMP {kind} is in no schema, so its name has one part"
            ))),
            _ => {
                let full = self.qualified(kind, name)?;
                let Some(&parent) = levels(kind).iter().rev().nth(1) else {
                    return Ok(ROOT);
                };
                let parent_name = Name {
                    position: name.position,
                    ..Name::new(full.qualifier())
                };
                Ok(self.container(parent, Some(&parent_name))?.id)
            }
        }
    }

    /// The catalog or schema called `name`, or else the current one, if the user may use it.
    pub fn container(&self, kind: Kind, name: Option<&Name>) -> Result<Object> {
        let current = Name::new(&self.context.home.parts[..levels(kind).len()]);
        let name = name.unwrap_or(&current);
        let container = self
            .lasting(kind, name)?
            .ok_or_else(|| self.missing(kind, name))?;
        self.rights()
            .require(Privilege::to_use(kind), &container)
            .map_err(|error| error.at(name.position))?;
        Ok(container)
    }

    /// The objects in `parent` that the user may know of.
    pub fn children(&self, parent: Id, kind: Kind) -> Result<Vec<Object>> {
        Ok(self
            .context
            .list(parent, kind)?
            .into_iter()
            .filter(|object| self.rights().sees(object))
            .collect())
    }

    /// The [`Self::children`] of `schema`. Without a schema, lists the `TEMP` objects, and then
    /// those of the current schema if the user may use it.
    pub fn list(&self, kind: Kind, schema: Option<&Name>) -> Result<Vec<Object>> {
        let temporary = if schema.is_none() {
            self.context.list(TEMPORARY, kind)?
        } else {
            Vec::new()
        };
        match self.container(Kind::Schema, schema) {
            Err(error) if schema.is_none() && error.kind() == ErrorKind::Denied => Ok(temporary),
            schema => Ok([temporary, self.children(schema?.id, kind)?].concat()),
        }
    }

    /// The error for a name that does not resolve. It names the outermost part that is missing, and
    /// suggests similar names.
    pub fn missing(&self, kind: Kind, name: &Name) -> Error {
        let similar = self.parent(kind, name, false).and_then(|parent| {
            Ok([
                self.children(parent, kind)?,
                self.context.list(TEMPORARY, kind)?,
            ]
            .concat())
        });
        let has_stores = kind == Kind::OnlineStore
            && self
                .context
                .list(ROOT, kind)
                .is_ok_and(|all| !all.is_empty());
        match (self.qualified(kind, name), similar) {
            (Ok(full), Ok(similar)) => ObjectRef::new(kind.as_str(), full)
                .missing(similar.iter().map(Object::name))
                .with_help(
                    has_stores.then_some("SHOW ONLINE STORES lists the stores that you may use"),
                ),
            (Err(error), _) | (_, Err(error)) => error,
        }
    }

    /// Resolves a file path or a URL, which only the admin may use. In a stored definition, a
    /// relative path starts from the working directory at the definition's creation.
    pub fn locate(&self, path: &str) -> Result<Location> {
        self.rights().require_admin("use a path")?;
        locked(&self.seen).reads_files = true;
        let directory = self
            .bound
            .and_then(|bindings| bindings.directory.clone())
            .map_or_else(std::env::current_dir, Ok)?;
        if Path::new(path).is_relative() && !path.contains("://") {
            locked(&self.seen).directory = Some(directory.clone());
        }
        Location::resolve(path, &directory)
    }
}
