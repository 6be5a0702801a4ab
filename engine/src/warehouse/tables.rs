//! The Delta tables behind the tables of the catalog.

use std::sync::Arc;

use tarn_catalog::{Kind, Object, list_dropped};
use tarn_common::threads::locked;
use tarn_common::{Error, Result};
use tarn_dialect::planner::AsOf;
use tarn_tables::delta::read_history;
use tarn_tables::{Commit, Delta, Location};

use super::context::Context;
use super::folders::managed_folder;
use super::guards::{WriteGuard, pause_compaction};
use super::stored::{Storage, TableDefinition, definition, kind_and_name};

/// Opens the version of the table `object` that `at` asks for. `latest` is its latest version.
pub async fn version_of(object: &Object, latest: &Delta, at: AsOf) -> Result<Delta> {
    let version = match at {
        AsOf::Version(version) if version > latest.version() => {
            let message = format!(
                "{} has no version {version}; its latest is {}",
                kind_and_name(object),
                latest.version()
            );
            return Err(Error::new(message));
        }
        AsOf::Version(version) => version,
        AsOf::Time(time) => {
            // Commits are timed in milliseconds, and `time` is in microseconds.
            let is_at_or_before = |commit: &Commit| commit.time <= time.div_euclid(1000);
            let commit = read_history(latest, is_at_or_before)
                .await?
                .pop()
                .filter(is_at_or_before);
            commit
                .ok_or_else(|| {
                    Error::new(format!(
                        "the history of {} starts after that time",
                        kind_and_name(object)
                    ))
                })?
                .version
        }
    };

    // If the version cannot be opened, tell an expired one from any other failure.
    let earlier = Delta::open(latest.location(), Some(version)).await;
    if earlier.is_err() && !latest.has_commit(version).await? {
        return Err(Error::new(format!(
            "version {version} of {} has expired from its log",
            kind_and_name(object)
        )));
    }
    earlier.map_err(|error| {
        error.within(format_args!(
            "version {version} of {}",
            kind_and_name(object)
        ))
    })
}

/// Refuses a location inside the folder of a managed table, live or dropped. Other data there would
/// be deleted with the table.
pub fn refuse_managed_folder(context: &Context, location: &Location) -> Result<()> {
    let (live, dropped) = context.read(|objects| {
        Ok((
            objects.all(Kind::Table)?,
            list_dropped(objects, i64::MIN..i64::MAX)?,
        ))
    })?;
    let definitions = live
        .iter()
        .map(|table| &table.definition)
        .chain(dropped.iter().map(|table| &table.definition));
    let mut folders =
        definitions.filter_map(|definition| managed_folder(context.warehouse(), definition));
    if folders.any(|folder| location.to_path().starts_with(folder.to_path())) {
        return Err(Error::new(
            "that folder belongs to a managed table, and goes when it is dropped",
        ));
    }
    Ok(())
}

/// Where a table's rows are.
pub fn table_location(context: &Context, table: &TableDefinition) -> Result<Location> {
    match &table.storage {
        Storage::Managed { folder }
        | Storage::Offline { folder, .. }
        | Storage::Rejects { folder } => Ok(context.warehouse().table_folder(folder)),
        Storage::Stream(stream) => Ok(context.warehouse().table_folder(&stream.folder)),
        Storage::External(files) => Ok(files.location.clone()),
        Storage::Uploaded => Err(Error::new("a TEMP table is in memory, and has no files")),
    }
}

/// The Delta table behind `table`.
pub async fn open_delta(context: &Context, table: &TableDefinition) -> Result<Delta> {
    match table.storage {
        Storage::Offline { version, .. } => {
            Delta::open(&table_location(context, table)?, Some(version)).await
        }
        _ => {
            let delta = context.delta(&table_location(context, table)?).await?;
            Ok(with_catalog_columns(delta, table))
        }
    }
}

fn with_catalog_columns(delta: Delta, table: &TableDefinition) -> Delta {
    match table.storage {
        Storage::Managed { .. } => delta.declared_as(table.columns.clone()),
        _ => delta,
    }
}

/// Opens the Delta table behind `object` for writing, with a guard against a concurrent drop or
/// rename. It is an error if `object` is not a Delta table, or if only Tarn may write it.
pub async fn writable_delta(context: &Context, object: &Object) -> Result<Delta> {
    open_for_writing(context, object, false).await
}

/// Like [`writable_delta`], for a statement that replaces files. The table is not compacted meanwhile.
pub async fn rewritable_delta(context: &Context, object: &Object) -> Result<Delta> {
    if object.kind == Kind::Table {
        let lock = pause_compaction(context.warehouse(), object.id).await?;
        locked(&context.locks).push(lock);
    }
    writable_delta(context, object).await
}

/// Like [`writable_delta`], for a statement that only adds rows and reads no table. It is quicker, since
/// the table's list of files may be old.
pub async fn appendable_delta(context: &Context, object: &Object) -> Result<Delta> {
    open_for_writing(context, object, true).await
}

async fn open_for_writing(context: &Context, object: &Object, only_appends: bool) -> Result<Delta> {
    let refuse = |why: &str| {
        Err(Error::new(format!(
            "{} is read-only: {why}",
            kind_and_name(object)
        )))
    };
    if object.kind == Kind::View {
        return refuse("only a table has rows of its own");
    }
    let table: TableDefinition = definition(object)?;
    match &table.storage {
        storage if storage.is_users_delta() => {
            let delta = if only_appends {
                let folder = table_location(context, &table)?;
                let delta = context.warehouse().deltas.for_append(&folder).await;
                delta.map(|delta| with_catalog_columns(delta, &table))
            } else {
                open_delta(context, &table).await
            };
            let delta = delta.map_err(|error| error.within(kind_and_name(object)))?;
            context.folders.watch(object);
            let guard = WriteGuard {
                warehouse: Arc::clone(&context.session.warehouse),
                table: object.clone(),
            };
            Ok(delta.by(&context.session.user).guarded(guard))
        }
        Storage::Offline { .. } => refuse("its materialization writes it"),
        Storage::Stream(_) | Storage::Rejects { .. } => refuse("its rows come from Kafka"),
        _ => refuse("it is not a Delta table"),
    }
}
