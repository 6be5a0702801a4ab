//! Serializes a step's logical plan. DataFusion encodes its own nodes, and this codec encodes
//! Tarn's operators, functions and input slots.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, TableReference, not_impl_datafusion_err, not_impl_err};
use datafusion::execution::{SessionStateDefaults, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, ScalarUDF};
use datafusion_proto::bytes::{
    logical_plan_from_bytes_with_extension_codec, logical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use serde::{Deserialize, Serialize};
use tarn_common::wire::SerializedColumns;
use tarn_dialect::SerializedFunction;
use tarn_engine::Engine;
use tarn_feature_sql::{SerializedJoin, event_time_function};
use tarn_udtf::SentCall;

use crate::json::{from_json, write_json};
use crate::route::Route;
use crate::slot::{InputSlot, TaskInputs};

/// One of Tarn's plan nodes, as it is sent.
#[derive(Serialize, Deserialize)]
enum EncodedOperator {
    Join(SerializedJoin),
    Call(Box<SentCall>),
}

/// A scalar function that cannot be looked up by name at the other end, as it is sent.
#[derive(Serialize, Deserialize)]
enum EncodedFunction {
    Rule(SerializedFunction),
    EventTime,
    Route(SerializedColumns),
    /// DataFusion's built-in function of this name. The registry may have Tarn's in its place.
    Stock,
}

/// The codec of steps. In a task, it holds the engine whose functions the step calls and the inputs
/// that fill its slots. On the caller, it holds `None`.
pub struct PlanCodec(pub Option<(Engine, Arc<TaskInputs>)>);

impl std::fmt::Debug for PlanCodec {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("PlanCodec")
    }
}

impl PlanCodec {
    pub fn encode(plan: &LogicalPlan) -> Result<Vec<u8>> {
        Ok(logical_plan_to_bytes_with_extension_codec(plan, &Self(None))?.into())
    }

    pub fn decode(&self, bytes: &[u8], context: &TaskContext) -> Result<LogicalPlan> {
        logical_plan_from_bytes_with_extension_codec(bytes, context, self)
    }

    /// Whether every expression of `plan` is the same after encoding and decoding. A function is
    /// sent by name, and the other end may know a different function by that name.
    pub fn survives(plan: &LogicalPlan, context: &TaskContext) -> bool {
        let decoded = Self::encode(plan).and_then(|bytes| Self(None).decode(&bytes, context));
        let received = decoded.and_then(|plan| expressions(&plan));
        match (expressions(plan), received) {
            (Ok(sent), Ok(received)) => sent == received,
            _ => false,
        }
    }
}

/// DataFusion's built-in scalar function called `name`.
fn stock(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> =
        LazyLock::new(SessionStateDefaults::default_scalar_functions);
    ALL.iter().find(|function| function.name() == name)
}

/// The expressions of every node of `plan`.
fn expressions(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut all = Vec::new();
    plan.apply(|node| {
        all.extend(node.expressions());
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(all)
}

impl LogicalExtensionCodec for PlanCodec {
    fn try_encode(&self, node: &Extension, bytes: &mut Vec<u8>) -> Result<()> {
        match (SerializedJoin::of(node), SentCall::of(node)) {
            (Some(join), _) => write_json(&EncodedOperator::Join(join), bytes),
            (_, Some(call)) => write_json(&EncodedOperator::Call(Box::new(call?)), bytes),
            _ => not_impl_err!("sending {}", node.node.name()),
        }
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[LogicalPlan],
        _: &TaskContext,
    ) -> Result<Extension> {
        match (from_json(bytes)?, inputs, &self.0) {
            (EncodedOperator::Join(join), [labels, events], _) => {
                join.rebuild(labels.clone(), events.clone())
            }
            (EncodedOperator::Call(call), [input], Some((engine, _))) => {
                Ok(call.rebuild(input.clone(), engine.workplace().functions)?)
            }
            (EncodedOperator::Call(call), [input], None) => Ok(call.outline(input.clone())?),
            _ => not_impl_err!("an operator with {} inputs", inputs.len()),
        }
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let slot = table
            .downcast_ref::<InputSlot>()
            .ok_or_else(|| not_impl_datafusion_err!("sending {name}"))?;
        write_json(&slot.reads, bytes)
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        _: &TableReference,
        schema: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        let inputs = self.0.as_ref().map(|(_, inputs)| Arc::clone(inputs));
        Ok(Arc::new(InputSlot {
            reads: from_json(bytes)?,
            schema,
            inputs,
        }))
    }

    /// Writes nothing for a function that the registry has.
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        let encoded = if let Some(rule) = SerializedFunction::of(function) {
            EncodedFunction::Rule(rule)
        } else if let Some(route) = function.inner().downcast_ref::<Route>() {
            EncodedFunction::Route(route.types())
        } else if *function == event_time_function() {
            EncodedFunction::EventTime
        } else if stock(function.name()).is_some_and(|stock| **stock == *function) {
            EncodedFunction::Stock
        } else {
            return Ok(());
        };
        write_json(&encoded, bytes)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        Ok(Arc::new(match from_json(bytes)? {
            EncodedFunction::Rule(rule) => rule.rebuild(),
            EncodedFunction::EventTime => event_time_function(),
            EncodedFunction::Stock => {
                return stock(name)
                    .cloned()
                    .ok_or_else(|| not_impl_datafusion_err!("{name}"));
            }
            EncodedFunction::Route(types) => {
                Route::function(types.fields().iter().map(|field| field.data_type()))
            }
        }))
    }
}
