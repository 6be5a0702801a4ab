//! The warehouse as the home of materializations.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use tarn_catalog::{Draft, Kind, Link, Object, Objects};
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Name, Outcome, Result};
use tarn_dialect::syntax::Removal;
use tarn_feature_sql::{
    Feature, Lease, Live, Materialization, Materializations, OfflineRows, OfflineTable, OnlineSet, Run, TableVersion,
};
use tarn_online::OnlineStore;
use tarn_tables::{Ages, CHANGE_FEED, Delta, Design, RETENTION};

use super::{Need, Resolver};
use crate::held_runs;
use crate::objects::{Abort, conflict};
use crate::statement::drop_objects;
use crate::stored::{Storage, Table, definition, to_json};

impl Resolver<'_> {
    fn materialization_object(&self, full_name: &Name) -> Result<Object> {
        self.lasting(Kind::Materialization, full_name)?.ok_or_else(conflict)
    }

    fn signed(&self, report: &Run) -> Result<String> {
        let mut report = report.clone();
        report.user = Some(self.user.name.clone());
        to_json(&report)
    }

    /// Whether the features of a materialization read tables as they are, so that whoever may see
    /// their values may see every row that a run reads.
    fn hides_no_rows(&self, materialization: &Object) -> Result<bool> {
        for name in &definition::<Materialization>(materialization)?.features {
            let feature = Self::to_feature(&self.feature_object(name)?.ok_or_else(conflict)?)?;
            for source in feature.definition.sources() {
                if self.context.get(source.id)?.is_none_or(|source| !matches!(source.kind, Kind::Table | Kind::Stream))
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The next version of an offline table, unless it has to be made anew.
    async fn rewrite_offline(&self, previous: &TableVersion, rows: &OfflineRows, ages: Ages) -> Result<Option<u64>> {
        let (state, folder) = (&self.context.defaults, self.context.warehouse().table_folder(&previous.table));
        let schema = rows.rows.as_ref().map(Delta::schema_for).transpose()?;
        let fits = |table: &Delta| table.schema().is_ok_and(|own| schema.as_ref().is_none_or(|schema| own == *schema));
        let (table, plan) = match (Delta::open(&folder, None).await.ok().filter(fits), &rows.rows, &rows.replacing) {
            (None, _, None) => return Ok(None),
            (None, ..) => return Err(Error::new("the offline table is gone, or has other columns")),
            (Some(table), _, Some(_)) if table.version() != previous.version => {
                return Err(Error::new("the offline table is not as the last run left it"));
            }
            (Some(table), plan, _) => (table.by(&self.user.name), plan),
        };
        if rows.replacing.is_some() {
            table.check_files().await.map_err(|error| error.within("the offline table"))?;
        }
        let Some(plan) = plan else { return Ok(Some(table.version())) };
        let version = table.overwrite_where(state, plan, rows.replacing.clone(), ages).await?;
        let table = table.advanced(Some(version)).await?;
        // Files that are not needed cost only space.
        let _ = table.vacuum(None, Some(previous.version), false).await;
        if rows.replacing.is_some() { table.tidy(state).await.map(Some) } else { Ok(Some(version)) }
    }
}

/// The stored materialization, as a transaction sees it.
fn current(objects: &Objects, known: &Object) -> Result<(Object, Materialization), Abort> {
    let object = objects.get(known.id)?.ok_or_else(conflict)?;
    Ok(definition(&object).map(|stored| (object, stored))?)
}

#[async_trait]
impl Materializations for Resolver<'_> {
    fn now(&self) -> i64 {
        self.context.now.timestamp_micros()
    }

    fn clock(&self) -> i64 {
        self.context.warehouse().now()
    }

    fn materialization(&self, name: &Name) -> Result<Option<Materialization>> {
        self.look_up(Kind::Materialization, name, Need::Manage)?.as_ref().map(definition).transpose()
    }

    fn list_materializations(&self, schema: Option<&Name>) -> Result<Vec<Materialization>> {
        self.list(Kind::Materialization, schema)?.iter().map(definition).collect()
    }

    fn storing(&self, feature: &Feature) -> Result<Vec<Materialization>> {
        let Some(object) = self.feature_object(&feature.name)? else { return Ok(Vec::new()) };
        let dependants = self.context.read(|objects| objects.direct_dependants(object.id, Kind::Materialization))?;
        dependants.into_iter().map(|object| definition(&self.context.pinned(object))).collect()
    }

    fn choose_store(&self, name: &Name) -> Result<String> {
        Ok(self.resolve(Kind::OnlineStore, name, Need::Use)?.name().into())
    }

    fn online_store(&self, name: Option<&str>) -> Result<Arc<dyn OnlineStore>> {
        self.context.online_store(name)
    }

    async fn live(&self, run: &Materialization, set: &OnlineSet, required: bool) -> Result<Option<Arc<Live>>> {
        crate::live::values(
            &self.context.session.engine,
            self.materialization_object(&run.name)?.id,
            &set.token,
            required,
        )
        .await
    }

    async fn lease(&self, run: &Materialization, waits: bool) -> Result<Option<Lease>> {
        let lease = loop {
            match self.context.warehouse().try_lease(&run.uid)? {
                Some(lease) => break lease,
                None if waits => tokio::time::sleep(Duration::from_millis(20)).await,
                None => return Ok(None),
            }
        };
        // What was read before the turn may be older than what the last holder committed.
        locked(&self.context.objects).clear();
        locked(&self.context.plans).clear();
        locked(&self.context.deltas).clear();
        Ok(Some(Box::new(lease)))
    }

    fn hold_run(&self, run: &Materialization) -> Result<Lease> {
        let hold = held_runs::hold(&self.context.warehouse().lock_file(&run.uid, "runs"), run.run)?;
        // A refresh that committed before the hold began may not have seen it.
        let id = self.materialization_object(&run.name)?.id;
        let latest = self.context.read(|objects| objects.get(id))?.ok_or_else(conflict)?;
        if definition::<Materialization>(&latest)?.run == run.run { Ok(Box::new(hold)) } else { Err(conflict()) }
    }

    fn oldest_held_run(&self, committed: &Materialization) -> Result<Option<u32>> {
        Ok(held_runs::oldest(&self.context.warehouse().lock_file(&committed.uid, "runs"), committed.run)?)
    }

    async fn write_offline(
        &self,
        owner: &Name,
        previous: Option<&TableVersion>,
        rows: OfflineRows,
    ) -> Result<TableVersion> {
        let ages = Ages { column: rows.time_column, newest: rows.newest, step: rows.period };
        if let Some(previous) = previous
            && let Some(version) = self.rewrite_offline(previous, &rows, ages).await?
        {
            return Ok(TableVersion { version, ..previous.clone() });
        }
        let plan = rows.rows.ok_or_else(|| Error::of_kind(ErrorKind::Internal, "a new offline table has no rows"))?;
        let table = self.context.new_folder(self.parent(Kind::Materialization, owner, false)?)?;
        let properties =
            [(CHANGE_FEED, "false"), (RETENTION, "interval 1 hour")].map(|(key, value)| (key.into(), value.into()));
        let design = Design::plain(Delta::schema_for(&plan)?, properties.into());
        let folder = self.context.warehouse().table_folder(&table);
        Delta::create(&folder, &design, &self.user.name, &self.context.defaults, Some(&plan), Some(ages)).await?;
        Ok(TableVersion { table, version: 0 })
    }

    async fn read_offline(&self, table: &OfflineTable, as_found: bool) -> Result<LogicalPlan> {
        let (folder, version) = (self.context.warehouse().table_folder(&table.version.table), table.version.version);
        let mut delta = Delta::open(&folder, Some(version)).await?;
        if as_found {
            let latest = delta.clone().advanced(None).await?;
            delta = if latest.was_changed_by_others(version).await? { latest } else { delta };
        }
        delta.check_files().await?;
        delta.scan(&table.name.to_string()).await
    }

    fn commit(&self, run: &Materialization, report: &Run) -> Result<()> {
        let parent = self.parent(Kind::Materialization, &run.name, false)?;
        let mut draft = self.context.draft(parent, Kind::Materialization, run.name.base(), None, to_json(run)?);
        for name in &run.features {
            let feature = self.feature_object(name)?.ok_or_else(conflict)?;
            draft.dependencies.push(Link { exclusive: run.is_online(), ..Link::from(&feature) });
        }
        if let Some(store) = &run.store {
            draft.dependencies.push(Link::from(&self.resolve(Kind::OnlineStore, &Name::new([store]), Need::Use)?));
        }
        let tables = run.offline.iter().map(|table| {
            let storage = Storage::Offline { folder: table.version.table.clone(), version: table.version.version };
            Ok(self.context.draft(
                parent,
                Kind::Table,
                table.name.base(),
                None,
                to_json(&Table { storage, columns: Vec::new() })?,
            ))
        });
        let (tables, report) = (tables.collect::<Result<Vec<_>>>()?, self.signed(report)?);

        let known = (run.run > 1).then(|| self.materialization_object(&run.name)).transpose()?;
        self.context.commit(|objects| {
            let Some(known) = known else {
                if run.trigger.is_some() {
                    self.context.check_tables_unchanged(objects)?;
                }
                let id = objects.create(&draft)?.id;
                tables
                    .into_iter()
                    .try_for_each(|table| objects.create(&Draft { part_of: Some(id), ..table }).map(drop))?;
                return Ok(objects.add_run(id, &report)?);
            };
            // The fence: a run whose turn has passed to another, however that came about, commits nothing.
            let (object, last) = current(objects, &known)?;
            if last.uid != run.uid || last.run + 1 != run.run {
                return Err(conflict().into());
            }
            objects.redefine(&object, &to_json(&Materialization { paused: last.paused, ..run.clone() })?)?;
            objects
                .parts(object.id)?
                .iter()
                .zip(&tables)
                .try_for_each(|(old, table)| objects.redefine(old, &table.definition))?;
            for old in
                last.offline.iter().filter(|old| run.offline.iter().all(|new| new.version.table != old.version.table))
            {
                self.context.folders.release(objects, &self.context.warehouse().table_folder(&old.version.table))?;
            }
            Ok(objects.add_run(object.id, &report)?)
        })
    }

    fn alter(&self, name: &Name, change: &(dyn Fn(&mut Materialization) + Sync)) -> Result<()> {
        let known = self.materialization_object(name)?;
        self.context.commit(|objects| {
            let (object, mut stored) = current(objects, &known)?;
            change(&mut stored);
            Ok(objects.redefine(&object, &to_json(&stored)?)?)
        })
    }

    fn report(&self, name: &Name, report: &Run) -> Result<()> {
        let (id, report) = (self.materialization_object(name)?.id, self.signed(report)?);
        self.context
            .warehouse()
            .catalog
            .write(|objects| objects.add_run(id, &report))
            .map_err(crate::objects::catalog_error)
    }

    fn runs(&self, name: &Name, limit: u32) -> Result<Vec<Run>> {
        let object = self.materialization_object(name)?;
        let reports = self.context.read(|objects| objects.runs(object.id, limit))?;
        let reports = reports.into_iter().map(|report| definition(&Object { definition: report, ..object.clone() }));
        let mut reports = reports.collect::<Result<Vec<Run>>>()?;
        // Another user's run may have met rows that a view hides from this one.
        if !self.user.is_admin() && !self.hides_no_rows(&object)? {
            let others = reports.iter_mut().filter(|report| report.user.as_ref() != Some(&self.user.name));
            others.for_each(|report| report.withhold("only the user who ran it and admin are told why"));
        }
        Ok(reports)
    }

    fn drop_materializations(&self, removal: &Removal) -> Result<Outcome> {
        drop_objects(self, Kind::Materialization, removal)
    }
}
