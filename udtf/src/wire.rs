//! A call on its way to another process, which binds the function again.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Extension, LogicalPlan, LogicalPlanBuilder};
use serde::{Deserialize, Serialize};
use tarn_common::wire::SerializedColumns;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::planner::{Argument, TableArgument, Value};

use crate::PythonFunction;
use crate::function::{
    Arguments, Binding, BoundCall, Layout, Origin, Parameter, Signature, TableFunction,
    TableFunctionNode,
};
use crate::registry::Functions;

/// An `ORDER BY` that serde can carry: each column with whether it descends, and whether its NULLs
/// come first.
type SentOrder = Vec<(usize, bool, bool)>;

/// A call with `PARTITION BY`, without its input, in the form that is sent to an executor.
#[derive(Debug, Serialize, Deserialize)]
pub struct SentCall {
    function: String,
    origin: Origin,
    /// One row, with a column for each parameter. The column of the table parameter is NULL.
    arguments: SerializedColumns,
    /// The index of the table parameter.
    table_at: usize,
    /// The columns of the table argument, without rows.
    table: SerializedColumns,
    /// The `PARTITION BY` and `ORDER BY` of the table argument, as the function sees them.
    clauses: (Vec<usize>, SentOrder),
    /// The visible, `PARTITION BY` and `ORDER BY` columns of the node's input, which has only the
    /// columns in use.
    layout: (Vec<usize>, Vec<usize>, SentOrder),
    /// The columns of the result, without rows.
    returns: SerializedColumns,
}

fn encode_order(order: &[(usize, SortOptions)]) -> SentOrder {
    order
        .iter()
        .map(|&(column, options)| (column, options.descending, options.nulls_first))
        .collect()
}

fn decode_order(order: SentOrder) -> Vec<(usize, SortOptions)> {
    order
        .into_iter()
        .map(|(column, descending, nulls_first)| {
            (column, SortOptions::new(descending, nulls_first))
        })
        .collect()
}

impl SentCall {
    /// The call in `node`, or `None` for another kind of node. An error says why the call cannot be
    /// distributed.
    pub fn of(node: &Extension) -> Option<Result<Self>> {
        node.node
            .as_any()
            .downcast_ref::<TableFunctionNode>()
            .map(|node| Self::of_call(&node.call.0))
    }

    fn of_call(call: &BoundCall) -> Result<Self> {
        let BoundCall {
            function,
            binding,
            layout,
            ..
        } = call;
        let Some((origin, arguments)) = binding
            .made_by
            .as_ref()
            .filter(|_| !layout.partition_by.is_empty())
        else {
            return Err(Error::new(format!(
                "the call of {function} has one partition"
            )));
        };

        // The constants become one row, with a NULL in the table's position.
        let mut table_at = 0;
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
            arguments: SerializedColumns::of_arrays(values, 1)?,
            table_at,
            table: SerializedColumns::of_fields(table.schema().fields().clone()),
            clauses: (table.partition_by.clone(), encode_order(&table.order_by)),
            layout: (
                layout.visible.clone(),
                layout.partition_by.clone(),
                encode_order(&layout.order_by),
            ),
            returns: SerializedColumns::of_fields(binding.schema.fields().clone()),
        })
    }

    /// The `PARTITION BY` columns, as indices into the node's input.
    pub fn keys(&self) -> &[usize] {
        &self.layout.1
    }

    /// The function's name, if the embedding program registered it, so that another process may
    /// lack it.
    pub fn registered_name(&self) -> Option<&str> {
        matches!(self.origin, Origin::Registered).then_some(&self.function)
    }

    /// Binds the function again in this process, and returns its node over `input`.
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
            order_by: decode_order(order_by),
            ..Layout::default()
        };
        TableFunctionNode::extension(self.function, binding, layout, input)
    }

    /// The arguments as the function's `bind` takes them. The table has its columns and clauses,
    /// but an empty plan.
    fn arguments(&self) -> Result<Arguments> {
        let table = TableArgument {
            plan: Arc::new(LogicalPlanBuilder::empty(false).build()?),
            schema: self.table.0.schema(),
            partition_by: self.clauses.0.clone(),
            order_by: decode_order(self.clauses.1.clone()),
        };
        let arguments = self
            .arguments
            .fields()
            .iter()
            .enumerate()
            .map(|(index, field)| {
                let value = if index == self.table_at {
                    Value::Table(table.clone())
                } else {
                    Value::Scalar(ScalarValue::try_from_array(
                        self.arguments.0.column(index),
                        0,
                    )?)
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

    /// The Python function, with a signature rebuilt from the arguments that were sent.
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
