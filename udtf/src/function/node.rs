//! A call in the logical plan.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use tarn_common::{Result, Shared, distinct_names};

use super::layout::Layout;
use super::operator::TableFunctionExec;
use super::partition::BoundCall;
use super::{Arguments, Binding};

/// The logical node of a table function's call.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct TableFunctionNode {
    pub call: Shared<BoundCall>,
    input: LogicalPlan,
}

impl TableFunctionNode {
    /// The node that runs `binding` on `input`, whose columns `layout` describes.
    pub fn extension(
        function: String,
        binding: Binding,
        layout: Layout,
        input: LogicalPlan,
    ) -> Result<Extension> {
        let schema = Arc::new(DFSchema::try_from(Arc::clone(&binding.schema))?);
        let call = Shared(Arc::new(BoundCall {
            function,
            binding,
            layout,
            schema,
        }));
        Ok(Extension {
            node: Arc::new(Self { call, input }),
        })
    }
}

impl UserDefinedLogicalNodeCore for TableFunctionNode {
    fn name(&self) -> &str {
        tarn_dialect::TABLE_FUNCTION_NODE
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.call.0.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "TableFunction: {}", self.call.0)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        Ok(Self {
            call: self.call.clone(),
            input: inputs.swap_remove(0),
        })
    }
}

/// Turns a [`TableFunctionNode`] into its operator.
pub struct CallPlanner;

#[async_trait]
impl ExtensionPlanner for CallPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> DfResult<Option<Arc<dyn ExecutionPlan>>> {
        let node = node.as_any().downcast_ref::<TableFunctionNode>();
        Ok(node.map(|node| {
            Arc::new(TableFunctionExec::new(
                Arc::clone(&node.call.0),
                Arc::clone(&inputs[0]),
            )) as _
        }))
    }
}

/// The plan that runs `binding` on the table among `arguments`.
pub fn plan_binding(binding: Binding, arguments: &Arguments) -> Result<LogicalPlan> {
    let names = binding.schema.fields().iter().map(|field| field.name());
    distinct_names(names)
        .map_err(|error| error.within(format_args!("the result of {}", arguments.function)))?;
    let (input, layout) = match arguments.table() {
        Ok(table) => Layout::of(table, binding.reads.as_deref())?,
        // A function without a table runs once, on one row of no columns.
        Err(_) => (LogicalPlanBuilder::empty(true).build()?, Layout::default()),
    };
    TableFunctionNode::extension(arguments.function.clone(), binding, layout, input)
        .map(LogicalPlan::Extension)
}
