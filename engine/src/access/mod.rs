//! Who may do what. `resolve` asks here about every object that a name stands for.

mod barrier;
mod privilege;
pub mod token;

use std::collections::HashSet;
use std::sync::Arc;

use tarn_catalog::{ADMIN, DEFAULT_CATALOG, Id, Kind, Object, ROOT};
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_feature_sql::Materialization;

pub use self::barrier::{behind_barrier, masked};
pub use self::privilege::Privilege;
use crate::context::Context;
use crate::objects::TEMPORARY;
use crate::resolve::Resolver;
use crate::stored::{definition, full_name, titled};

/// A user, with the grants that were in force when the statement began.
#[derive(Debug)]
pub struct User {
    pub id: Id,
    pub name: String,
    grants: HashSet<(Id, String)>,
}

impl User {
    pub fn is_admin(&self) -> bool {
        self.name == ADMIN
    }

    fn is_granted(&self, privilege: Privilege, on: Id) -> bool {
        self.is_admin() || self.grants.contains(&(on, privilege.as_str().into()))
    }

    /// Whether the user has `privilege` by way of this very object.
    fn holds(&self, privilege: Privilege, object: &Object) -> bool {
        object.owner == self.name
            || self.is_granted(privilege, object.id)
            || (privilege != Privilege::Manage && self.is_granted(Privilege::All, object.id))
            || (privilege == Privilege::UseCatalog && object.path == [DEFAULT_CATALOG])
    }

    fn lacks(&self, what: impl std::fmt::Display) -> Error {
        Error::of_kind(ErrorKind::Denied, format!("user {} lacks {what}", Name::new([&self.name])))
    }
}

impl Context {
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
            grants: grants.into_iter().map(|grant| (grant.object, grant.privilege)).collect(),
        });
        locked(&self.users).insert(name.into(), Arc::clone(&user));
        Ok(user)
    }
}

/// An object as a message speaks of it to a user who may not know of it.
pub fn unseen(object: &Object) -> String {
    format!("another user's {}", object.kind)
}

pub fn no_user(name: &str) -> Error {
    Error::of_kind(ErrorKind::Denied, format!("user {} does not exist", Name::new([name])))
}

impl Resolver<'_> {
    /// Refuses unless the user has `privilege` on `object`, and may use what the object is in.
    pub fn require(&self, privilege: Privilege, object: &Object) -> Result<()> {
        if self.user.is_admin() || object.parent == TEMPORARY {
            return Ok(());
        }
        // Outermost first. A grant on one, or owning it, reaches those after it.
        let mut chain = vec![object.clone()];
        while let Some(parent) = self.context.get(chain[0].parent)? {
            chain.insert(0, parent);
        }
        for (depth, step) in chain.iter().enumerate() {
            let needed = if step.id == object.id { privilege } else { Privilege::to_use(step.kind) };
            // An offline table takes what its features take, and a stream's rejects what the stream does.
            if let (Privilege::Select, Kind::Table, Some(whole)) = (needed, step.kind, step.part_of) {
                return match self.context.get(whole)?.ok_or_else(crate::objects::conflict)? {
                    stream if stream.kind == Kind::Stream => self.require(needed, &stream),
                    materialization => self.require_offline(step, &materialization),
                };
            }
            if !chain[..=depth].iter().any(|holder| self.user.holds(needed, holder)) {
                return Err(self.user.lacks(format_args!("{needed} on {}", titled(step))));
            }
        }
        Ok(())
    }

    /// Refuses anyone but the admin.
    pub fn require_admin(&self, action: &str) -> Result<()> {
        if self.user.is_admin() {
            Ok(())
        } else {
            Err(self.user.lacks(format_args!("the right to {action}, which only {ADMIN} has")))
        }
    }

    /// Refuses a user who may not put an object of `kind` in `parent`, in the place of `replaced`.
    pub fn require_place(&self, kind: Kind, parent: Id, replaced: Option<&Object>) -> Result<()> {
        match (Privilege::to_create(kind), self.context.get(parent)?) {
            _ if parent == TEMPORARY => Ok(()),
            _ if let Some(replaced) = replaced => self.require(Privilege::Manage, replaced),
            (Some(privilege), Some(parent)) => {
                self.require(Privilege::to_use(parent.kind), &parent).and_then(|()| self.require(privilege, &parent))
            }
            _ => self.require_admin(&format!("create a {kind}")),
        }
    }

    pub fn require_python(&self) -> Result<()> {
        if self.user.is_granted(Privilege::Usage, ROOT) {
            Ok(())
        } else {
            Err(self.user.lacks("USAGE on LANGUAGE PYTHON"))
        }
    }

    /// Refuses a user who may not see a feature's values, by whatever route.
    fn require_values(&self, feature: &Object) -> Result<()> {
        self.require(Privilege::ReadFeature, feature)?;
        if self.user.is_admin() {
            return Ok(());
        }
        let definition = Self::to_feature(feature)?.definition;
        if definition.reads_files() {
            self.require_admin("read a feature whose source is a path")?;
        }
        definition.sources().into_iter().try_for_each(|source| match self.context.get(source.id)? {
            Some(source) if source.kind == Kind::Feature => self.require_values(&source),
            Some(source) => self.require(Privilege::to_use(source.kind), &source),
            None => Err(Error::new(format!("{} has been dropped", source.name))),
        })?;
        definition.inputs().into_iter().try_for_each(|input| self.require_values_of(input))
    }

    pub fn require_values_of(&self, feature: &Name) -> Result<()> {
        self.require_values(
            &self.feature_object(feature)?.ok_or_else(|| Error::new(format!("feature {feature} has been dropped")))?,
        )
    }

    fn require_offline(&self, table: &Object, materialization: &Object) -> Result<()> {
        let materialization: Materialization = definition(materialization)?;
        let stored = materialization
            .offline
            .iter()
            .find(|offline| offline.name == full_name(table))
            .ok_or_else(crate::objects::conflict)?;
        stored.features.iter().try_for_each(|feature| self.require_values_of(feature))
    }

    /// Whether the user may know of `object`, which is to have some privilege on it.
    pub fn sees(&self, object: &Object) -> bool {
        let may = |privilege| self.require(privilege, object).is_ok();
        let reads_all = || {
            definition(object).is_ok_and(|stored: Materialization| {
                stored.features.iter().all(|feature| self.require_values_of(feature).is_ok())
            })
        };
        may(Privilege::to_use(object.kind))
            || may(Privilege::Manage)
            || (object.kind == Kind::Table && may(Privilege::Modify))
            || (object.kind == Kind::Materialization
                && self.context.get(object.parent).is_ok_and(|schema| schema.is_some_and(|schema| self.sees(&schema)))
                && reads_all())
    }

    /// `object` as a message may name it to this user.
    pub fn titled(&self, object: &Object) -> String {
        if self.sees(object) { titled(object) } else { unseen(object) }
    }
}
