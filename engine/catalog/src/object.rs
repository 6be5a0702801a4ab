//! What the catalog holds.

use std::fmt;

/// An object's identity. It survives a replacement, and is never given to another object.
pub type Id = i64;

/// The parent of catalogs, users and tokens.
pub const ROOT: Id = 0;

/// The sort of thing that an object is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each is the SQL keyword of its name")]
pub enum Kind {
    Catalog,
    Schema,
    Table,
    View,
    Function,
    Feature,
    Materialization,
    Stream,
    Model,
    Endpoint,
    OnlineStore,
    User,
    Token,
    Flow,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 14] = [
        Self::Catalog,
        Self::Schema,
        Self::Table,
        Self::View,
        Self::Function,
        Self::Feature,
        Self::Materialization,
        Self::Stream,
        Self::Model,
        Self::Endpoint,
        Self::OnlineStore,
        Self::User,
        Self::Token,
        Self::Flow,
    ];

    /// The keyword in lower case, which is also how the kind is stored.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Catalog => "catalog",
            Self::Schema => "schema",
            Self::Table => "table",
            Self::View => "view",
            Self::Function => "function",
            Self::Feature => "feature",
            Self::Materialization => "materialization",
            Self::Stream => "stream",
            Self::Model => "model",
            Self::Endpoint => "endpoint",
            Self::OnlineStore => "online store",
            Self::Flow => "flow",
            Self::User => "user",
            Self::Token => "token",
        }
    }

    /// The namespace that names of this kind must be unique in. Tables, views and streams share
    /// one; every other kind is its own namespace.
    pub fn namespace(self) -> Self {
        if matches!(self, Self::View | Self::Stream) {
            Self::Table
        } else {
            self
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// An object as it was when it was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// Its identity.
    pub id: Id,
    /// Grows with every replacement.
    pub revision: i64,
    /// The schema, catalog or [`ROOT`] that it is in.
    pub parent: Id,
    /// What sort of thing it is.
    pub kind: Kind,
    /// Its full name, outermost part first, as it was spelled.
    pub path: Vec<String>,
    /// The user who created it.
    pub owner: String,
    /// Its creator's description.
    pub comment: Option<String>,
    /// What the object means, as text that this crate does not interpret.
    pub definition: String,
    /// The object that created this one. Dropping that object drops this one too.
    pub part_of: Option<Id>,
}

impl Object {
    /// The last part of its name.
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }
}

/// A dependency on an object, at the revision that the dependant was checked against.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dependency {
    /// The object depended on.
    pub id: Id,
    /// If the object has another revision when the link is made, that is a conflict.
    pub revision: i64,
    /// At most one dependant has an exclusive link to an object.
    pub exclusive: bool,
}

impl From<&Object> for Dependency {
    fn from(object: &Object) -> Self {
        Self {
            id: object.id,
            revision: object.revision,
            exclusive: false,
        }
    }
}

/// An object to create, or to replace one with. The fields are those of [`Object`].
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "documented on Object")]
pub struct Draft {
    pub parent: Id,
    pub kind: Kind,
    pub name: String,
    pub owner: String,
    pub comment: Option<String>,
    pub definition: String,
    pub part_of: Option<Id>,
    pub dependencies: Vec<Dependency>,
}

impl Draft {
    /// An object of the admin's, with an empty definition and no dependencies.
    pub fn new(parent: Id, kind: Kind, name: impl Into<String>) -> Self {
        let name = name.into();
        let owner = ADMIN.into();
        Self {
            parent,
            kind,
            name,
            owner,
            comment: None,
            definition: String::new(),
            part_of: None,
            dependencies: Vec::new(),
        }
    }
}

/// The user who exists in every warehouse.
pub const ADMIN: &str = "admin";

/// The catalog that exists in every warehouse.
pub const DEFAULT_CATALOG: &str = "main";

/// The schema that a session starts in.
pub const DEFAULT_SCHEMA: &str = "default";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_views_and_streams_share_the_namespace_of_tables() {
        for kind in Kind::ALL {
            let expected = match kind {
                Kind::View | Kind::Stream => Kind::Table,
                other => other,
            };
            assert_eq!(kind.namespace(), expected);
        }
    }

    #[test]
    fn each_kind_is_stored_under_a_different_name() {
        let names = std::collections::HashSet::from(Kind::ALL.map(Kind::as_str));
        assert_eq!(names.len(), Kind::ALL.len());
    }
}
