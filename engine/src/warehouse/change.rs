//! Creates and replaces objects: in the catalog, or in the session if they are `TEMP`.

use tarn_catalog::{Dependency, Draft, Kind, Object, Objects, keep_dropped};
use tarn_common::threads::locked;
use tarn_common::{Result, same_name};

use super::context::Context;
use super::errors::{Abort, conflict};
use super::folders::managed_folder;
use super::guards::{check_no_other_dependants, is_being_redefined};
use super::session::TEMPORARY;

/// An object to create, or to replace `old` with.
pub struct Change {
    pub draft: Draft,
    pub old: Option<Object>,
    /// The dependants of `old` that have been checked against the draft. Any other dependant is a
    /// conflict.
    pub checked: Vec<Object>,
}

impl Change {
    /// Makes the change in a transaction of the catalog.
    pub fn apply(&self, objects: &Objects) -> Result<(), Abort> {
        let Some(old) = &self.old else {
            return Ok(objects.create(&self.draft).map(drop)?);
        };
        check_no_other_dependants(objects, old, &self.checked)?;
        Ok(objects.replace(old, &self.draft)?)
    }
}

/// Returns a conflict if the columns of a table that the statement has planned against may have
/// changed since. A transaction that creates a dependant calls this. `guards` describes the
/// protocol, and has the side that changes the columns.
pub fn check_tables_unchanged(context: &Context, objects: &Objects) -> Result<(), Abort> {
    // A `TEMP` table (which has a negative id) cannot be altered, nor can a part of another object.
    let is_alterable =
        |object: &&Object| object.kind == Kind::Table && object.id > 0 && object.part_of.is_none();
    let tables: Vec<_> = locked(&context.objects)
        .values()
        .filter(is_alterable)
        .map(Dependency::from)
        .collect();

    for table in tables {
        let is_unchanged = objects
            .get(table.id)?
            .is_some_and(|current| current.revision == table.revision);
        if !is_unchanged || is_being_redefined(context.warehouse(), table.id) {
            return Err(conflict().into());
        }
    }
    Ok(())
}

/// Commits `change` to the catalog, or stores it in the session if the object is `TEMP`.
pub fn save(context: &Context, change: &Change) -> Result<()> {
    if change.draft.parent != TEMPORARY {
        return context.commit(|objects| {
            if !change.draft.dependencies.is_empty() {
                check_tables_unchanged(context, objects)?;
            }

            // A managed table that is replaced can be brought back, as after a DROP.
            if let Some(old) = &change.old
                && managed_folder(context.warehouse(), &old.definition).is_some()
            {
                keep_dropped(objects, old, context.now.timestamp_micros())?;
            }
            change.apply(objects)
        });
    }

    // A `TEMP` object keeps the id of the one that it replaces, or else takes the next unused one.
    let Draft {
        parent,
        kind,
        name,
        owner,
        comment,
        definition,
        part_of,
        dependencies,
    } = change.draft.clone();
    let temporary = &mut context.session.local().temporary;
    temporary.created += 1;
    let id = change
        .old
        .as_ref()
        .map_or(TEMPORARY - temporary.created, |old| old.id);
    temporary
        .objects
        .retain(|(object, _)| object.kind != kind || !same_name(object.name(), &name));
    let object = Object {
        id,
        revision: temporary.created,
        parent,
        kind,
        path: vec![name],
        owner,
        comment,
        definition,
        part_of,
    };
    temporary
        .objects
        .push((object, dependencies.iter().map(|link| link.id).collect()));
    Ok(())
}
