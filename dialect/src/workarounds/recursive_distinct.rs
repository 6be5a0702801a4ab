//! A recursive CTE with `UNION`, which loses rows when it drops the repeated ones.
//!
//! ```text
//! WITH RECURSIVE t AS (SELECT * FROM (VALUES (0, NULL, 1), (0, 1, NULL), (0, 5, 5)) AS v(n, a, b)
//! UNION SELECT n + 1, a, b FROM t WHERE n < 0) SELECT count(*) FROM t
//! DataFusion: 2
//! Tarn: 3
//! ```
//!
//! DataFusion numbers the distinct rows, and takes a row for new if its number is the highest so
//! far. But of two rows with one hash, the second is numbered after all others of its batch.

use std::fmt;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use tarn_common::threads::locked;

/// Moves the dropping of repeated rows out of each recursive query, and into its two inputs.
pub fn deduplicate_recursions(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let replaced = plan.transform_up(|plan| {
        let query = plan.downcast_ref::<RecursiveQueryExec>();
        let Some(query) = query.filter(|query| query.is_distinct()) else {
            return Ok(Transformed::no(plan));
        };
        let seen = Arc::default();
        let new_rows = |input, is_anchor| {
            Arc::new(NewRowsExec {
                input: Arc::clone(input),
                is_anchor,
                seen: Arc::clone(&seen),
            })
        };
        let query = RecursiveQueryExec::try_new(
            query.name().into(),
            plan.schema(),
            new_rows(query.static_term(), true),
            new_rows(query.recursive_term(), false),
            false,
        )?;
        Ok(Transformed::yes(Arc::new(query) as _))
    });
    Ok(replaced?.data)
}

/// The distinct rows of one run of a recursive query.
struct SeenRows {
    rows: Box<dyn GroupValues>,
    memory: MemoryReservation,
}

impl SeenRows {
    /// Adds the rows of `batch`, and returns those that are new.
    fn add(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let known = self.rows.len();
        let mut numbers = Vec::new();
        self.rows.intern(batch.columns(), &mut numbers)?;
        self.memory.try_resize(self.rows.size())?;

        let mut is_pending = vec![true; self.rows.len() - known];
        let is_new = numbers
            .into_iter()
            .map(|number| number >= known && std::mem::take(&mut is_pending[number - known]));
        Ok(filter_record_batch(
            batch,
            &BooleanArray::from(Vec::from_iter(is_new)),
        )?)
    }
}

/// Passes on the rows that neither input of a recursive query has returned before.
#[derive(Clone)]
struct NewRowsExec {
    input: Arc<dyn ExecutionPlan>,
    /// Whether this is the first input, with which each run of the query starts.
    is_anchor: bool,
    seen: Arc<Mutex<Option<SeenRows>>>,
}

impl fmt::Debug for NewRowsExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for NewRowsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for NewRowsExec {
    fn name(&self) -> &str {
        "NewRowsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            input: children.swap_remove(0),
            ..Self::clone(&self)
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if self.is_anchor {
            // The second input may have NULLs where the first has none.
            let fields = self.schema().fields().clone();
            let nullable = fields
                .iter()
                .map(|field| Field::clone(field).with_nullable(true));
            let schema = Arc::new(Schema::new(Vec::from_iter(nullable)));
            *locked(&self.seen) = Some(SeenRows {
                rows: new_group_values(schema, &GroupOrdering::None)?,
                memory: MemoryConsumer::new("a recursive CTE").register(context.memory_pool()),
            });
        }
        let seen = Arc::clone(&self.seen);
        let batches = self.input.execute(partition, context)?;
        let new = batches.map(move |batch| match &mut *locked(&seen) {
            Some(seen) => seen.add(&batch?),
            None => internal_err!("a recursive query has run without its first input"),
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), new)))
    }
}
