//! The privileges that users hold, and who owns each object.
//!
//! This crate only stores privileges. The engine decides what each one allows.

use rusqlite::params;

use crate::{Error, Id, Object, Objects, ROOT};

/// A privilege that a user has on an object.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Grant {
    /// The user.
    pub user: Id,
    /// The object; [`ROOT`] for a privilege that is not on any object.
    pub object: Id,
    /// The privilege, as SQL writes it.
    pub privilege: String,
}

/// Adds a grant, unless it exists already. It is removed with its user or its object. If either is
/// already gone, that is a conflict.
pub fn add_grant(objects: &Objects, grant: &Grant) -> Result<(), Error> {
    if objects.get(grant.user)?.is_none()
        || (grant.object != ROOT && objects.get(grant.object)?.is_none())
    {
        return Err(Error::Conflict);
    }
    objects.0.execute(
        "INSERT OR IGNORE INTO grants VALUES (?, ?, ?)",
        params![grant.user, grant.object, grant.privilege],
    )?;
    Ok(())
}

/// Removes a grant, and says whether it was there.
pub fn revoke_grant(objects: &Objects, grant: &Grant) -> Result<bool, Error> {
    let delete = "DELETE FROM grants WHERE user = ? AND object = ? AND privilege = ?";
    let deleted = objects
        .0
        .execute(delete, params![grant.user, grant.object, grant.privilege])?;
    Ok(deleted > 0)
}

/// The grants to `id` if it is a user, and the grants on `id` as an object.
pub fn grants_of(objects: &Objects, id: Id) -> Result<Vec<Grant>, Error> {
    let mut select = objects.0.prepare_cached(
        "SELECT user, object, privilege FROM grants WHERE user = ?1 OR object = ?1",
    )?;
    let grants = select.query_map([id], |row| {
        Ok(Grant {
            user: row.get(0)?,
            object: row.get(1)?,
            privilege: row.get(2)?,
        })
    })?;
    Ok(grants.collect::<Result<_, _>>()?)
}

/// The objects that the user called `owner` owns, oldest first.
pub fn owned_by(objects: &Objects, owner: &str) -> Result<Vec<Object>, Error> {
    objects.select("o.owner = ? ORDER BY o.id", [owner])
}

/// Gives an object, and its parts, to another user.
pub fn set_owner(objects: &Objects, id: Id, owner: &str) -> Result<(), Error> {
    objects.0.execute(
        "UPDATE objects SET owner = ?2 WHERE id = ?1 OR part_of = ?1",
        params![id, owner],
    )?;
    Ok(())
}
