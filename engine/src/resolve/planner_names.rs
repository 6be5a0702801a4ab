//! Implements [`Names`], through which the planner gets the rows that each name in a query stands
//! for.

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::future::BoxFuture;
use tarn_catalog::Kind;
use tarn_common::threads::locked;
use tarn_common::{ErrorKind, Name, Result, column_index};
use tarn_dialect::planner::{AsOf, Call, Names};
use tarn_tables::TextOptions;
use tarn_tables::delta::scan_table;

use super::calls::call_rows;
use super::information_schema::information_schema;
use super::relations::{file_rows, object_rows};
use super::resolver::{Need, Resolver};
use crate::warehouse::{full_name, kind_and_name, version_of, writable_delta};

impl Names for Resolver<'_> {
    fn table<'a>(&'a self, name: &'a Name) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            if let Some(plan) = information_schema(self, name).await? {
                return Ok(plan);
            }
            let object = self.resolve(Kind::Table, name, Need::Use)?;
            let rows = object_rows(self, &object).await?;
            let columns: Vec<String> = rows
                .schema()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect();

            // A stored definition remembers the columns that the table had when it was created.
            let bound = self.bound.and_then(|bound| bound.columns.get(&object.id));
            let Some(bound) = bound.filter(|bound| **bound != columns) else {
                locked(&self.seen).columns.insert(object.id, columns);
                return Ok(rows);
            };

            // The columns have changed since. Show only the remembered ones, in their old order: a
            // column that was added or moved could capture a name, or shift a `*`.
            let kept: Vec<usize> = bound
                .iter()
                .filter_map(|name| column_index(rows.schema().as_arrow(), name).ok())
                .collect();
            Ok(LogicalPlanBuilder::from(rows).select(kept)?.build()?)
        })
    }

    fn table_at<'a>(&'a self, name: &'a Name, at: AsOf) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            let object = self.resolve(Kind::Table, name, Need::Use)?;
            let latest =
                writable_delta(self.context, &object)
                    .await
                    .map_err(|error| match error.kind() {
                        ErrorKind::Invalid => name.error(format!(
                            "{} has no versions to choose from",
                            kind_and_name(&object)
                        )),
                        _ => error,
                    })?;
            let earlier = version_of(&object, &latest, at)
                .await
                .map_err(|error| error.at(name.position))?;
            scan_table(&earlier, &full_name(&object).to_string()).await
        })
    }

    fn file<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(file_rows(self, path, None, TextOptions::default()))
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<LogicalPlan>> {
        Box::pin(call_rows(self, call))
    }
}
