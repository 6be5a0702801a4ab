//! A security barrier, which keeps what a view hides from a caller who is not its owner.
//!
//! Inlined, the view would let the optimizer run the caller's `CAST(secret AS INT)` below the
//! view's own filter, and the error would quote a hidden row. Its plan would also show in
//! `EXPLAIN`. So such a view is planned on its own, and the caller's plan has a leaf in its place.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, TableProviderFilterPushDown,
    TableType,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{TryFutureExt, TryStreamExt};
use tarn_common::batch::with_columns;
use tarn_common::{Error, ErrorKind, Name};

/// Wraps `rows`, the plan of the view called `name`, in a scan of an opaque table.
pub fn behind_barrier(
    name: Name,
    rows: LogicalPlan,
    state: &Arc<SessionState>,
) -> Result<LogicalPlan> {
    let reference = TableReference::bare(name.to_string());
    let barrier = Barrier {
        name,
        rows,
        state: Arc::clone(state),
    };
    LogicalPlanBuilder::scan(reference, provider_as_source(Arc::new(barrier)), None)?.build()
}

/// A view as a table, whose plan the caller's optimizer cannot see.
#[derive(Debug, Clone)]
struct Barrier {
    name: Name,
    rows: LogicalPlan,
    state: Arc<SessionState>,
}

/// Whether `filter` cannot fail on any row. Only such a filter may be pushed into the view, since
/// an error could quote a hidden row.
fn is_harmless(filter: &Expr) -> bool {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    match filter {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or,
            right,
        }) => is_harmless(left) && is_harmless(right),
        Expr::IsNull(inner) | Expr::IsNotNull(inner) | Expr::Not(inner) => is_harmless(inner),
        Expr::InList(list) => is_harmless(&list.expr) && list.list.iter().all(is_harmless),
        _ => false,
    }
}

#[async_trait]
impl TableProvider for Barrier {
    fn schema(&self) -> SchemaRef {
        let fields = self
            .rows
            .schema()
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_nullable(true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(filters
            .iter()
            .map(|filter| {
                if is_harmless(filter) {
                    TableProviderFilterPushDown::Exact
                } else {
                    TableProviderFilterPushDown::Unsupported
                }
            })
            .collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection
            .cloned()
            .unwrap_or_else(|| (0..self.rows.schema().fields().len()).collect());
        let schema = Arc::new(self.schema().project(&columns)?);

        // Apply the pushed-down filters inside the view. Their columns lose the qualifiers of the
        // caller's plan.
        let mut rows = LogicalPlanBuilder::from(self.rows.clone());
        if let Some(filter) = conjunction(filters.iter().cloned().map(unnormalize_col)) {
            rows = rows.filter(filter)?;
        }

        let scan = BarrierScan {
            view: Self {
                rows: rows.select(columns)?.build()?,
                ..self.clone()
            },
            schema: Arc::clone(&schema),
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            vec![Arc::new(scan)],
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// The one partition of a barrier's scan. It plans and runs the view only when it is read.
#[derive(Debug)]
struct BarrierScan {
    view: Barrier,
    schema: SchemaRef,
}

impl PartitionStream for BarrierScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Barrier { name, rows, state } = self.view.clone();
        let schema = Arc::clone(&self.schema);
        let batches = async move {
            execute_stream(state.create_physical_plan(&rows).await?, state.task_ctx())
        }
        .try_flatten_stream();

        // Give each batch the schema that the barrier declared, in which every column is nullable.
        let batches = batches.and_then(move |batch| {
            let relabelled = with_columns(
                Arc::clone(&schema),
                batch.columns().to_vec(),
                batch.num_rows(),
            );
            futures::future::ready(relabelled.map_err(Into::into))
        });
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches.map_err(move |error: DataFusionError| masked(error.into(), &name).into()),
        ))
    }
}

/// Replaces the message of an error from inside a view, since it might quote what the view hides.
/// An error about resources is kept.
pub fn masked(error: Error, view: &Name) -> Error {
    match error.kind() {
        ErrorKind::Resources => error,
        ErrorKind::Denied => Error::of_kind(
            ErrorKind::Denied,
            format!("the owner of view {view} lacks a privilege that it needs"),
        ),
        kind => Error::of_kind(
            kind,
            format!("view {view} failed; only its owner is told why"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_filter_that_cannot_fail_is_harmless() {
        use datafusion::arrow::datatypes::DataType;
        use datafusion::logical_expr::{cast, col, lit};

        let comparison = col("a").gt(lit(1_i64));
        assert!(is_harmless(&comparison.clone().and(col("b").is_null())));

        let division = (lit(1_i64) / col("a")).gt(lit(0_i64));
        assert!(!is_harmless(&comparison.or(division)));
        assert!(!is_harmless(&cast(col("b"), DataType::Int64).is_null()));
    }
}
