//! A call on its way to another process, which binds the function again.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Extension, LogicalPlan, LogicalPlanBuilder};
use serde::{Deserialize, Serialize};
use tarn_common::wire::Columns;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::planner::{Argument, TableArgument, Value};

use crate::PythonFunction;
use crate::function::{
    Arguments, Binding, BoundCall, Layout, Origin, Parameter, Signature, TableFunction,
    TableFunctionNode,
};
use crate::registry::Functions;

/// Each column with whether it descends, and whether its NULLs come first.
type Order = Vec<(usize, bool, bool)>;

/// A call with `PARTITION BY`, without its input.
#[derive(Debug, Serialize, Deserialize)]
pub struct SentCall {
    function: String,
    origin: Origin,
    /// One row, with a column for each parameter. That of the table holds nothing.
    arguments: Columns,
    table_at: usize,
    table: Columns,
    /// The clauses of the table argument, as the function sees them.
    clauses: (Vec<usize>, Order),
    /// The same for the input, which has only the columns in use.
    layout: (Vec<usize>, Vec<usize>, Order),
    returns: Columns,
}

fn flat(order: &[(usize, SortOptions)]) -> Order {
    order
        .iter()
        .map(|&(column, options)| (column, options.descending, options.nulls_first))
        .collect()
}

fn sorted(order: Order) -> Vec<(usize, SortOptions)> {
    order
        .into_iter()
        .map(|(column, descending, first)| (column, SortOptions::new(descending, first)))
        .collect()
}

impl SentCall {
    /// `None` for another kind of node. An error says why the call cannot be spread.
    pub fn of(node: &Extension) -> Option<Result<Self>> {
        node.node
            .as_any()
            .downcast_ref::<TableFunctionNode>()
            .map(|node| Self::of_call(&node.call.0))
    }

    fn of_call(call: &BoundCall) -> Result<Self> {
        let (
            BoundCall {
                function,
                binding,
                layout,
                ..
            },
            mut table_at,
        ) = (call, 0);
        let Some((origin, arguments)) = binding
            .made_by
            .as_ref()
            .filter(|_| !layout.partition_by.is_empty())
        else {
            return Err(Error::new(format!(
                "the call of {function} has one partition"
            )));
        };
        let mut values = Vec::new();
        for (index, argument) in arguments.arguments.iter().enumerate() {
            let value = match &argument.value {
                Value::Scalar(value) => value,
                Value::Table(_) => {
                    table_at = index;
                    &ScalarValue::Null
                }
            };
            values.push((argument.name.clone().unwrap_or_default(), value.to_array()?));
        }
        let table = arguments.table()?;
        Ok(Self {
            function: function.clone(),
            origin: origin.clone(),
            arguments: Columns::of_arrays(values, 1)?,
            table_at,
            table: Columns::of_fields(table.schema().fields().clone()),
            clauses: (table.partition_by.clone(), flat(&table.order_by)),
            layout: (
                layout.visible.clone(),
                layout.partition_by.clone(),
                flat(&layout.order_by),
            ),
            returns: Columns::of_fields(binding.schema.fields().clone()),
        })
    }

    /// The input's columns that make a partition.
    pub fn keys(&self) -> &[usize] {
        &self.layout.1
    }

    /// The function's name, if it is the program's own and so may be missing from another.
    pub fn registered_name(&self) -> Option<&str> {
        matches!(self.origin, Origin::Registered).then_some(&self.function)
    }

    /// The node again, over `input`.
    pub fn rebuild(self, input: LogicalPlan, functions: &Functions) -> Result<Extension> {
        let arguments = self.arguments()?;
        let binding = match &self.origin {
            Origin::Python { handler, code } => self.python(handler, code).bind(&arguments)?,
            Origin::BuiltIn => self.find(&Functions::built_in())?.bind(&arguments)?,
            Origin::Registered => self.find(functions)?.bind(&arguments)?,
        };
        if binding.schema.fields() != self.returns.fields() {
            return Err(Error::new(format!(
                "an executor's {} returns other columns than the caller's",
                self.function
            )));
        }
        self.node(binding, input)
    }

    /// A node with the call's columns, for planning what comes after it. Running it fails.
    pub fn outline(self, input: LogicalPlan) -> Result<Extension> {
        let columns = self
            .returns
            .fields()
            .iter()
            .map(|field| Field::clone(field));
        let binding = Binding::new(columns, |_| {
            Err(Error::of_kind(ErrorKind::Internal, "the call is not bound"))
        });
        self.node(binding, input)
    }

    fn node(self, binding: Binding, input: LogicalPlan) -> Result<Extension> {
        let (visible, partition_by, order_by) = self.layout;
        let layout = Layout {
            visible,
            partition_by,
            order_by: sorted(order_by),
            ..Layout::default()
        };
        TableFunctionNode::extension(self.function, binding, layout, input)
    }

    fn arguments(&self) -> Result<Arguments> {
        let table = TableArgument {
            plan: Arc::new(LogicalPlanBuilder::empty(false).build()?),
            schema: self.table.0.schema(),
            partition_by: self.clauses.0.clone(),
            order_by: sorted(self.clauses.1.clone()),
        };
        let arguments = self
            .arguments
            .fields()
            .iter()
            .enumerate()
            .map(|(index, field)| {
                let value = match index == self.table_at {
                    true => Value::Table(table.clone()),
                    false => Value::Scalar(ScalarValue::try_from_array(
                        self.arguments.0.column(index),
                        0,
                    )?),
                };
                Ok(Argument {
                    name: Some(field.name().clone()),
                    value,
                    position: None,
                })
            });
        Ok(Arguments {
            function: self.function.clone(),
            arguments: arguments.collect::<Result<_>>()?,
        })
    }

    fn find<'a>(&self, functions: &'a Functions) -> Result<&'a dyn TableFunction> {
        let found = functions.get(&Name::new([&self.function]));
        found.ok_or_else(|| {
            Error::new(format!(
                "an executor has not registered the function {}",
                self.function
            ))
        })
    }

    fn python(&self, handler: &str, code: &str) -> PythonFunction {
        let parameters = self
            .arguments
            .fields()
            .iter()
            .enumerate()
            .map(|(index, field)| Parameter {
                name: field.name().clone(),
                data_type: (index != self.table_at).then(|| field.data_type().clone()),
                default: None,
            });
        PythonFunction {
            signature: Signature {
                name: self.function.clone(),
                parameters: parameters.collect(),
            },
            returns: self
                .returns
                .fields()
                .iter()
                .map(|field| Field::clone(field))
                .collect(),
            handler: handler.into(),
            code: code.into(),
        }
    }
}
