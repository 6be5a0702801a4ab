//! An expression that a function evaluates itself, for the rows that it chooses.
//!
//! A function is given the values of its arguments, so such an expression cannot be one. Its inputs
//! are, and it is compiled here to be evaluated on them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, ident};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use tarn_common::Shared;
use tarn_common::batch::with_columns;

use crate::workarounds::resolve_lambdas;

pub fn has_lambda(expr: &Expr) -> bool {
    matches!(
        expr.exists(|part| Ok(matches!(part, Expr::Lambda(_)))),
        Ok(true)
    )
}

/// A compiled expression, and the columns that it reads.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Deferred {
    compiled: Shared<Arc<dyn PhysicalExpr>>,
    inputs: SchemaRef,
}

impl Deferred {
    /// Compiles `expr`. Also returns its inputs, which the function must take as arguments.
    pub fn new(
        expr: &Expr,
        schema: &DFSchema,
        props: &ExecutionProps,
    ) -> Result<(Self, Vec<Expr>)> {
        let mut arguments = Vec::new();
        let mut positions: HashMap<Expr, usize> = HashMap::new();
        let mut fields = Vec::new();
        // Inside a lambda, its parameters are inputs too, and so is any call that may use them.
        let is_in_lambda = resolve_lambdas(expr.clone(), schema).is_err();
        let over_inputs = expr.clone().transform_down(|part| {
            let is_input = match part {
                Expr::Column(_) | Expr::ScalarSubquery(_) => true,
                Expr::LambdaVariable(_) | Expr::HigherOrderFunction(_) => is_in_lambda,
                _ => false,
            };
            if !is_input {
                return Ok(Transformed::no(part));
            }
            let position = *positions.entry(part.clone()).or_insert(fields.len());
            let name = format!("#{position}");
            if position == fields.len() {
                fields.push(Field::new(&name, part.get_type(schema)?, true));
                arguments.push(part);
            }
            Ok(Transformed::new(ident(name), true, TreeNodeRecursion::Jump))
        })?;
        let inputs = Arc::new(Schema::new(fields));
        let schema = DFSchema::try_from(Arc::clone(&inputs))?;
        let compiled = create_physical_expr(
            &resolve_lambdas(over_inputs.data, &schema)?.data,
            &schema,
            props,
            &PhysicalPlanningContext::default(),
        )?;
        let compiled = Shared(Arc::new(compiled));
        Ok((Self { compiled, inputs }, arguments))
    }

    /// The expression, to be evaluated on [`Self::inputs`].
    pub fn expr(&self) -> &dyn PhysicalExpr {
        &**self.compiled.0
    }

    /// The values of the inputs as a batch.
    pub fn inputs(&self, values: &[ColumnarValue], rows: usize) -> Result<RecordBatch> {
        let columns = values.iter().map(|values| values.to_array(rows));
        let columns = columns.collect::<Result<_>>()?;
        Ok(with_columns(Arc::clone(&self.inputs), columns, rows)?)
    }
}
