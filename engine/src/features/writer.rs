//! Stores features and materializations in the catalog.

use std::time::Duration;

use futures::future::BoxFuture;
use tarn_catalog::{Dependency, Draft, Kind, Object, Objects, add_run};
use tarn_common::{Name, Result};
use tarn_feature_sql::{
    Feature, Host, Lease, Materialization, ObjectKind, OfflineRows, OfflineTable, RunReport,
    TableVersion, Writer,
};

use super::definitions::save_features;
use super::offline::write_offline;
use crate::resolve::{Need, Resolver, catalog_kind, known_object};
use crate::warehouse::{
    Abort, DropScope, Storage, TableDefinition, UnrecordedSets, catalog_error,
    check_tables_unchanged, conflict, definition, full_name, held_runs, remove_objects,
    sweep_unrecorded_sets, to_json,
};

/// The [`Writer`] that `tarn-feature-sql` changes the warehouse through. It has the rights of the
/// resolver's user.
pub struct CatalogWriter<'a>(pub &'a Resolver<'a>);

impl Writer for CatalogWriter<'_> {
    fn host(&self) -> &dyn Host {
        self.0
    }

    fn find_to_drop(&self, kind: ObjectKind, name: &Name) -> Result<Name> {
        let object = self.0.resolve(catalog_kind(kind), name, Need::Manage)?;
        Ok(full_name(&object))
    }

    fn save_features(&self, features: &[Feature]) -> Result<()> {
        save_features(self.0, features)
    }

    fn remove(&self, kind: ObjectKind, full_names: &[Name], cascade: bool) -> Result<()> {
        let context = self.0.context;
        let named = full_names
            .iter()
            .map(|name| known_object(context, kind, name))
            .collect::<Result<Vec<_>>>()?;
        let reach = DropScope {
            cascade,
            ..DropScope::default()
        };
        remove_objects(context, &named, reach)
    }

    fn write_offline<'a>(
        &'a self,
        owner: &'a Name,
        previous: Option<&'a TableVersion>,
        rows: OfflineRows,
    ) -> BoxFuture<'a, Result<TableVersion>> {
        Box::pin(write_offline(self.0, owner, previous, rows))
    }

    fn commit(&self, next: &Materialization, report: &RunReport) -> Result<()> {
        let report = stored_report(self.0, report)?;
        if next.run == 1 {
            commit_first_run(self.0, next, &report)
        } else {
            commit_later_run(self.0, next, &report)
        }
    }

    fn choose_store(&self, name: &Name) -> Result<String> {
        let store = self.0.resolve(Kind::OnlineStore, name, Need::Use)?;
        Ok(store.name().into())
    }

    fn lease<'a>(
        &'a self,
        run: &'a Materialization,
        waits: bool,
    ) -> BoxFuture<'a, Result<Option<Lease>>> {
        Box::pin(async move {
            let lease = loop {
                match self.0.context.warehouse().try_lease(&run.uid)? {
                    Some(lease) => break lease,
                    None if waits => tokio::time::sleep(Duration::from_millis(20)).await,
                    None => return Ok(None),
                }
            };

            // What was read before the lease may be older than what the last holder committed.
            self.0.context.forget_reads();
            Ok(Some(Box::new(lease) as Lease))
        })
    }

    fn begin_first_run(&self, first: &Materialization) -> Result<Lease> {
        let warehouse = self.0.context.warehouse();
        sweep_unrecorded_sets(warehouse);
        Ok(Box::new(UnrecordedSets::mark(warehouse, &first.uid)?))
    }

    fn oldest_held_run(&self, committed: &Materialization) -> Result<Option<u32>> {
        let folder = self.0.context.warehouse().lock_file(&committed.uid, "runs");
        Ok(held_runs::oldest(&folder, committed.run)?)
    }

    fn alter(&self, name: &Name, change: &(dyn Fn(&mut Materialization) + Sync)) -> Result<()> {
        let known = known_object(self.0.context, ObjectKind::Materialization, name)?;
        self.0.context.commit(|objects| {
            let (object, mut stored) = current(objects, &known)?;
            change(&mut stored);
            Ok(objects.redefine(&object, &to_json(&stored)?)?)
        })
    }

    fn report(&self, name: &Name, report: &RunReport) -> Result<()> {
        let id = known_object(self.0.context, ObjectKind::Materialization, name)?.id;
        let report = stored_report(self.0, report)?;
        self.0
            .context
            .warehouse()
            .catalog
            .write(|objects| add_run(objects, id, &report))
            .map_err(catalog_error)
    }
}

/// The report as it is stored, with the user whose rights the run had.
fn stored_report(names: &Resolver, report: &RunReport) -> Result<String> {
    let mut report = report.clone();
    report.user = Some(names.user.name.clone());
    to_json(&report)
}

/// Reads the materialization `known` again, inside a transaction. It is a conflict if it has been
/// dropped.
fn current(objects: &Objects, known: &Object) -> Result<(Object, Materialization), Abort> {
    let object = objects.get(known.id)?.ok_or_else(conflict)?;
    let stored = definition(&object)?;
    Ok((object, stored))
}

/// The definition of an offline table, at the version that a run has written.
fn table_definition(table: &OfflineTable) -> Result<String> {
    let storage = Storage::Offline {
        folder: table.version.table.clone(),
        version: table.version.version,
    };
    to_json(&TableDefinition {
        storage,
        columns: Vec::new(),
    })
}

/// Creates the materialization and its offline tables. This fails if a concurrent writer has taken
/// the name.
fn commit_first_run(names: &Resolver, first: &Materialization, report: &str) -> Result<()> {
    let context = names.context;
    let parent = names.parent(Kind::Materialization, &first.name, false)?;
    let mut draft = context.draft(
        parent,
        Kind::Materialization,
        first.name.base(),
        None,
        to_json(first)?,
    );

    // Link the materialization to its features and its store.
    for name in &first.features {
        // The catalog allows one exclusive link to a feature, so it is online in one place at most.
        let feature = known_object(context, ObjectKind::Feature, name)?;
        draft.dependencies.push(Dependency {
            exclusive: first.is_online(),
            ..Dependency::from(&feature)
        });
    }
    draft
        .dependencies
        .extend(shared_store(names, first)?.as_ref().map(Dependency::from));

    context.commit(|objects| {
        if first.trigger.is_some() {
            check_tables_unchanged(context, objects)?;
        }
        let id = objects.create(&draft)?.id;
        for table in &first.offline {
            let table = context.draft(
                parent,
                Kind::Table,
                table.name.base(),
                None,
                table_definition(table)?,
            );
            objects.create(&Draft {
                part_of: Some(id),
                ..table
            })?;
        }
        Ok(add_run(objects, id, report)?)
    })
}

/// Advances the materialization and its offline tables to what the run `next` has written.
fn commit_later_run(names: &Resolver, next: &Materialization, report: &str) -> Result<()> {
    // The user must still have the rights to its schema and its store.
    names.parent(Kind::Materialization, &next.name, false)?;
    shared_store(names, next)?;

    let context = names.context;
    let known = known_object(context, ObjectKind::Materialization, &next.name)?;
    context.commit(|objects| {
        // This is the fence: a run commits only on top of the run before it, so one that has lost
        // its lease to another commits nothing.
        let (object, last) = current(objects, &known)?;
        let committed = next.committed_over(Some(&last)).ok_or_else(conflict)?;
        objects.redefine(&object, &to_json(&committed)?)?;
        for (part, table) in objects.parts(object.id)?.iter().zip(&next.offline) {
            objects.redefine(part, &table_definition(table)?)?;
        }

        // A table that was recreated leaves its old folder behind, which has to be deleted.
        for old in &last.offline {
            let is_replaced = next
                .offline
                .iter()
                .all(|new| new.version.table != old.version.table);
            if is_replaced {
                let folder = context.warehouse().table_folder(&old.version.table);
                context.folders.release(objects, &folder)?;
            }
        }
        Ok(add_run(objects, object.id, report)?)
    })
}

/// The shared online store of a materialization, or `None` if it uses the embedded one. It is an
/// error if the user may not use the store.
fn shared_store(names: &Resolver, run: &Materialization) -> Result<Option<Object>> {
    run.store
        .as_ref()
        .map(|store| names.resolve(Kind::OnlineStore, &Name::new([store]), Need::Use))
        .transpose()
}
