//! Tables, views and files as plans.

use async_trait::async_trait;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tarn_catalog::{Kind, Object};
use tarn_tables::{Delta, Files, Format, TextOptions};
use tarn_udtf::function::Call;
use tarn_udtf::planner::Names;
use tarn_udtf::syntax::parse_query;
use tarn_udtf::{Name, Result, column_index, same_name};

use super::{Need, Resolver};
use crate::access::{behind_barrier, masked};
use crate::session::locked;
use crate::stored::{Storage, Table, View, definition, full_name, schema_of, titled};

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
            _ => self.table_rows(&full_name(object), &definition(object)?).await,
        };
        let plan = plan.map_err(|error| error.within(titled(object)))?;
        Ok(locked(&self.context.plans).entry(object.id).or_insert(plan).clone())
    }

    pub async fn table_rows(&self, name: &Name, table: &Table) -> Result<LogicalPlan> {
        if let Storage::External(files) = &table.storage {
            let declared = (!table.columns.is_empty()).then(|| schema_of(&table.columns)).transpose()?;
            return files.scan(&self.context.defaults, name, declared.as_ref()).await;
        }
        let source = provider_as_source(self.delta(table).await?.provider().await?);
        Ok(LogicalPlanBuilder::scan(TableReference::bare(name.to_string()), source, None)?.build()?)
    }

    /// Where a table's rows are.
    pub fn location(&self, table: &Table) -> std::path::PathBuf {
        match &table.storage {
            Storage::Managed { folder } | Storage::Offline { folder, .. } => self.context.table_folder(folder),
            Storage::External(files) => files.location.clone(),
        }
    }

    /// The Delta table behind `table`.
    pub async fn delta(&self, table: &Table) -> Result<Delta> {
        Delta::open(
            &self.location(table),
            if let Storage::Offline { version, .. } = table.storage { Some(version) } else { None },
        )
        .await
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
