//! Keeps what a view hides from a caller who is not its owner.
//!
//! Inlined, the view would let the optimizer run the caller's `CAST(secret AS INT)` below the
//! view's own filter, and the error would quote a hidden row. Its plan would also show in
//! `EXPLAIN`. So such a view is planned on its own, and the caller's plan has a leaf in its place.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::catalog::TableProvider;
use datafusion::common::DataFusionError;
use datafusion::common::Result;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::SessionState;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::BinaryExpr;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::TableProviderFilterPushDown;
use datafusion::logical_expr::TableType;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::streaming::StreamingTableExec;
use futures::TryFutureExt;
use futures::TryStreamExt;
use tarn_common::Error;
use tarn_common::ErrorKind;
use tarn_common::Name;
use tarn_common::batch::with_columns;

/// `rows`, the plan of the view called `name`, as an opaque table.
pub fn behind_barrier(
    name: Name,
    rows: LogicalPlan,
    state: &Arc<SessionState>,
) -> Result<LogicalPlan> {
    let reference = TableReference::bare(name.to_string());
    LogicalPlanBuilder::scan(
        reference,
        provider_as_source(Arc::new(Barrier {
            name,
            rows,
            state: Arc::clone(state),
        })),
        None,
    )?
    .build()
}

#[derive(Debug, Clone)]
struct Barrier {
    name: Name,
    rows: LogicalPlan,
    state: Arc<SessionState>,
}

/// Whether `filter` cannot fail, whatever the row.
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
        Arc::new(datafusion::arrow::datatypes::Schema::new(
            fields.collect::<Vec<_>>(),
        ))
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
        let mut rows = LogicalPlanBuilder::from(self.rows.clone());
        if let Some(filter) = conjunction(
            filters
                .iter()
                .cloned()
                .map(datafusion::logical_expr::expr_rewriter::unnormalize_col),
        ) {
            rows = rows.filter(filter)?;
        }
        let scan = Scan {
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

#[derive(Debug)]
struct Scan {
    view: Barrier,
    schema: SchemaRef,
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (Barrier { name, rows, state }, schema) = (self.view.clone(), Arc::clone(&self.schema));
        let batches = async move {
            execute_stream(state.create_physical_plan(&rows).await?, state.task_ctx())
        }
        .try_flatten_stream();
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

/// An error from inside a view, without a cause that might quote what the view hides.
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
