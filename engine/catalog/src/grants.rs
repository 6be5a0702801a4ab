//! Who has been granted what. What a privilege allows is not the catalog's to say.

use rusqlite::params;

use crate::{Error, Id, Object, Objects};

/// A privilege that a user has on an object.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Grant {
    /// The user.
    pub user: Id,
    /// The object; [`ROOT`](crate::ROOT) for a privilege on none.
    pub object: Id,
    /// The privilege, as SQL writes it.
    pub privilege: String,
}

impl Objects<'_> {
    /// Adds a grant, unless it is there. It goes when its user or its object does.
    pub fn grant(&self, grant: &Grant) -> Result<(), Error> {
        if self.get(grant.user)?.is_none()
            || (grant.object != crate::ROOT && self.get(grant.object)?.is_none())
        {
            return Err(Error::Conflict);
        }
        self.0.execute(
            "INSERT OR IGNORE INTO grants VALUES (?, ?, ?)",
            params![grant.user, grant.object, grant.privilege],
        )?;
        Ok(())
    }

    /// Removes a grant, and says whether it was there.
    pub fn revoke(&self, grant: &Grant) -> Result<bool, Error> {
        let delete = "DELETE FROM grants WHERE user = ? AND object = ? AND privilege = ?";
        Ok(self
            .0
            .execute(delete, params![grant.user, grant.object, grant.privilege])?
            > 0)
    }

    /// The grants to a user, or those on an object.
    pub fn grants(&self, id: Id) -> Result<Vec<Grant>, Error> {
        let mut select = self.0.prepare_cached(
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
    pub fn owned_by(&self, owner: &str) -> Result<Vec<Object>, Error> {
        self.select("o.owner = ? ORDER BY o.id", [owner])
    }

    /// Gives an object, and its parts, to another user.
    pub fn set_owner(&self, id: Id, owner: &str) -> Result<(), Error> {
        self.0.execute(
            "UPDATE objects SET owner = ?2 WHERE id = ?1 OR part_of = ?1",
            params![id, owner],
        )?;
        Ok(())
    }
}
