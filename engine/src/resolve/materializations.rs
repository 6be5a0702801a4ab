//! The warehouse as the home of materializations.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use tarn_catalog::{Draft, Kind, Link};
use tarn_feature_sql::{Feature, Materialization, Materializations, TableVersion};
use tarn_online::OnlineStore;
use tarn_tables::{Delta, Write};
use tarn_udtf::syntax::Removal;
use tarn_udtf::{Name, Outcome, Result};

use super::{Need, Resolver};
use crate::objects::conflict;
use crate::statement::drop_objects;
use crate::stored::{Storage, Table, definition, to_json};

#[async_trait]
impl Materializations for Resolver<'_> {
    fn now(&self) -> i64 {
        self.context.now.timestamp_micros()
    }

    fn materialization(&self, name: &Name) -> Result<Option<Materialization>> {
        self.look_up(Kind::Materialization, name, Need::Manage)?.as_ref().map(definition).transpose()
    }

    fn list_materializations(&self, schema: Option<&Name>) -> Result<Vec<Materialization>> {
        self.list(Kind::Materialization, schema)?.iter().map(definition).collect()
    }

    fn serving(&self, feature: &Feature) -> Result<Option<Materialization>> {
        let Some(object) = self.feature_object(&feature.name)? else { return Ok(None) };
        let serving = self.context.read(|objects| objects.exclusive_dependant(object.id))?;
        serving.map(|object| definition(&self.context.pinned(object))).transpose()
    }

    fn online_store(&self) -> Arc<dyn OnlineStore> {
        Arc::clone(&self.context.warehouse().online) as _
    }

    async fn write_offline(&self, previous: Option<&TableVersion>, rows: LogicalPlan) -> Result<TableVersion> {
        let location = previous.map_or_else(|| self.context.new_folder(), |previous| previous.location.clone());
        let folder = self.context.table_folder(&location);
        // A refresh also restores a table whose folder was deleted.
        let table = if Delta::is_at(&folder) { Delta::open(&folder, None).await? } else { Delta::new_at(&folder)? };
        let (table, _) = table.write(&self.context.defaults, rows, Write::Redefine).await?;
        Ok(TableVersion { location, version: table.version().unwrap_or(0) })
    }

    fn commit(&self, run: &Materialization) -> Result<()> {
        let parent = self.parent(Kind::Materialization, &run.name, false)?;
        let mut draft = self.context.draft(parent, Kind::Materialization, run.name.base(), None, to_json(run)?);
        for name in &run.features {
            let feature = self.feature_object(name)?.ok_or_else(conflict)?;
            draft.dependencies.push(Link { exclusive: run.is_online(), ..Link::from(&feature) });
        }
        let tables = run.offline.iter().map(|table| {
            let storage = Storage::Offline { folder: table.version.location.clone(), version: table.version.version };
            Ok(self.context.draft(
                parent,
                Kind::Table,
                table.name.base(),
                None,
                to_json(&Table { storage, columns: Vec::new() })?,
            ))
        });
        let tables = tables.collect::<Result<Vec<_>>>()?;

        // The last run is the one that this statement started from, so a rival's makes this fail.
        let last = if run.run > 1 { Some(self.resolve(Kind::Materialization, &run.name, Need::Manage)?) } else { None };
        self.context.commit(|objects| {
            let Some(last) = last else {
                let part_of = Some(objects.create(&draft)?.id);
                return Ok(tables
                    .into_iter()
                    .try_for_each(|table| objects.create(&Draft { part_of, ..table }).map(drop))?);
            };
            objects.redefine(&last, &draft.definition)?;
            Ok(objects
                .parts(last.id)?
                .iter()
                .zip(&tables)
                .try_for_each(|(old, table)| objects.redefine(old, &table.definition))?)
        })
    }

    fn drop_materializations(&self, removal: &Removal) -> Result<Outcome> {
        drop_objects(self, Kind::Materialization, removal)
    }
}
