//! A call in the logical plan.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::compute::SortOptions;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use super::operator::TableFunctionExec;
use super::{Arguments, Binding, Call, Origin, TableArgument, TableFunction};
use crate::compute::Shared;
use crate::{Error, ErrorKind, Result, distinct_names};

impl Call {
    /// The plan that runs this call with `function`.
    pub fn plan(self, function: &dyn TableFunction) -> Result<LogicalPlan> {
        let arguments = function.signature().bind(self)?;
        let made_by = Some((Origin::of(function), arguments.clone()));
        Binding { made_by, ..function.bind(&arguments)? }.plan(&arguments)
    }
}

impl Binding {
    /// The plan that runs this on the table among `arguments`.
    pub fn plan(self, arguments: &Arguments) -> Result<LogicalPlan> {
        let names = self.schema.fields().iter().map(|field| field.name());
        distinct_names(names).map_err(|error| error.within(format_args!("the result of {}", arguments.function)))?;
        let (input, layout) = match arguments.table() {
            Ok(table) => Layout::of(table, self.reads.as_deref())?,
            // One row of no columns is one partition.
            Err(_) => (LogicalPlanBuilder::empty(true).build()?, Layout::default()),
        };
        TableFunctionNode::extension(arguments.function.clone(), self, layout, input).map(LogicalPlan::Extension)
    }
}

/// What the columns of a call's input are for, by index.
#[derive(Debug, Default)]
pub struct Layout {
    /// Those that the function sees.
    pub visible: Vec<usize>,
    pub partition_by: Vec<usize>,
    /// The order is kept here because DataFusion drops a sort below a relation.
    pub order_by: Vec<(usize, SortOptions)>,
    pub description: String,
}

impl Layout {
    /// The table argument cut down to the columns in use, which DataFusion would not do below an
    /// extension node.
    fn of(table: &TableArgument, reads: Option<&[usize]>) -> Result<(LogicalPlan, Self)> {
        let width = table.schema().fields().len();
        let reads = reads.map_or_else(|| (0..width).collect(), <[_]>::to_vec);
        if reads.iter().any(|&column| column >= width) {
            return Err(Error::of_kind(
                ErrorKind::Internal,
                "the function reads a column that its table does not have",
            ));
        }
        let sorted_by = table.order_by.iter().map(|(column, _)| column);
        let mut used: Vec<usize> = reads.iter().chain(&table.partition_by).chain(sorted_by).copied().collect();
        used.sort_unstable();
        used.dedup();
        let place = |column: &usize| used.partition_point(|other| other < column);

        let name = |column: &usize| table.plan.schema().field(*column).name().clone();
        let order = table.order_by.iter().map(|(column, options)| format!("{} {options}", name(column)));
        let layout = Self {
            visible: reads.iter().map(place).collect(),
            partition_by: table.partition_by.iter().map(place).collect(),
            order_by: table.order_by.iter().map(|(column, options)| (place(column), *options)).collect(),
            description: format!(
                ", partition_by=[{}], order_by=[{}]",
                table.partition_by.iter().map(name).collect::<Vec<_>>().join(", "),
                order.collect::<Vec<_>>().join(", ")
            ),
        };
        Ok((LogicalPlanBuilder::from(Arc::clone(&table.plan)).select(used)?.build()?, layout))
    }
}

#[derive(Debug)]
pub struct BoundCall {
    pub function: String,
    pub binding: Binding,
    pub layout: Layout,
    schema: DFSchemaRef,
}

impl fmt::Display for BoundCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.function, self.layout.description)
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct TableFunctionNode {
    pub call: Shared<BoundCall>,
    input: LogicalPlan,
}

impl TableFunctionNode {
    pub fn extension(function: String, binding: Binding, layout: Layout, input: LogicalPlan) -> Result<Extension> {
        let schema = Arc::new(DFSchema::try_from(Arc::clone(&binding.schema))?);
        let call = Shared(Arc::new(BoundCall { function, binding, layout, schema }));
        Ok(Extension { node: Arc::new(Self { call, input }) })
    }
}

impl UserDefinedLogicalNodeCore for TableFunctionNode {
    fn name(&self) -> &str {
        "TableFunction"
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
        Ok(Self { call: self.call.clone(), input: inputs.swap_remove(0) })
    }
}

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
        Ok(node.map(|node| Arc::new(TableFunctionExec::new(Arc::clone(&node.call.0), Arc::clone(&inputs[0]))) as _))
    }
}
