//! Building and running the plans of features.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Column;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use tarn_common::Result;

use crate::host::Host;

/// A column of a plan that has no qualifiers. Unlike `col`, this does not parse the name.
pub fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::from_name(name))
}

/// Starts a plan in the state that definitions run in.
pub async fn streamed(host: &dyn Host, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    let state = host.default_state();
    Ok(execute_stream(
        state.create_physical_plan(plan).await?,
        state.task_ctx(),
    )?)
}

/// All rows of a plan that has few.
pub async fn collected(host: &dyn Host, plan: &LogicalPlan) -> Result<Vec<RecordBatch>> {
    Ok(streamed(host, plan).await?.try_collect().await?)
}
