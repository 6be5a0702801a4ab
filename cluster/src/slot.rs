//! The leaves of a step's plan, which a task fills from its inputs.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use serde::{Deserialize, Serialize};
use tarn_common::batch::with_columns;
use tarn_tables::Share;

use crate::json::from_json;

/// Where a slot's rows come from.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum SlotSource {
    /// The task's input with this number.
    Rows(usize),
    /// The share of a table's files that is described by the one row of the task's only input.
    /// Ballista can divide rows in memory between tasks, but not a scan that it does not know.
    Share,
}

/// One partition of a step's inputs.
#[derive(Debug)]
pub struct TaskInputs {
    pub plans: Vec<Arc<dyn ExecutionPlan>>,
    pub partition: usize,
    pub context: Arc<TaskContext>,
    /// The first error of an input. The cluster or an earlier step is at fault, and not this step.
    pub failure: OnceLock<String>,
}

impl TaskInputs {
    /// Streams the input with this number, and records its first error in `failure`.
    fn read(self: &Arc<Self>, input: usize) -> impl Stream<Item = Result<RecordBatch>> + use<> {
        let inputs = Arc::clone(self);
        let batches = self.plans[input].execute(self.partition, Arc::clone(&self.context));
        stream::once(future::ready(batches))
            .try_flatten()
            .map_err(move |error| {
                inputs.failure.get_or_init(|| error.strip_backtrace());
                internal_datafusion_err!("an input of the task failed")
            })
    }
}

/// A placeholder table in a step's plan, which stands for one of the step's inputs.
#[derive(Debug, Clone)]
pub struct InputSlot {
    pub reads: SlotSource,
    pub schema: SchemaRef,
    /// The task's inputs, or `None` outside a task.
    pub inputs: Option<Arc<TaskInputs>>,
}

impl InputSlot {
    /// A slot that no task has filled yet, as the caller plans it.
    pub fn empty(reads: SlotSource, schema: SchemaRef) -> Self {
        Self {
            reads,
            schema,
            inputs: None,
        }
    }
}

#[async_trait]
impl TableProvider for InputSlot {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let outside = || internal_datafusion_err!("a step ran outside a task");
        let inputs = self.inputs.as_ref().ok_or_else(outside)?;
        if let SlotSource::Rows(input) = self.reads {
            let rows = Arc::new(InputPartition {
                inputs: Arc::clone(inputs),
                input,
                schema: self.schema(),
            });
            return Ok(Arc::new(StreamingTableExec::try_new(
                self.schema(),
                vec![rows],
                projection,
                [],
                false,
                limit,
            )?));
        }

        // Otherwise the input is one row that says which files to scan.
        let ticket = std::pin::pin!(inputs.read(0))
            .try_next()
            .await?
            .ok_or_else(outside)?;
        let share: Share = from_json(ticket.column(0).as_binary::<i32>().value(0))?;
        let table = share
            .open(
                session
                    .as_any()
                    .downcast_ref::<SessionState>()
                    .ok_or_else(outside)?,
            )
            .await;
        let table = table.map_err(|error| {
            error.within("an executor cannot read a table").with_help([
                "executors need each folder at the same path as the caller, \
                 and their own keys for a bucket",
            ])
        })?;
        table.scan(session, projection, filters, limit).await
    }
}

/// The rows of one of a task's inputs, as a stream that DataFusion can scan.
#[derive(Debug)]
struct InputPartition {
    inputs: Arc<TaskInputs>,
    input: usize,
    schema: SchemaRef,
}

impl PartitionStream for InputPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Leaves out the route that shuffled rows end with.
    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.schema);
        let batches = self.inputs.read(self.input).map(move |batch| {
            let batch = batch?;
            let width = schema.fields().len();
            Ok(with_columns(
                Arc::clone(&schema),
                batch.columns()[..width].to_vec(),
                batch.num_rows(),
            )?)
        });
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        ))
    }
}
