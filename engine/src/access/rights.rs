//! The checks of one user's privileges.

use std::fmt::Display;

use tarn_catalog::{ADMIN, DEFAULT_CATALOG, Id, Kind, Object, ROOT};
use tarn_common::removal::ObjectRef;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_feature_sql::Materialization;

use super::privilege::Privilege;
use crate::warehouse::{
    Context, TEMPORARY, User, conflict, definition, full_name, kind_and_name, to_feature,
};

/// What one user may do, in one statement.
#[derive(Clone, Copy)]
pub struct Rights<'a> {
    pub context: &'a Context,
    pub user: &'a User,
}

impl Rights<'_> {
    /// Refuses unless the user has `privilege` on `object`, and may use its catalog and schema.
    pub fn require(&self, privilege: Privilege, object: &Object) -> Result<()> {
        if self.user.is_admin() || object.parent == TEMPORARY {
            return Ok(());
        }

        // List the object's ancestors and then the object, outermost first.
        let mut chain = vec![object.clone()];
        while let Some(parent) = self.context.get(chain[0].parent)? {
            chain.insert(0, parent);
        }

        // Each level needs a privilege. A grant on that level or an outer one gives it, and so does
        // owning either.
        for (depth, level) in chain.iter().enumerate() {
            let needed = if level.id == object.id {
                privilege
            } else {
                Privilege::to_use(level.kind)
            };

            // Reading an offline table needs the rights to its features, and reading a stream's
            // rejects needs the rights to the stream.
            if let (Privilege::Select, Kind::Table, Some(whole)) =
                (needed, level.kind, level.part_of)
            {
                return match self.context.get(whole)?.ok_or_else(conflict)? {
                    stream if stream.kind == Kind::Stream => self.require(needed, &stream),
                    materialization => self.require_offline(level, &materialization),
                };
            }

            if !chain[..=depth]
                .iter()
                .any(|holder| self.holds(needed, holder))
            {
                return Err(self.lacks(format_args!("{needed} on {}", kind_and_name(level))));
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

    /// Refuses a user who may not create an object of `kind` in `parent`. Replacing an object needs
    /// `MANAGE` on `replaced` instead.
    pub fn require_create(&self, kind: Kind, parent: Id, replaced: Option<&Object>) -> Result<()> {
        match (Privilege::to_create(kind), self.context.get(parent)?) {
            _ if parent == TEMPORARY => Ok(()),
            _ if let Some(replaced) = replaced => self.require(Privilege::Manage, replaced),
            (Some(privilege), Some(parent)) => self
                .require(Privilege::to_use(parent.kind), &parent)
                .and_then(|()| self.require(privilege, &parent)),
            _ => self.require_admin(&format!("create a {kind}")),
        }
    }

    /// Refuses a user who lacks `USAGE` on `LANGUAGE PYTHON`, which is stored as a grant on the
    /// root.
    pub fn require_python(&self) -> Result<()> {
        if self.is_granted(Privilege::Usage, ROOT) {
            Ok(())
        } else {
            Err(self.lacks("USAGE on LANGUAGE PYTHON"))
        }
    }

    /// Refuses a user who may not see a feature's values. That needs `READ FEATURE`, and the right
    /// to read everything that the feature is computed from.
    fn require_values(&self, feature: &Object) -> Result<()> {
        self.require(Privilege::ReadFeature, feature)?;
        if self.user.is_admin() {
            return Ok(());
        }

        let definition = to_feature(feature)?.definition;
        if definition.reads_files() {
            self.require_admin("read a feature whose source is a path")?;
        }
        for source in definition.sources() {
            match self.context.get(source.id)? {
                Some(source) if source.kind == Kind::Feature => self.require_values(&source)?,
                Some(source) => self.require(Privilege::to_use(source.kind), &source)?,
                None => return Err(Error::new(format!("{} has been dropped", source.name))),
            }
        }
        for input in definition.inputs() {
            self.require_values_of(input)?;
        }
        Ok(())
    }

    /// Refuses a user who may not see the values of the feature with this full name.
    pub fn require_values_of(&self, feature: &Name) -> Result<()> {
        let object = self
            .context
            .feature(feature)?
            .ok_or_else(|| Error::new(format!("feature {feature} has been dropped")))?;
        self.require_values(&object)
    }

    /// Refuses a user who may not see the values of every feature in the offline `table`.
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

    /// Whether the user may know that `object` exists. That needs a privilege on it, or for a
    /// materialization the right to see its schema and to read all of its features.
    pub fn sees(&self, object: &Object) -> bool {
        let may = |privilege| self.require(privilege, object).is_ok();
        let reads_all_features = || {
            definition(object).is_ok_and(|stored: Materialization| {
                stored
                    .features
                    .iter()
                    .all(|feature| self.require_values_of(feature).is_ok())
            })
        };
        let sees_schema = || {
            self.context
                .get(object.parent)
                .is_ok_and(|schema| schema.is_some_and(|schema| self.sees(&schema)))
        };
        may(Privilege::to_use(object.kind))
            || may(Privilege::Manage)
            || (object.kind == Kind::Table && may(Privilege::Modify))
            || (object.kind == Kind::Materialization && sees_schema() && reads_all_features())
    }

    /// A reference to `object` for a message, marked as hidden if this user may not know of it.
    pub fn object_ref(&self, object: &Object) -> ObjectRef {
        ObjectRef {
            kind: object.kind.as_str(),
            name: full_name(object),
            is_hidden: !self.sees(object),
        }
    }

    /// References to all that depends on `object`, for a message to this user. Parts of other
    /// objects are left out.
    pub fn dependants(&self, object: &Object) -> Result<Vec<ObjectRef>> {
        let dependants = self.context.dependants(object)?;
        Ok(dependants
            .iter()
            .filter(|dependant| dependant.part_of.is_none())
            .map(|dependant| self.object_ref(dependant))
            .collect())
    }

    /// Whether the user is the admin, or has exactly this grant.
    fn is_granted(&self, privilege: Privilege, on: Id) -> bool {
        self.user.is_admin() || self.user.grants.contains(&(on, privilege.as_str().into()))
    }

    /// Whether the user has `privilege` through `object` itself, leaving its ancestors aside. Every
    /// user may use the default catalog.
    fn holds(&self, privilege: Privilege, object: &Object) -> bool {
        object.owner == self.user.name
            || self.is_granted(privilege, object.id)
            || (privilege != Privilege::Manage && self.is_granted(Privilege::All, object.id))
            || (privilege == Privilege::UseCatalog && object.path == [DEFAULT_CATALOG])
    }

    /// The error that says that the user lacks `what`.
    fn lacks(&self, what: impl Display) -> Error {
        Error::of_kind(
            ErrorKind::Denied,
            format!("user {} lacks {what}", Name::new([&self.user.name])),
        )
    }
}
