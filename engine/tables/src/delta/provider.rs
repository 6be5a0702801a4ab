//! delta-rs's table provider, with two repairs.
//!
//! The notes on columns, such as comments and defaults, are left out. As metadata of Arrow fields they would follow
//! a column into every result and every file that is written. And where DataFusion could mistake one field of a
//! struct for another, `evolution` matches them.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use super::evolution::matching_by_name;

#[derive(Debug)]
pub struct Repaired {
    table: Arc<dyn TableProvider>,
    schema: SchemaRef,
    matches_fields: bool,
}

impl Repaired {
    pub fn around(table: Arc<dyn TableProvider>, maps_columns: bool) -> Arc<dyn TableProvider> {
        let schema = bare(&table.schema());
        let is_at_risk = |field: &&Field| match field.data_type() {
            DataType::Map(..) => true,
            // Without column mapping, no file has a field that its struct has lost.
            DataType::Struct(_) => maps_columns,
            _ => false,
        };
        let matches_fields = schema.flattened_fields().iter().any(is_at_risk);
        if schema == *table.schema() && !matches_fields {
            return table;
        }
        Arc::new(Self { table, schema: Arc::new(schema), matches_fields })
    }
}

fn bare(schema: &Schema) -> Schema {
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_metadata(Default::default()));
    Schema::new(fields.collect::<Vec<_>>())
}

#[async_trait]
impl TableProvider for Repaired {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut scan = self.table.scan(state, projection, filters, limit).await?;
        if self.matches_fields {
            scan = matching_by_name(scan)?;
        }
        let schema = bare(&scan.schema());
        if schema == *scan.schema() {
            return Ok(scan);
        }
        let columns = schema.fields().iter().enumerate().map(|(place, field)| {
            (Arc::new(Column::new(field.name(), place)) as Arc<dyn PhysicalExpr>, field.name().clone())
        });
        Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(columns, scan, &schema)?))
    }
}
