//! Drops objects, and cleans up what they leave outside the catalog: files, locks and online
//! values.

use std::collections::HashSet;
use std::fs;

use tarn_catalog::{DroppedTable, Kind, Object, Objects, keep_dropped};
use tarn_common::Result;
use tarn_common::logging::{OrLog, remove_file_or_log};
use tarn_feature_sql::{Materialization, store_error};
use tarn_tables::Location;

use super::context::Context;
use super::errors::{Abort, conflict};
use super::folders::managed_folder;
use super::guards::{lock_path, rewrite_lock_path};
use super::session::TEMPORARY;
use super::stored::{Storage, TableDefinition, definition, kind_and_name};
use super::stored_models::Model;
use super::unrecorded_sets::UnrecordedSets;

/// What a `DROP` removes besides the objects that it names.
#[derive(Default)]
pub struct DropScope<'a> {
    /// Whether their dependants are removed. If not, the caller has checked that there are none, so
    /// finding one that is not named is a conflict.
    pub cascade: bool,
    /// Whether the files of their tables are deleted. Otherwise they are kept for `UNDROP`.
    pub purge: bool,
    /// Tables that were dropped earlier, and are to be purged.
    pub dropped_before: &'a [DroppedTable],
}

/// Atomically removes the objects `named`, and all that is in them or depends on them.
pub fn remove_objects(context: &Context, named: &[Object], reach: DropScope) -> Result<()> {
    // A statement may name an object twice.
    let mut ids = HashSet::new();
    let named: Vec<Object> = named
        .iter()
        .filter(|object| ids.insert(object.id))
        .cloned()
        .collect();
    let persistent = || named.iter().filter(|object| object.parent != TEMPORARY);

    // Returns `named` and all of their dependants, `TEMP` ones included. `in_catalog` has the
    // catalog's dependants of each named object.
    let with_dependants = |in_catalog: Vec<Vec<Object>>| {
        let mut removed = named.clone();
        for (object, in_catalog) in named.iter().zip(in_catalog) {
            let mut dependants = context.with_temporary_dependants(object, in_catalog);
            dependants.retain(|dependant| removed.iter().all(|other| other.id != dependant.id));
            if !reach.cascade
                && dependants
                    .iter()
                    .any(|dependant| dependant.part_of.is_none())
            {
                return Err(conflict());
            }
            removed.extend(dependants);
        }
        Ok(removed)
    };

    // Dropping only `TEMP` objects needs no transaction.
    let mut marks = Vec::new();
    let removed = if persistent().next().is_none() && reach.dropped_before.is_empty() {
        with_dependants(vec![Vec::new(); named.len()])?
    } else {
        context.commit(|objects| {
            // It is a conflict if a named object has changed since the statement read it.
            for object in persistent() {
                objects
                    .get(object.id)?
                    .filter(|current| current.revision == object.revision)
                    .ok_or_else(conflict)?;
            }

            let mut in_catalog = Vec::new();
            for object in &named {
                in_catalog.push(objects.dependants(object.id)?);
            }
            let removed = with_dependants(in_catalog)?;

            // No file is deleted here. The folders are only recorded, for after the commit.
            for object in removed.iter().filter(|object| object.parent != TEMPORARY) {
                release_files(context, objects, object, reach.purge)?;
                if object.kind == Kind::Materialization
                    && let Ok(Materialization { uid, .. }) = definition(object)
                {
                    // A full disk must not prevent the `DROP` that frees it.
                    let mark = UnrecordedSets::mark(context.warehouse(), &uid);
                    marks.push(mark.or_log("mark the online values that are to be deleted"));
                }
            }
            for table in reach.dropped_before {
                context.folders.purge(objects, table)?;
            }

            // The catalog removes each object's dependants with it.
            persistent().try_for_each(|object| objects.remove(object))?;
            Ok(removed)
        })?
    };
    clean_up(context, &removed);
    Ok(())
}

/// Removes the `TEMP` objects among `dropped` from the session, and deletes the lock files and the
/// online values of the others. The catalog has stopped referring to those, so a failure to delete
/// them costs only space.
fn clean_up(context: &Context, dropped: &[Object]) {
    context
        .session
        .local()
        .temporary
        .objects
        .retain(|(object, _)| dropped.iter().all(|other| other.id != object.id));
    context
        .session
        .local()
        .uploads
        .retain(|id, _| dropped.iter().all(|other| other.id != *id));

    let warehouse = context.warehouse();
    let delete_lock_files = |uid: &str| {
        let held_runs = warehouse.lock_file(uid, "runs");
        if held_runs.exists() {
            fs::remove_dir_all(held_runs).or_log("delete the locks of a dropped materialization");
        }
        remove_file_or_log(&warehouse.lock_file(uid, "lock"));
        remove_file_or_log(&warehouse.lock_file(uid, "json"));
    };
    for object in dropped {
        match object.kind {
            Kind::Table => {
                remove_file_or_log(&lock_path(warehouse, object.id));
                remove_file_or_log(&rewrite_lock_path(warehouse, object.id));
            }
            Kind::Stream
                if let Ok(TableDefinition {
                    storage: Storage::Stream(stream),
                    ..
                }) = definition(object) =>
            {
                delete_lock_files(&stream.uid);
            }
            Kind::Materialization
                if let Ok(Materialization { uid, store, .. }) = definition(object) =>
            {
                // Its store may have been dropped with it.
                let dropped_store = dropped.iter().find(|other| {
                    other.kind == Kind::OnlineStore && Some(other.name()) == store.as_deref()
                });
                let store = match dropped_store {
                    Some(dropped_store) => warehouse.stores.open(dropped_store),
                    None => context.online_store(store.as_deref()),
                };
                store
                    .and_then(|store| store.remove(&uid, &|_| true).map_err(store_error))
                    .or_log(format_args!(
                        "delete the online values of {}",
                        kind_and_name(object)
                    ));
                delete_lock_files(&uid);
            }
            _ => {}
        }
    }
}

/// Schedules the files of `object` for deletion. A user's table is kept for `UNDROP` instead,
/// unless `purges` is set.
fn release_files(
    context: &Context,
    objects: &Objects,
    object: &Object,
    purges: bool,
) -> Result<(), Abort> {
    let folders: Vec<Location> = match object.kind {
        Kind::Table if object.part_of.is_none() && !purges => {
            return Ok(keep_dropped(
                objects,
                object,
                context.now.timestamp_micros(),
            )?);
        }
        Kind::Table | Kind::Stream => {
            Vec::from_iter(managed_folder(context.warehouse(), &object.definition))
        }
        Kind::Model if let Ok(model) = definition::<Model>(object) => model
            .folders()
            .map(|folder| Location::Local(context.warehouse().model_folder(folder)))
            .collect(),
        _ => Vec::new(),
    };
    folders
        .iter()
        .try_for_each(|folder| context.folders.release(objects, folder))
}
