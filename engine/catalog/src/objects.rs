//! Reading and changing objects inside one transaction.

use rusqlite::types::Type;
use rusqlite::{Connection, Params, Row, params};

use crate::Error;
use crate::object::{Dependency, Draft, Id, Kind, Object, ROOT};

/// The tables of format 1.
pub(crate) const TABLES: &str = "
    CREATE TABLE objects (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        revision INTEGER NOT NULL DEFAULT 0,
        parent INTEGER NOT NULL,
        namespace TEXT NOT NULL,
        folded_name TEXT NOT NULL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        owner TEXT NOT NULL,
        comment TEXT,
        definition TEXT NOT NULL,
        part_of INTEGER,
        UNIQUE (parent, namespace, folded_name));
    CREATE INDEX parts ON objects (part_of) WHERE part_of IS NOT NULL;
    CREATE TABLE links (
        dependant INTEGER NOT NULL,
        dependency INTEGER NOT NULL,
        is_exclusive INTEGER NOT NULL,
        PRIMARY KEY (dependant, dependency)) WITHOUT ROWID;
    CREATE INDEX dependants ON links (dependency);
    CREATE TABLE grants (
        user INTEGER NOT NULL,
        object INTEGER NOT NULL,
        privilege TEXT NOT NULL,
        PRIMARY KEY (user, object, privilege)) WITHOUT ROWID;
    CREATE INDEX granted ON grants (object);
    CREATE TABLE runs (
        object INTEGER NOT NULL,
        number INTEGER NOT NULL,
        report TEXT NOT NULL,
        PRIMARY KEY (object, number)) WITHOUT ROWID;";

/// The start of every query for objects. The joins supply the outer parts of each object's name.
const SELECT: &str = "
    SELECT o.id, o.revision, o.parent, o.kind, grandparent.name, parent.name, o.name, o.owner, \
     o.comment, o.definition, o.part_of
    FROM objects o
    LEFT JOIN objects parent ON parent.id = o.parent
    LEFT JOIN objects grandparent ON grandparent.id = parent.parent";

/// The catalog as one transaction sees it. Names match in any letter case.
pub struct Objects<'a>(pub(crate) &'a Connection);

impl Objects<'_> {
    /// The object with this identity.
    pub fn get(&self, id: Id) -> Result<Option<Object>, Error> {
        Ok(self.select("o.id = ?", [id])?.pop())
    }

    /// The object in `parent` that has this name in the namespace of `kind`.
    pub fn find(&self, parent: Id, kind: Kind, name: &str) -> Result<Option<Object>, Error> {
        let key = params![parent, kind.namespace().as_str(), name.to_lowercase()];
        Ok(self
            .select(
                "o.parent = ? AND o.namespace = ? AND o.folded_name = ?",
                key,
            )?
            .pop())
    }

    /// The objects in `parent` of the namespace of `kind`, by name.
    pub fn list(&self, parent: Id, kind: Kind) -> Result<Vec<Object>, Error> {
        self.select(
            "o.parent = ? AND o.namespace = ? ORDER BY o.folded_name",
            params![parent, kind.namespace().as_str()],
        )
    }

    /// Every object of this kind, oldest first.
    pub fn all(&self, kind: Kind) -> Result<Vec<Object>, Error> {
        self.select("o.kind = ? ORDER BY o.id", [kind.as_str()])
    }

    /// The objects that were made by `id`, oldest first.
    pub fn parts(&self, id: Id) -> Result<Vec<Object>, Error> {
        self.select("o.part_of = ? ORDER BY o.id", [id])
    }

    /// The objects of this kind that depend directly on `id`, oldest first.
    pub fn direct_dependants(&self, id: Id, kind: Kind) -> Result<Vec<Object>, Error> {
        let linked = "o.id IN (SELECT dependant FROM links WHERE dependency = ?) AND o.kind = ? \
                      ORDER BY o.id";
        self.select(linked, params![id, kind.as_str()])
    }

    /// The object that holds the exclusive link to `id`.
    fn exclusive_dependant(&self, id: Id) -> Result<Option<Object>, Error> {
        Ok(self
            .select(
                "o.id IN (SELECT dependant FROM links WHERE dependency = ? AND is_exclusive)",
                [id],
            )?
            .pop())
    }

    /// Everything that cannot exist without `id`, directly or not, oldest first: what is in it,
    /// what is part of it and what depends on it.
    pub fn dependants(&self, id: Id) -> Result<Vec<Object>, Error> {
        let closure = "o.id != ?1 AND o.id IN (
            WITH RECURSIVE reached (id) AS (
                VALUES (?1)
                UNION SELECT dependant FROM links JOIN reached ON dependency = reached.id
                UNION SELECT objects.id FROM objects JOIN reached ON parent = reached.id
                UNION SELECT objects.id FROM objects JOIN reached ON part_of = reached.id)
            SELECT id FROM reached) ORDER BY o.id";
        self.select(closure, [id])
    }

    /// Adds an object.
    pub fn create(&self, draft: &Draft) -> Result<Object, Error> {
        if let Some(existing) = self.find(draft.parent, draft.kind, &draft.name)? {
            return Err(Error::Exists(Box::new(existing)));
        }
        if draft.parent != ROOT && self.get(draft.parent)?.is_none() {
            return Err(Error::Conflict);
        }
        let Draft {
            parent,
            kind,
            name,
            owner,
            comment,
            definition,
            part_of,
            dependencies,
        } = draft;
        self.0.execute(
            "INSERT INTO objects (parent, namespace, folded_name, kind, name, owner, comment, \
             definition, part_of)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                parent,
                kind.namespace().as_str(),
                name.to_lowercase(),
                kind.as_str(),
                name,
                owner,
                comment,
                definition,
                part_of
            ],
        )?;
        let id = self.0.last_insert_rowid();
        self.link(id, dependencies)?;
        self.get(id)?.ok_or(Error::Conflict)
    }

    /// Gives `old` the draft's spelling, comment, definition and dependencies. It keeps its
    /// identity, owner and dependants.
    pub fn replace(&self, old: &Object, draft: &Draft) -> Result<(), Error> {
        self.redefine(old, &draft.definition)?;
        self.0.execute(
            "UPDATE objects SET name = ?, comment = ? WHERE id = ?",
            params![draft.name, draft.comment, old.id],
        )?;
        self.0
            .execute("DELETE FROM links WHERE dependant = ?", [old.id])?;
        self.link(old.id, &draft.dependencies)
    }

    /// Changes only the definition of `old`, and gives it a new revision. It is a conflict if the
    /// object's revision has changed since it was read.
    pub fn redefine(&self, old: &Object, definition: &str) -> Result<(), Error> {
        let update = "UPDATE objects SET definition = ?, revision = revision + 1 \
         WHERE id = ? AND revision = ?";
        match self
            .0
            .execute(update, params![definition, old.id, old.revision])?
        {
            0 => Err(Error::Conflict),
            _ => Ok(()),
        }
    }

    /// Gives an object a new revision, for a change that is stored elsewhere.
    pub fn touch(&self, id: Id) -> Result<(), Error> {
        self.0.execute(
            "UPDATE objects SET revision = revision + 1 WHERE id = ?",
            [id],
        )?;
        Ok(())
    }

    /// Changes an object's description.
    pub fn set_comment(&self, id: Id, comment: Option<&str>) -> Result<(), Error> {
        self.0.execute(
            "UPDATE objects SET comment = ? WHERE id = ?",
            params![comment, id],
        )?;
        Ok(())
    }

    /// Changes an object's definition to one that means the same, so its revision stays.
    pub fn update_definition(&self, id: Id, definition: &str) -> Result<(), Error> {
        self.0.execute(
            "UPDATE objects SET definition = ? WHERE id = ?",
            params![definition, id],
        )?;
        Ok(())
    }

    /// Gives `old` another parent and name, provided that nothing has changed it since it was read.
    pub fn rename(&self, old: &Object, parent: Id, name: &str) -> Result<(), Error> {
        if let Some(existing) = self
            .find(parent, old.kind, name)?
            .filter(|existing| existing.id != old.id)
        {
            return Err(Error::Exists(Box::new(existing)));
        }
        self.get(parent)?.ok_or(Error::Conflict)?;
        self.redefine(old, &old.definition)?;
        self.0.execute(
            "UPDATE objects SET parent = ?, name = ?, folded_name = ? WHERE id = ?",
            params![parent, name, name.to_lowercase(), old.id],
        )?;
        Ok(())
    }

    /// Removes `object` and its [`dependants`](Self::dependants).
    pub fn remove(&self, object: &Object) -> Result<(), Error> {
        for removed in self.dependants(object.id)?.iter().chain([object]) {
            self.0
                .execute("DELETE FROM links WHERE dependant = ?", [removed.id])?;
            self.0.execute(
                "DELETE FROM grants WHERE user = ?1 OR object = ?1",
                [removed.id],
            )?;
            self.0
                .execute("DELETE FROM runs WHERE object = ?", [removed.id])?;
            self.0
                .execute("DELETE FROM objects WHERE id = ?", [removed.id])?;
        }
        Ok(())
    }

    /// Records what `dependant` depends on. It is a conflict if a dependency has changed since it
    /// was read, or if an exclusive link to it is wanted and already taken.
    fn link(&self, dependant: Id, dependencies: &[Dependency]) -> Result<(), Error> {
        for link in dependencies {
            let unchanged = self
                .get(link.id)?
                .is_some_and(|object| object.revision == link.revision);
            if !unchanged || (link.exclusive && self.exclusive_dependant(link.id)?.is_some()) {
                return Err(Error::Conflict);
            }
            self.0.execute(
                "INSERT OR IGNORE INTO links VALUES (?, ?, ?)",
                params![dependant, link.id, link.exclusive],
            )?;
        }
        Ok(())
    }

    /// Whether the file is still in format 1, which has neither dropped tables nor loose folders.
    pub(crate) fn is_format_1(&self) -> Result<bool, Error> {
        let version: i32 = self
            .0
            .prepare_cached("PRAGMA user_version")?
            .query_row([], |row| row.get(0))?;
        Ok(version == 1)
    }

    /// The objects that meet `condition`, which is SQL in which `o` stands for the object.
    pub(crate) fn select(
        &self,
        condition: &str,
        values: impl Params,
    ) -> Result<Vec<Object>, Error> {
        let mut statement = self
            .0
            .prepare_cached(&format!("{SELECT} WHERE {condition}"))?;
        let objects = statement
            .query_map(values, object_from_row)?
            .collect::<Result<_, _>>()?;
        Ok(objects)
    }
}

/// Decodes a row of [`SELECT`].
fn object_from_row(row: &Row) -> rusqlite::Result<Object> {
    let stored: String = row.get(3)?;
    let kind = Kind::ALL.into_iter().find(|kind| kind.as_str() == stored);
    let path: [Option<String>; 3] = [row.get(4)?, row.get(5)?, row.get(6)?];
    Ok(Object {
        id: row.get(0)?,
        revision: row.get(1)?,
        parent: row.get(2)?,
        kind: kind.ok_or(rusqlite::Error::InvalidColumnType(3, stored, Type::Text))?,
        path: path.into_iter().flatten().collect(),
        owner: row.get(7)?,
        comment: row.get(8)?,
        definition: row.get(9)?,
        part_of: row.get(10)?,
    })
}
