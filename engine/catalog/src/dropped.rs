//! Tables that have been dropped, and can still be brought back.

use std::ops::Range;

use rusqlite::{Row, params};

use crate::grants::add_grant;
use crate::{ADMIN, Draft, Error, Grant, Id, Kind, Object, Objects, ROOT};

/// A table that has been dropped.
#[derive(Debug, Clone)]
pub struct DroppedTable {
    /// Identifies this entry among the dropped tables. It is not the id that the table had.
    pub id: i64,
    /// The schema that it was in, which may be gone too.
    pub parent: Id,
    /// The full name that it had.
    pub path: Vec<String>,
    /// The user who owned it, or the admin if that user has been dropped.
    pub owner: String,
    /// Its creator's description.
    pub comment: Option<String>,
    /// The definition that it had.
    pub definition: String,
    /// When it was dropped, in microseconds since 1970.
    pub dropped_at: i64,
}

fn dropped_from_row(row: &Row) -> rusqlite::Result<DroppedTable> {
    Ok(DroppedTable {
        id: row.get(0)?,
        parent: row.get(1)?,
        path: vec![row.get(2)?, row.get(3)?, row.get(4)?],
        owner: row
            .get::<_, Option<String>>(5)?
            .unwrap_or_else(|| ADMIN.into()),
        comment: row.get(6)?,
        definition: row.get(7)?,
        dropped_at: row.get(8)?,
    })
}

/// Keeps a copy of a table and its grants, before it is removed or replaced at the time `now`.
pub fn keep_dropped(objects: &Objects, table: &Object, now: i64) -> Result<(), Error> {
    let [catalog, schema, name] = &table.path[..] else {
        return Ok(());
    };

    // Store the owner's id, since a later user of the same name is someone else.
    let owner = objects
        .find(ROOT, Kind::User, &table.owner)?
        .map(|user| user.id);
    objects.0.execute(
        "INSERT INTO dropped (parent, catalog, schema, name, owner, comment, definition, dropped_at)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![table.parent, catalog, schema, name, owner, table.comment, table.definition, now],
    )?;
    objects.0.execute(
        "INSERT INTO dropped_grants SELECT ?, user, privilege FROM grants WHERE object = ?",
        [objects.0.last_insert_rowid(), table.id],
    )?;
    Ok(())
}

/// The tables that were dropped within `times`, in microseconds since 1970, the latest first.
pub fn list_dropped(objects: &Objects, times: Range<i64>) -> Result<Vec<DroppedTable>, Error> {
    if objects.is_format_1()? {
        return Ok(Vec::new());
    }
    let mut select = objects.0.prepare_cached(
        "SELECT d.id, d.parent, catalog, schema, d.name, user.name, d.comment, \
         d.definition, dropped_at
         FROM dropped d LEFT JOIN objects user ON user.id = d.owner
         WHERE dropped_at >= ? AND dropped_at < ? ORDER BY dropped_at DESC, d.id DESC",
    )?;
    let tables = select
        .query_map([times.start, times.end], dropped_from_row)?
        .collect::<Result<_, _>>()?;
    Ok(tables)
}

/// The user and the privilege of each grant that a dropped table had.
pub fn dropped_grants(objects: &Objects, table: &DroppedTable) -> Result<Vec<(Id, String)>, Error> {
    let mut select = objects
        .0
        .prepare_cached("SELECT user, privilege FROM dropped_grants WHERE dropped = ?")?;
    let grants = select
        .query_map([table.id], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    Ok(grants)
}

/// Brings a dropped table back into the schema `parent`, with the grants of the users who still
/// exist.
pub fn undrop(objects: &Objects, table: &DroppedTable, parent: Id) -> Result<Object, Error> {
    let grants = dropped_grants(objects, table)?;
    forget_dropped(objects, table)?;
    let DroppedTable {
        owner,
        comment,
        definition,
        path,
        ..
    } = table.clone();
    let name = path.last().cloned().unwrap_or_default();
    let object = objects.create(&Draft {
        owner,
        comment,
        definition,
        ..Draft::new(parent, Kind::Table, name)
    })?;
    for (user, privilege) in grants {
        if objects.get(user)?.is_some() {
            add_grant(
                objects,
                &Grant {
                    user,
                    object: object.id,
                    privilege,
                },
            )?;
        }
    }
    Ok(object)
}

/// Removes the copy of a dropped table. It is a conflict if the copy is already gone.
pub fn forget_dropped(objects: &Objects, table: &DroppedTable) -> Result<(), Error> {
    objects
        .0
        .execute("DELETE FROM dropped_grants WHERE dropped = ?", [table.id])?;
    match objects
        .0
        .execute("DELETE FROM dropped WHERE id = ?", [table.id])?
    {
        0 => Err(Error::Conflict),
        _ => Ok(()),
    }
}

/// Whether any object, dropped or not, has this very definition.
pub fn has_definition(objects: &Objects, definition: &str) -> Result<bool, Error> {
    let is_dropped = list_dropped(objects, i64::MIN..i64::MAX)?
        .iter()
        .any(|table| table.definition == definition);
    Ok(is_dropped || !objects.select("o.definition = ?", [definition])?.is_empty())
}
