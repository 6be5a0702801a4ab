//! A CTE that may give other rows each time is computed once, however often it is used.
//!
//! ```text
//! WITH s AS (SELECT value AS id, random() < 0.5 AS train FROM range(1000))
//! SELECT count(*) = 0 FROM s AS a JOIN s AS b ON a.id = b.id WHERE a.train AND NOT b.train
//! DataFusion: false
//! Tarn: true
//! ```
//!
//! Each use keeps its copy of the plan, and nothing is pushed into a copy. The first to be read
//! stores its rows for all.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchemaRef, Result};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, TableType, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::TryFutureExt;
use tarn_common::Shared;
use tarn_common::spool::Spool;
use tarn_common::threads::locked;

use crate::once::Once;
use crate::scope::outer_columns;

/// The name of the logical node that calls a table function.
pub const TABLE_FUNCTION_NODE: &str = "TableFunction";

type StoredRows = Shared<Once<Spool>>;

/// The stored rows of each plan that a statement shares.
#[derive(Debug, Default)]
pub struct SharedRows(Mutex<Vec<(LogicalPlan, StoredRows)>>);

impl SharedRows {
    /// A plan that has the same rows as every other that this returns for `plan`.
    pub fn share(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let survey = Survey::of(&plan)?;
        if !survey.is_volatile || survey.reads_work_table || !outer_columns(&plan)?.is_empty() {
            return Ok(plan);
        }
        let mut known = locked(&self.0);
        let rows = match known.iter().find(|(other, _)| *other == plan) {
            Some((_, rows)) => rows.clone(),
            None => {
                let rows = Shared(Arc::default());
                known.push((plan.clone(), rows.clone()));
                rows
            }
        };
        let node = Arc::new(SharedNode { rows, input: plan });
        Ok(LogicalPlan::Extension(Extension { node }))
    }
}

/// A plan that has the rows of `plan`, and the very same each time that it is read. Returns `None`
/// if its rows depend on an outer query or on the round of a recursion.
pub fn read_twice(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let survey = Survey::of(plan)?;
    if survey.reads_work_table || !outer_columns(plan)?.is_empty() {
        return Ok(None);
    }
    if !survey.is_volatile && !survey.depends_on_order {
        return Ok(Some(plan.clone()));
    }
    let node = Arc::new(SharedNode {
        rows: Shared(Arc::default()),
        input: plan.clone(),
    });
    Ok(Some(LogicalPlan::Extension(Extension { node })))
}

/// The reasons for which two runs of a plan may give different rows.
#[derive(Default)]
struct Survey {
    /// It calls a function such as `random()`, or code that Tarn does not know.
    is_volatile: bool,
    /// The order in which rows arrive may matter, as it does to a `LIMIT` or a sum of floats.
    depends_on_order: bool,
    /// It is inside a recursion, and has other rows in each round.
    reads_work_table: bool,
}

impl Survey {
    fn of(plan: &LogicalPlan) -> Result<Self> {
        use LogicalPlan::{EmptyRelation, Filter, Join, Projection, SubqueryAlias, Union, Values};
        let mut survey = Self::default();
        // For each recursive CTE, how many more scans of its work table than definitions were met.
        let mut open_scans: HashMap<String, i64> = HashMap::new();
        plan.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::Extension(extension) if is_shared(extension) => {
                    return Ok(TreeNodeRecursion::Jump);
                }
                LogicalPlan::Extension(extension) => {
                    survey.is_volatile |= extension.node.name() == TABLE_FUNCTION_NODE;
                }
                LogicalPlan::RecursiveQuery(query) => {
                    *open_scans.entry(query.name.clone()).or_default() -= 1;
                }
                LogicalPlan::TableScan(scan) => {
                    // Another user's view is a scan, which hides what it calls.
                    survey.is_volatile |= scan.source.table_type() == TableType::View;
                    let table = source_as_provider(&scan.source);
                    if let Some(work) = table.iter().find_map(|t| t.downcast_ref::<CteWorkTable>())
                    {
                        *open_scans.entry(work.name().into()).or_default() += 1;
                    }
                }
                _ => survey.is_volatile |= node.expressions().iter().any(Expr::is_volatile),
            }
            survey.depends_on_order |= match node {
                LogicalPlan::TableScan(scan) => scan.fetch.is_some(),
                EmptyRelation(_) | Filter(_) | Join(_) | Projection(_) | SubqueryAlias(_)
                | Union(_) | Values(_) => false,
                _ => true,
            };
            Ok(TreeNodeRecursion::Continue)
        })?;
        survey.reads_work_table = open_scans.values().any(|&scans| scans > 0);
        Ok(survey)
    }
}

/// Whether `extension` came from [`SharedRows::share`].
pub fn is_shared(extension: &Extension) -> bool {
    extension.node.as_any().is::<SharedNode>()
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct SharedNode {
    rows: StoredRows,
    input: LogicalPlan,
}

impl UserDefinedLogicalNodeCore for SharedNode {
    fn name(&self) -> &str {
        "SharedRows"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SharedRows")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            rows: self.rows.clone(),
            input: inputs.swap_remove(0),
        })
    }
}

/// Plans a `SharedNode` as a `SharedRowsExec`.
pub struct SharedRowsPlanner;

#[async_trait]
impl ExtensionPlanner for SharedRowsPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let node = node.as_any().downcast_ref::<SharedNode>();
        Ok(node.map(|node| SharedRowsExec::over(Arc::clone(&inputs[0]), node.rows.clone())))
    }
}

/// Returns the stored rows, and first runs its input if no other copy has.
#[derive(Debug)]
struct SharedRowsExec {
    rows: StoredRows,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SharedRowsExec {
    fn over(input: Arc<dyn ExecutionPlan>, rows: StoredRows) -> Arc<dyn ExecutionPlan> {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(input.schema()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        Arc::new(Self {
            rows,
            input,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl DisplayAs for SharedRowsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SharedRowsExec {
    fn name(&self) -> &str {
        "SharedRowsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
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
        Ok(Self::over(children.swap_remove(0), self.rows.clone()))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = self.rows.clone();
        let input = Arc::clone(&self.input);
        let metrics = SpillMetrics::new(&self.metrics, 0);
        let read = async move {
            let store = async move {
                let batches = execute_stream(input, Arc::clone(&context))?;
                Ok(Spool::of(batches, &context, metrics).await?)
            };
            rows.0.get(store).await?.read()
        };
        let batches = read.try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
