//! The reports of an object's latest runs. This crate does not interpret a report's text.

use rusqlite::params;

use crate::{Error, Id, Objects};

/// The most reports that an object keeps.
const MAX_REPORTS: i64 = 1000;

/// Adds a report to `object`, and deletes its oldest reports beyond the limit. Does nothing if the
/// object has been dropped.
pub fn add_run(objects: &Objects, object: Id, report: &str) -> Result<(), Error> {
    let next = "(SELECT coalesce(max(number), 0) + 1 FROM runs WHERE object = ?1)";
    objects.0.execute(
        &format!("INSERT INTO runs SELECT id, {next}, ?2 FROM objects WHERE id = ?1"),
        params![object, report],
    )?;
    objects.0.execute(
        &format!("DELETE FROM runs WHERE object = ?1 AND number < {next} - ?2"),
        [object, MAX_REPORTS],
    )?;
    Ok(())
}

/// At most `limit` reports, the latest first.
pub fn run_reports(objects: &Objects, object: Id, limit: u32) -> Result<Vec<String>, Error> {
    let mut select = objects
        .0
        .prepare_cached("SELECT report FROM runs WHERE object = ? ORDER BY number DESC LIMIT ?")?;
    let reports = select
        .query_map(params![object, limit], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    Ok(reports)
}
