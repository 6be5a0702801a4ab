//! The checks of one user's privileges.

use tarn_catalog::{ADMIN, DEFAULT_CATALOG, Id, Kind, Object, ROOT};
use tarn_common::removal::ObjectRef;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_feature_sql::Materialization;

use super::privilege::Privilege;
use crate::warehouse::{
    Context, TEMPORARY, User, conflict, definition, full_name, titled, to_feature,
};

/// What one user may do, in one statement.
#[derive(Clone, Copy)]
pub struct Rights<'a> {
    pub context: &'a Context,
    pub user: &'a User,
}

impl Rights<'_> {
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
            let needed = if step.id == object.id {
                privilege
            } else {
                Privilege::to_use(step.kind)
            };
            // An offline table takes what its features take, and a stream's rejects what the stream
            // does.
            if let (Privilege::Select, Kind::Table, Some(whole)) = (needed, step.kind, step.part_of)
            {
                return match self.context.get(whole)?.ok_or_else(conflict)? {
                    stream if stream.kind == Kind::Stream => self.require(needed, &stream),
                    materialization => self.require_offline(step, &materialization),
                };
            }
            if !chain[..=depth]
                .iter()
                .any(|holder| self.holds(needed, holder))
            {
                return Err(self.lacks(format_args!("{needed} on {}", titled(step))));
            }
        }
        Ok(())
    }

    /// Refuses anyone but the admin.
    pub fn require_admin(&self, action: &str) -> Result<()> {
        if self.user.is_admin() {
            Ok(())
        } else {
            Err(self.lacks(format_args!(
                "the right to {action}, which only {ADMIN} has"
            )))
        }
    }

    /// Refuses a user who may not put an object of `kind` in `parent`, in the place of `replaced`.
    pub fn require_place(&self, kind: Kind, parent: Id, replaced: Option<&Object>) -> Result<()> {
        match (Privilege::to_create(kind), self.context.get(parent)?) {
            _ if parent == TEMPORARY => Ok(()),
            _ if let Some(replaced) = replaced => self.require(Privilege::Manage, replaced),
            (Some(privilege), Some(parent)) => self
                .require(Privilege::to_use(parent.kind), &parent)
                .and_then(|()| self.require(privilege, &parent)),
            _ => self.require_admin(&format!("create a {kind}")),
        }
    }

    pub fn require_python(&self) -> Result<()> {
        if self.is_granted(Privilege::Usage, ROOT) {
            Ok(())
        } else {
            Err(self.lacks("USAGE on LANGUAGE PYTHON"))
        }
    }

    /// Refuses a user who may not see a feature's values, by whatever route.
    fn require_values(&self, feature: &Object) -> Result<()> {
        self.require(Privilege::ReadFeature, feature)?;
        if self.user.is_admin() {
            return Ok(());
        }
        let definition = to_feature(feature)?.definition;
        if definition.reads_files() {
            self.require_admin("read a feature whose source is a path")?;
        }
        definition.sources().into_iter().try_for_each(|source| {
            match self.context.get(source.id)? {
                Some(source) if source.kind == Kind::Feature => self.require_values(&source),
                Some(source) => self.require(Privilege::to_use(source.kind), &source),
                None => Err(Error::new(format!("{} has been dropped", source.name))),
            }
        })?;
        definition
            .inputs()
            .into_iter()
            .try_for_each(|input| self.require_values_of(input))
    }

    pub fn require_values_of(&self, feature: &Name) -> Result<()> {
        self.require_values(
            &self
                .context
                .feature(feature)?
                .ok_or_else(|| Error::new(format!("feature {feature} has been dropped")))?,
        )
    }

    fn require_offline(&self, table: &Object, materialization: &Object) -> Result<()> {
        let materialization: Materialization = definition(materialization)?;
        let stored = materialization
            .offline
            .iter()
            .find(|offline| offline.name == full_name(table))
            .ok_or_else(conflict)?;
        stored
            .features
            .iter()
            .try_for_each(|feature| self.require_values_of(feature))
    }

    /// Whether the user may know of `object`, which is to have some privilege on it.
    pub fn sees(&self, object: &Object) -> bool {
        let may = |privilege| self.require(privilege, object).is_ok();
        let reads_all = || {
            definition(object).is_ok_and(|stored: Materialization| {
                stored
                    .features
                    .iter()
                    .all(|feature| self.require_values_of(feature).is_ok())
            })
        };
        may(Privilege::to_use(object.kind))
            || may(Privilege::Manage)
            || (object.kind == Kind::Table && may(Privilege::Modify))
            || (object.kind == Kind::Materialization
                && self
                    .context
                    .get(object.parent)
                    .is_ok_and(|schema| schema.is_some_and(|schema| self.sees(&schema)))
                && reads_all())
    }

    /// `object` as a message may speak of it to this user.
    pub fn object_ref(&self, object: &Object) -> ObjectRef {
        ObjectRef {
            kind: object.kind.as_str(),
            name: full_name(object),
            is_hidden: !self.sees(object),
        }
    }

    /// All that depends on `object` but the parts of other objects, as messages may speak of them
    /// to this user.
    pub fn dependants(&self, object: &Object) -> Result<Vec<ObjectRef>> {
        let dependants = self.context.dependants(object)?;
        Ok(dependants
            .iter()
            .filter(|dependant| dependant.part_of.is_none())
            .map(|dependant| self.object_ref(dependant))
            .collect())
    }

    fn is_granted(&self, privilege: Privilege, on: Id) -> bool {
        self.user.is_admin() || self.user.grants.contains(&(on, privilege.as_str().into()))
    }

    /// Whether the user has `privilege` by way of this very object.
    fn holds(&self, privilege: Privilege, object: &Object) -> bool {
        object.owner == self.user.name
            || self.is_granted(privilege, object.id)
            || (privilege != Privilege::Manage && self.is_granted(Privilege::All, object.id))
            || (privilege == Privilege::UseCatalog && object.path == [DEFAULT_CATALOG])
    }

    fn lacks(&self, what: impl std::fmt::Display) -> Error {
        Error::of_kind(
            ErrorKind::Denied,
            format!("user {} lacks {what}", Name::new([&self.user.name])),
        )
    }
}
