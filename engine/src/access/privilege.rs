//! The privileges, and what each can be granted on.

use std::fmt;

use tarn_catalog::Kind;

/// A privilege that `GRANT` can give.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Privilege {
    UseCatalog,
    UseSchema,
    CreateSchema,
    CreateTable,
    CreateFunction,
    CreateFeature,
    CreateModel,
    Select,
    Modify,
    Execute,
    ReadFeature,
    Manage,
    /// Every other privilege except [`Self::Manage`].
    All,
    /// The use of `LANGUAGE PYTHON`, or of an online store.
    Usage,
}

impl Privilege {
    /// Each privilege and its name, in the order of the variants, since `as_str` indexes by that.
    const NAMES: [(Self, &str); 14] = [
        (Self::UseCatalog, "USE CATALOG"),
        (Self::UseSchema, "USE SCHEMA"),
        (Self::CreateSchema, "CREATE SCHEMA"),
        (Self::CreateTable, "CREATE TABLE"),
        (Self::CreateFunction, "CREATE FUNCTION"),
        (Self::CreateFeature, "CREATE FEATURE"),
        (Self::CreateModel, "CREATE MODEL"),
        (Self::Select, "SELECT"),
        (Self::Modify, "MODIFY"),
        (Self::Execute, "EXECUTE"),
        (Self::ReadFeature, "READ FEATURE"),
        (Self::Manage, "MANAGE"),
        (Self::All, "ALL PRIVILEGES"),
        (Self::Usage, "USAGE"),
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::NAMES.into_iter().map(|(privilege, _)| privilege)
    }

    /// The privilege's name, as SQL writes it and as the catalog stores it.
    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// The privilege that is needed to use an object of this kind.
    pub fn to_use(kind: Kind) -> Self {
        match kind {
            Kind::Catalog => Self::UseCatalog,
            Kind::Schema => Self::UseSchema,
            Kind::Table | Kind::View | Kind::Stream => Self::Select,
            Kind::Function | Kind::Model | Kind::Endpoint => Self::Execute,
            Kind::OnlineStore => Self::Usage,
            Kind::Feature => Self::ReadFeature,
            Kind::Materialization | Kind::User | Kind::Token | Kind::Flow => Self::Manage,
        }
    }

    /// The privilege that is needed on the parent to create an object of this kind, or `None` if
    /// only the admin may create one.
    pub fn to_create(kind: Kind) -> Option<Self> {
        match kind {
            Kind::Schema => Some(Self::CreateSchema),
            Kind::Table | Kind::View => Some(Self::CreateTable),
            Kind::Function => Some(Self::CreateFunction),
            Kind::Feature => Some(Self::CreateFeature),
            Kind::Model => Some(Self::CreateModel),
            // These have no privilege of their own. A materialization needs MANAGE on its features,
            // and an endpoint needs the right to create what it serves.
            Kind::Materialization | Kind::Endpoint => Some(Self::UseSchema),
            Kind::Catalog
            | Kind::Stream
            | Kind::OnlineStore
            | Kind::User
            | Kind::Token
            | Kind::Flow => None,
        }
    }

    /// Whether the privilege means anything on an object of this kind, or on the objects inside it.
    pub fn applies_to(self, kind: Kind) -> bool {
        match (self, kind) {
            (Self::Usage, Kind::OnlineStore) => true,
            (Self::Usage, _)
            | (_, Kind::User | Kind::Token)
            | (Self::UseCatalog | Self::CreateSchema, Kind::Schema) => false,
            (Self::Manage | Self::All, _)
            | (_, Kind::Catalog | Kind::Schema)
            | (Self::Modify, Kind::Table) => true,
            _ => self == Self::to_use(kind),
        }
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_listed_in_the_order_of_the_variants() {
        for (index, privilege) in Privilege::all().enumerate() {
            assert_eq!(privilege as usize, index);
        }
    }

    #[test]
    fn a_schema_takes_the_privileges_of_its_contents_but_not_of_its_catalog() {
        assert!(Privilege::Select.applies_to(Kind::Schema));
        assert!(Privilege::CreateTable.applies_to(Kind::Schema));
        assert!(!Privilege::UseCatalog.applies_to(Kind::Schema));
        assert!(!Privilege::CreateSchema.applies_to(Kind::Schema));
    }
}
