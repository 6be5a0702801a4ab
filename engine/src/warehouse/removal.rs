//! Removing objects, and what they leave outside the catalog.

use std::collections::HashSet;

use tarn_catalog::{Dropped, Kind, Object, Objects};
use tarn_common::Result;
use tarn_common::logging::{OrLog, remove_file_or_log};
use tarn_feature_sql::{Materialization, store_error};
use tarn_tables::Location;

use super::context::Context;
use super::errors::{Abort, conflict};
use super::folders::managed_folder;
use super::guards::lock_path;
use super::session::TEMPORARY;
use super::stored::{Storage, Table, definition, titled};
use super::stored_models::Model;

/// What goes with the objects that a `DROP` names.
#[derive(Default)]
pub struct Reach<'a> {
    /// Their dependants. Without it, one that is not named is a conflict: the caller has found
    /// none.
    pub cascade: bool,
    /// The files of their tables, which are otherwise kept for `UNDROP`.
    pub purge: bool,
    /// Tables that were dropped before, and now go for good.
    pub dropped_before: &'a [Dropped],
}

/// Removes `named` and all that is in them or depends on them, or else nothing.
pub fn remove_objects(context: &Context, named: &[Object], reach: Reach) -> Result<()> {
    // A statement may name an object twice.
    let mut ids = HashSet::new();
    let named: Vec<Object> = named
        .iter()
        .filter(|object| ids.insert(object.id))
        .cloned()
        .collect();
    let lasting = || named.iter().filter(|object| object.parent != TEMPORARY);

    // `named` and their dependants, given those that each has in the catalog.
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

    let removed = if lasting().next().is_none() && reach.dropped_before.is_empty() {
        with_dependants(vec![Vec::new(); named.len()])?
    } else {
        context.commit(|objects| {
            for object in lasting() {
                objects
                    .get(object.id)?
                    .filter(|now| now.revision == object.revision)
                    .ok_or_else(conflict)?;
            }
            let removed = with_dependants(
                named
                    .iter()
                    .map(|object| objects.dependants(object.id))
                    .collect::<Result<_, _>>()?,
            )?;
            for object in removed.iter().filter(|object| object.parent != TEMPORARY) {
                release_files(context, objects, object, reach.purge)?;
            }
            for table in reach.dropped_before {
                context.folders.purge(objects, table)?;
            }
            lasting().try_for_each(|object| objects.remove(object))?;
            Ok(removed)
        })?
    };
    clean_up(context, &removed);
    Ok(())
}

/// Forgets the `TEMP` objects among `dropped`, and deletes the locks and the online values of the
/// others. The catalog no longer names those, so a failure to delete them costs only space.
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
    let unlock = |uid: &str| {
        let held_runs = warehouse.lock_file(uid, "runs");
        if held_runs.exists() {
            std::fs::remove_dir_all(held_runs)
                .or_log("delete the locks of a dropped materialization");
        }
        remove_file_or_log(&warehouse.lock_file(uid, "lock"));
        remove_file_or_log(&warehouse.lock_file(uid, "json"));
    };
    for object in dropped {
        match object.kind {
            Kind::Table => remove_file_or_log(&lock_path(warehouse, object.id)),
            Kind::Stream
                if let Ok(Table {
                    storage: Storage::Stream(stream),
                    ..
                }) = definition(object) =>
            {
                unlock(&stream.uid);
            }
            Kind::Materialization
                if let Ok(Materialization { uid, store, .. }) = definition(object) =>
            {
                // Its store may have been dropped with it.
                let own = dropped.iter().find(|other| {
                    other.kind == Kind::OnlineStore && Some(other.name()) == store.as_deref()
                });
                let store = own.map_or_else(
                    || context.online_store(store.as_deref()),
                    |own| warehouse.stores.open(own),
                );
                store
                    .and_then(|store| store.remove(&uid, &|_| true).map_err(store_error))
                    .or_log(format_args!(
                        "delete the online values of {}",
                        titled(object)
                    ));
                unlock(&uid);
            }
            _ => {}
        }
    }
}

/// Has the files of `object` deleted, or a user's table kept for `UNDROP`.
fn release_files(
    context: &Context,
    objects: &Objects,
    object: &Object,
    purges: bool,
) -> Result<(), Abort> {
    let folders: Vec<Location> = match object.kind {
        Kind::Table if object.part_of.is_none() && !purges => {
            return Ok(objects.keep_dropped(object, context.now.timestamp_micros())?);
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
