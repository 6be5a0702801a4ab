//! Changing the features in memory. Offline tables become memory tables of the `SessionContext`.

use std::sync::{Arc, Mutex, Weak};

use datafusion::datasource::MemTable;
use datafusion::physical_plan::collect;
use futures::future::BoxFuture;
use tarn_common::logging::OrLog;
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_online::OnlineStore;

use super::host::{MemoryHost, table_reference};
use super::objects::StoredObject;
use crate::host::{Host, ObjectKind, OfflineRows, Writer};
use crate::read::store_error;
use crate::stored::{Feature, Materialization, RunReport, TableVersion};

pub struct MemoryWriter<'a> {
    host: &'a MemoryHost<'a>,
    /// Offline tables that wait for their commit. A table's version is its index here.
    written: Mutex<Vec<Arc<MemTable>>>,
}

impl<'a> MemoryWriter<'a> {
    pub fn new(host: &'a MemoryHost<'a>) -> Self {
        Self {
            host,
            written: Mutex::default(),
        }
    }
}

fn conflict(name: &Name) -> Error {
    Error::of_kind(
        ErrorKind::Conflict,
        format!("another statement changed {name} or its features first; run this again"),
    )
}

impl Writer for MemoryWriter<'_> {
    fn host(&self) -> &dyn Host {
        self.host
    }

    fn find_to_drop(&self, kind: ObjectKind, name: &Name) -> Result<Name> {
        Ok(self.host.resolve(kind, name)?.name().clone())
    }

    fn save_features(&self, features: &[Feature]) -> Result<()> {
        let mut objects = self.host.objects();
        features
            .iter()
            .for_each(|feature| objects.put(StoredObject::Feature(feature.clone())));
        Ok(())
    }

    fn remove(&self, kind: ObjectKind, full_names: &[Name], cascade: bool) -> Result<()> {
        let mut objects = self.host.objects();
        let mut removed: Vec<(ObjectKind, Name)> =
            full_names.iter().map(|name| (kind, name.clone())).collect();
        for name in full_names {
            for dependant in objects.dependants(kind, name) {
                let dependant = (dependant.kind(), dependant.name().clone());
                if !cascade && !removed.contains(&dependant) {
                    return Err(conflict(name));
                }
                removed.push(dependant);
            }
        }

        let warehouse = self.host.warehouse;
        for (kind, name) in removed {
            if let Some(StoredObject::Materialization(stored)) = objects.remove(kind, &name) {
                objects.runs.remove(&name.key());
                for table in &stored.offline {
                    warehouse
                        .context
                        .deregister_table(table_reference(&table.name))
                        .or_log("remove an offline table");
                }
                warehouse
                    .online
                    .remove(&stored.uid, &|_| true)
                    .map_err(store_error)
                    .or_log("remove online values");
            }
        }
        Ok(())
    }

    fn write_offline<'a>(
        &'a self,
        _: &'a Name,
        _: Option<&'a TableVersion>,
        rows: OfflineRows,
    ) -> BoxFuture<'a, Result<TableVersion>> {
        Box::pin(async move {
            let (Some(rows), None) = (rows.rows, rows.replacing) else {
                return Err(Error::new("a table in memory is written whole"));
            };
            let state = &self.host.state;
            let plan = state.create_physical_plan(&rows).await?;
            let table =
                MemTable::try_new(plan.schema(), vec![collect(plan, state.task_ctx()).await?])?;
            let mut written = locked(&self.written);
            written.push(Arc::new(table));
            Ok(TableVersion {
                table: "memory".into(),
                version: written.len() as u64 - 1,
            })
        })
    }

    fn commit(&self, next: &Materialization, report: &RunReport) -> Result<()> {
        // The lock on the objects is the transaction. Nothing changes until all checks have passed.
        let mut objects = self.host.objects();
        let stored = objects
            .get(ObjectKind::Materialization, &next.name)
            .and_then(StoredObject::as_materialization);
        let committed = next
            .committed_over(stored)
            .ok_or_else(|| conflict(&next.name))?;
        let serves_too = |other: &Materialization| {
            other.uid != next.uid
                && other.is_online()
                && next
                    .features
                    .iter()
                    .any(|name| other.features.contains(name))
        };
        if next.is_online()
            && objects
                .all
                .iter()
                .filter_map(StoredObject::as_materialization)
                .any(serves_too)
        {
            return Err(conflict(&next.name));
        }
        let context = &self.host.warehouse.context;
        for table in &next.offline {
            if stored.is_none() && context.table_exist(table_reference(&table.name))? {
                return Err(Error::new(format!("table {} already exists", table.name)));
            }
        }

        for table in &next.offline {
            let rows = Arc::clone(&locked(&self.written)[table.version.version as usize]);
            context.deregister_table(table_reference(&table.name))?;
            context.register_table(table_reference(&table.name), rows)?;
        }
        objects.put(StoredObject::Materialization(committed));
        objects
            .runs
            .entry(next.name.key())
            .or_default()
            .push(report.clone());
        Ok(())
    }

    fn alter(
        &self,
        full_name: &Name,
        change: &(dyn Fn(&mut Materialization) + Sync),
    ) -> Result<()> {
        let mut objects = self.host.objects();
        let stored = objects
            .get(ObjectKind::Materialization, full_name)
            .and_then(StoredObject::as_materialization);
        let mut stored = stored.ok_or_else(|| conflict(full_name))?.clone();
        change(&mut stored);
        objects.put(StoredObject::Materialization(stored));
        Ok(())
    }

    fn report(&self, full_name: &Name, report: &RunReport) -> Result<()> {
        self.host
            .objects()
            .runs
            .entry(full_name.key())
            .or_default()
            .push(report.clone());
        Ok(())
    }

    fn oldest_held_run(&self, committed: &Materialization) -> Result<Option<u32>> {
        let objects = self.host.objects();
        let held = objects.held_runs.iter().filter_map(Weak::upgrade);
        Ok(held
            .filter(|held| held.0 == committed.uid && held.1 < committed.run)
            .map(|held| held.1)
            .min())
    }
}
