//! delta-rs's table provider, with two repairs.
//!
//! The notes on columns, such as comments and defaults, are left out. As metadata of Arrow fields
//! they would follow a column into every result and every file that is written. And `evolution`
//! matches the fields of each file to the table's.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use super::evolution::matching_fields;
use super::nested::Matching;

/// Wraps a provider of delta-rs to drop column notes and to match the fields of each file.
#[derive(Debug)]
pub struct Repaired {
    table: Arc<dyn TableProvider>,
    schema: SchemaRef,
    matching: Matching,
}

impl Repaired {
    pub fn around(table: Arc<dyn TableProvider>, matching: Matching) -> Arc<dyn TableProvider> {
        Arc::new(Self {
            schema: Arc::new(bare(&table.schema())),
            table,
            matching,
        })
    }
}

/// `schema` without the metadata of its columns.
fn bare(schema: &Schema) -> Schema {
    let fields = schema
        .fields()
        .iter()
        .map(|field| Field::clone(field).with_metadata(Default::default()));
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

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = matching_fields(
            self.table.scan(state, projection, filters, limit).await?,
            self.matching,
        )?;
        let schema = bare(&scan.schema());
        if schema == *scan.schema() {
            return Ok(scan);
        }
        let columns = schema.fields().iter().enumerate().map(|(index, field)| {
            (
                Arc::new(Column::new(field.name(), index)) as Arc<dyn PhysicalExpr>,
                field.name().clone(),
            )
        });
        Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(
            columns, scan, &schema,
        )?))
    }
}
