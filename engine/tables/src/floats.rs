//! Keeps scans from trusting the statistics of float columns.
//!
//! Parquet's minimum and maximum leave NaN out, and Delta's are copied from them. A scan that
//! skipped files by them would lose rows, since NaN is the greatest number.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tarn_common::convert::holds_floats;

use crate::barrier::BarrierExec;

/// A table whose scans are never given a filter on a float.
#[derive(Debug)]
pub struct NanSafe<Origin = ()> {
    pub table: Arc<dyn TableProvider>,
    /// Identifies the table to code that finds it in a plan. For a whole version of a Delta table,
    /// this is its `Delta`.
    pub origin: Origin,
}

#[async_trait]
impl<Origin: std::fmt::Debug + Send + Sync + 'static> TableProvider for NanSafe<Origin> {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let schema = self.schema();
        let on_floats = |filter: &Expr| {
            filter.column_refs().iter().any(|column| {
                schema
                    .field_with_name(&column.name)
                    .is_ok_and(|field| holds_floats(field.data_type()))
            })
        };
        let answers = self
            .table
            .supports_filters_pushdown(filters)?
            .into_iter()
            .zip(filters);
        Ok(answers
            .map(|(answer, filter)| {
                if on_floats(filter) {
                    TableProviderFilterPushDown::Unsupported
                } else {
                    answer
                }
            })
            .collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = self.table.scan(state, projection, filters, limit).await?;
        Ok(BarrierExec::over(scan, holds_floats))
    }
}
