//! The folders that no object names: those that are being written, and those that are to be
//! deleted.
//!
//! Each such folder has a holder, who will either attach it to an object or delete it. This crate
//! stores the holder as text. The caller decides what it means, and whether a holder has ended.

use rusqlite::params;

use crate::{Error, Objects};

/// A folder that no object names.
#[derive(Debug, Clone)]
pub struct LooseFolder {
    /// Where it is.
    pub location: String,
    /// Who is responsible for attaching or deleting it.
    pub holder: String,
    /// After a failure to delete it, when to try again, in microseconds since 1970.
    pub retry_at: Option<i64>,
}

/// Every loose folder.
pub fn loose_folders(objects: &Objects) -> Result<Vec<LooseFolder>, Error> {
    if objects.is_format_1()? {
        return Ok(Vec::new());
    }
    let mut select = objects
        .0
        .prepare_cached("SELECT location, holder, retry_at FROM loose_folders")?;
    let folders = select.query_map([], |row| {
        Ok(LooseFolder {
            location: row.get(0)?,
            holder: row.get(1)?,
            retry_at: row.get(2)?,
        })
    })?;
    Ok(folders.collect::<Result<_, _>>()?)
}

/// Records a loose folder.
pub fn add_loose_folder(objects: &Objects, location: &str, holder: &str) -> Result<(), Error> {
    objects.0.execute(
        "INSERT OR REPLACE INTO loose_folders VALUES (?, ?, NULL)",
        [location, holder],
    )?;
    Ok(())
}

/// Gives a folder to `holder`. Does nothing if its holder has changed since `folder` was read, or
/// if it is not loose any more.
pub fn take_over_folder(
    objects: &Objects,
    folder: &LooseFolder,
    holder: &str,
) -> Result<(), Error> {
    let update =
        "UPDATE loose_folders SET holder = ?, retry_at = NULL WHERE location = ? AND holder = ?";
    objects
        .0
        .execute(update, [holder, &folder.location, &folder.holder])?;
    Ok(())
}

/// Notes when to try deleting a folder again.
pub fn postpone_folder(objects: &Objects, location: &str, retry_at: i64) -> Result<(), Error> {
    objects.0.execute(
        "UPDATE loose_folders SET retry_at = ? WHERE location = ?",
        params![retry_at, location],
    )?;
    Ok(())
}

/// Forgets a folder that has been attached to an object or deleted. It is a conflict if `holder`
/// does not hold it.
pub fn remove_loose_folder(objects: &Objects, location: &str, holder: &str) -> Result<(), Error> {
    match objects.0.execute(
        "DELETE FROM loose_folders WHERE location = ? AND holder = ?",
        [location, holder],
    )? {
        0 => Err(Error::Conflict),
        _ => Ok(()),
    }
}
