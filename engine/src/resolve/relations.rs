//! Tables, views and files as plans.

use async_trait::async_trait;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tarn_catalog::{Kind, Object};
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Name, Result, column_index, same_name};
use tarn_dialect::planner::{AsOf, Call, Names};
use tarn_dialect::syntax::parse_query;
use tarn_tables::{Delta, Files, Format, Location, TextOptions};

use super::{Need, Resolver};
use crate::access::{behind_barrier, masked};
use crate::guards::WriteGuard;
use crate::stored::{Storage, Table, View, definition, full_name, schema_of, titled};
use crate::streams;

/// The version `at` of the table `object`, whose latest is `latest`.
pub async fn version_of(object: &Object, latest: &Delta, at: AsOf) -> Result<Delta> {
    let version = match at {
        AsOf::Version(version) if version > latest.version() => {
            let message = format!("{} has no version {version}; its latest is {}", titled(object), latest.version());
            return Err(Error::new(message));
        }
        AsOf::Version(version) => version,
        AsOf::Time(time) => {
            let is_by_then = |commit: &tarn_tables::Commit| commit.time <= time.div_euclid(1000);
            let commit = latest.history(is_by_then).await?.pop().filter(is_by_then);
            commit
                .ok_or_else(|| Error::new(format!("the history of {} starts after that time", titled(object))))?
                .version
        }
    };
    let earlier = Delta::open(latest.location(), Some(version)).await;
    if earlier.is_err() && !latest.has_commit(version).await? {
        return Err(Error::new(format!("version {version} of {} has expired from its log", titled(object))));
    }
    earlier.map_err(|error| error.within(format_args!("version {version} of {}", titled(object))))
}

#[async_trait]
impl Names for Resolver<'_> {
    async fn table(&self, name: &Name) -> Result<LogicalPlan> {
        if let Some(plan) = self.information_schema(name).await? {
            return Ok(plan);
        }
        let object = self.resolve(Kind::Table, name, Need::Use)?;
        let rows = self.rows(&object).await?;
        let columns: Vec<String> = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
        let Some(bound) = self.bound.and_then(|bound| bound.columns.get(&object.id)).filter(|bound| **bound != columns)
        else {
            locked(&self.seen).columns.insert(object.id, columns);
            return Ok(rows);
        };
        // A column that has come or moved since could capture a name, or shift a `*`.
        let kept: Vec<usize> =
            bound.iter().filter_map(|name| column_index(rows.schema().as_arrow(), name).ok()).collect();
        Ok(LogicalPlanBuilder::from(rows).select(kept)?.build()?)
    }

    async fn table_at(&self, name: &Name, at: AsOf) -> Result<LogicalPlan> {
        let object = self.resolve(Kind::Table, name, Need::Use)?;
        let latest = self.own_delta(&object).await.map_err(|error| match error.kind() {
            ErrorKind::Invalid => name.error(format!("{} has no versions to choose from", titled(&object))),
            _ => error,
        })?;
        let earlier = version_of(&object, &latest, at).await.map_err(|error| error.at(name.position))?;
        earlier.scan(&full_name(&object).to_string()).await
    }

    async fn file(&self, path: &str) -> Result<LogicalPlan> {
        self.files(path, None, TextOptions::default()).await
    }

    async fn call(&self, call: Call) -> Result<LogicalPlan> {
        self.plan_call(call).await
    }
}

impl Resolver<'_> {
    pub(super) async fn files(&self, path: &str, format: Option<Format>, options: TextOptions) -> Result<LogicalPlan> {
        Files { location: self.locate(path)?, format, options }
            .scan(&self.context.defaults, &Name::new([path]), None)
            .await
    }

    /// The rows of a table or a view that the user may read.
    pub async fn rows(&self, object: &Object) -> Result<LogicalPlan> {
        let rows = self.owners_rows(object).await;
        if object.kind != Kind::View || self.user.is_admin() || object.owner == self.user.name {
            return rows;
        }
        let name = full_name(object);
        let rows = rows.map_err(|error| masked(error, &name))?;
        Ok(behind_barrier(name, rows, &self.context.defaults)?)
    }

    async fn owners_rows(&self, object: &Object) -> Result<LogicalPlan> {
        if let Some(plan) = locked(&self.context.plans).get(&object.id) {
            return Ok(plan.clone());
        }
        let plan = match object.kind {
            Kind::View => {
                Self::new(self.context, self.context.user(&object.owner)?).view_rows(&definition(object)?).await
            }
            _ if let Some(rows) = self.context.uploaded(object.id) => return Ok(rows),
            _ => self.table_rows(&full_name(object), &definition(object)?).await,
        };
        let plan = plan.map_err(|error| error.within(titled(object)))?;
        Ok(locked(&self.context.plans).entry(object.id).or_insert(plan).clone())
    }

    pub async fn table_rows(&self, name: &Name, table: &Table) -> Result<LogicalPlan> {
        if let Storage::External(files) = &table.storage
            && files.format != Some(Format::Delta)
        {
            let declared = (!table.columns.is_empty()).then(|| schema_of(&table.columns)).transpose()?;
            return files.scan(&self.context.defaults, name, declared.as_ref()).await;
        }
        let rows = self.delta(table).await?.scan(&name.to_string()).await?;
        match table.storage {
            Storage::Stream(_) => streams::messages(rows),
            Storage::Rejects { .. } => streams::rejects(rows),
            _ => Ok(rows),
        }
    }

    /// Where a table's rows are.
    pub fn location(&self, table: &Table) -> Result<Location> {
        match &table.storage {
            Storage::Managed { folder } | Storage::Offline { folder, .. } | Storage::Rejects { folder } => {
                Ok(self.context.warehouse().table_folder(folder))
            }
            Storage::Stream(stream) => Ok(self.context.warehouse().table_folder(&stream.folder)),
            Storage::External(files) => Ok(files.location.clone()),
            Storage::Uploaded => Err(Error::new("a TEMP table is in memory, and has no files")),
        }
    }

    /// The Delta table behind `table`.
    pub async fn delta(&self, table: &Table) -> Result<Delta> {
        match table.storage {
            Storage::Offline { version, .. } => Delta::open(&self.location(table)?, Some(version)).await,
            Storage::Managed { .. } => {
                Ok(self.context.delta(&self.location(table)?).await?.declared_as(table.columns.clone()))
            }
            _ => self.context.delta(&self.location(table)?).await,
        }
    }

    /// The Delta table that `object` is, unless it is something else or Tarn alone writes it.
    pub async fn own_delta(&self, object: &Object) -> Result<Delta> {
        let refuse = |why: &str| Err(Error::new(format!("{} is read-only: {why}", titled(object))));
        if object.kind == Kind::View {
            return refuse("only a table has rows of its own");
        }
        let table: Table = definition(object)?;
        match &table.storage {
            Storage::Managed { .. } | Storage::External(Files { format: Some(Format::Delta), .. }) => {
                let delta = self.delta(&table).await.map_err(|error| error.within(titled(object)))?;
                self.context.folders.watch(object);
                let guard = WriteGuard { engine: self.context.session.engine.clone(), table: object.clone() };
                Ok(delta.by(&self.user.name).guarded(guard))
            }
            Storage::Offline { .. } => refuse("its materialization writes it"),
            Storage::Stream(_) | Storage::Rejects { .. } => refuse("its rows come from Kafka"),
            Storage::External(_) | Storage::Uploaded => refuse("it is not a Delta table"),
        }
    }

    async fn view_rows(&self, view: &View) -> Result<LogicalPlan> {
        let rows = self.stored_query(parse_query(&view.query)?, &view.bindings).await?;
        let schema = rows.schema();
        let unchanged = schema.fields().len() == view.selected.len()
            && schema.fields().iter().zip(&view.selected).all(|(field, name)| same_name(field.name(), name));
        let columns = view.selected.iter().zip(&view.columns).enumerate().map(|(position, (selected, name))| {
            let index = if unchanged { position } else { column_index(schema.as_arrow(), selected)? };
            Ok(Expr::from(schema.qualified_field(index)).alias(name))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
    }
}
