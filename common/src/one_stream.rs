//! A stream of batches as the source of a plan.

use std::sync::{Arc, Mutex};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

use crate::threads::locked;
use crate::{Error, ErrorKind};

/// Rows that can be read once.
pub struct OneStream {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl OneStream {
    fn partitions(rows: SendableRecordBatchStream) -> Vec<Arc<dyn PartitionStream>> {
        vec![Arc::new(Self {
            schema: rows.schema(),
            rows: Mutex::new(Some(rows)),
        })]
    }

    /// An operator that returns `rows`.
    pub fn operator(rows: SendableRecordBatchStream) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = rows.schema();
        let scan =
            StreamingTableExec::try_new(schema, Self::partitions(rows), None, [], false, None);
        Ok(Arc::new(scan?))
    }

    /// A logical plan that returns `rows`.
    pub fn scan(rows: SendableRecordBatchStream) -> Result<LogicalPlan> {
        let table = StreamingTable::try_new(rows.schema(), Self::partitions(rows))?;
        LogicalPlanBuilder::scan("rows", provider_as_source(Arc::new(table)), None)?.build()
    }
}

impl std::fmt::Debug for OneStream {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("OneStream")
    }
}

impl PartitionStream for OneStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        locked(&self.rows).take().unwrap_or_else(|| {
            let error = Error::of_kind(ErrorKind::Internal, "a stream was read twice");
            let failed = futures::stream::iter([Err(error.into())]);
            Box::pin(RecordBatchStreamAdapter::new(
                Arc::clone(&self.schema),
                failed,
            ))
        })
    }
}
