//! Keeps scans from trusting the statistics of float columns.
//!
//! Parquet's minimum and maximum leave NaN out, and Delta's are copied from them. A scan that
//! skipped files by them would lose rows, since NaN is the greatest number.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{ChildFilterDescription, FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

fn holds_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| holds_floats(field.data_type())),
        other => other.is_floating(),
    }
}

/// A table whose scans are never given a filter on a float.
#[derive(Debug)]
pub struct NanSafe {
    pub table: Arc<dyn TableProvider>,
    /// Set if it is a whole version of a Delta table.
    pub delta: Option<crate::Delta>,
}

#[async_trait]
impl TableProvider for NanSafe {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let schema = self.schema();
        let on_floats = |filter: &Expr| {
            filter
                .column_refs()
                .iter()
                .any(|column| schema.field_with_name(&column.name).is_ok_and(|field| holds_floats(field.data_type())))
        };
        let answers = self.table.supports_filters_pushdown(filters)?.into_iter().zip(filters);
        Ok(answers
            .map(|(answer, filter)| if on_floats(filter) { TableProviderFilterPushDown::Unsupported } else { answer })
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
        Ok(if scan.schema().fields().iter().any(|field| holds_floats(field.data_type())) {
            NanSafeExec::over(scan)
        } else {
            scan
        })
    }
}

/// Passes rows up, and only the filters that mention no float down.
#[derive(Debug)]
struct NanSafeExec {
    scan: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl NanSafeExec {
    fn over(scan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let properties = Arc::new(
            PlanProperties::clone(scan.properties()).with_eq_properties(EquivalenceProperties::new(scan.schema())),
        );
        Arc::new(Self { scan, properties })
    }

    fn other_columns(&self) -> HashSet<usize> {
        self.schema()
            .fields()
            .iter()
            .enumerate()
            .filter(|(_, field)| !holds_floats(field.data_type()))
            .map(|(index, _)| index)
            .collect()
    }
}

impl DisplayAs for NanSafeExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if format == DisplayFormatType::TreeRender { "" } else { self.name() })
    }
}

impl ExecutionPlan for NanSafeExec {
    fn name(&self) -> &str {
        "NanSafeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.scan]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::over(children.swap_remove(0)))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        Ok(FilterDescription::new().with_child(ChildFilterDescription::from_child_with_allowed_indices(
            &filters,
            self.other_columns(),
            &self.scan,
        )?))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let (mut statistics, trusted) = (Statistics::clone(&inputs[0]), self.other_columns());
        for (_, column) in
            statistics.column_statistics.iter_mut().enumerate().filter(|(index, _)| !trusted.contains(index))
        {
            *column = ColumnStatistics::new_unknown();
        }
        Ok(Arc::new(statistics))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.scan.execute(partition, context)
    }
}
