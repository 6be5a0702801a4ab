//! A step's plan as bytes. DataFusion writes its own nodes, and this the parts that are Tarn's.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{
    DataFusionError, Result, TableReference, not_impl_datafusion_err, not_impl_err,
};
use datafusion::execution::{SessionStateDefaults, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, ScalarUDF};
use datafusion_proto::bytes::{
    logical_plan_from_bytes_with_extension_codec, logical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tarn_common::wire::Columns;
use tarn_dialect::SerializedFunction;
use tarn_engine::Engine;
use tarn_feature_sql::{SerializedJoin, event_time_function};
use tarn_udtf::SentCall;

use crate::json::{from_json, write_json};
use crate::route::Route;
use crate::slot::{Inputs, Slot};

#[derive(Serialize, Deserialize)]
enum Operator {
    Join(SerializedJoin),
    Call(Box<SentCall>),
}

#[derive(Serialize, Deserialize)]
enum Function {
    Rule(SerializedFunction),
    EventTime,
    Route(Columns),
    /// DataFusion's of this name. The registry may have Tarn's in its place.
    Stock,
}

/// A task's has the engine whose functions it calls, and what fills the slots.
pub struct PlanCodec(pub Option<(Engine, Arc<Inputs>)>);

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

    /// Whether every expression of `plan` comes back from bytes as it is. A function travels as its
    /// name, under which the other end may know another.
    pub fn survives(plan: &LogicalPlan, context: &TaskContext) -> bool {
        let decoded = Self::encode(plan).and_then(|bytes| Self(None).decode(&bytes, context));
        matches!((expressions(plan), decoded.and_then(|plan| expressions(&plan))), (Ok(sent), Ok(got)) if sent == got)
    }
}

fn stock(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> =
        LazyLock::new(SessionStateDefaults::default_scalar_functions);
    ALL.iter().find(|function| function.name() == name)
}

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
            (Some(join), _) => write_json(&Operator::Join(join), bytes),
            (_, Some(call)) => write_json(&Operator::Call(Box::new(call?)), bytes),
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
            (Operator::Join(join), [labels, events], _) => {
                join.rebuild(labels.clone(), events.clone())
            }
            (Operator::Call(call), [input], Some((engine, _))) => {
                Ok(call.rebuild(input.clone(), engine.workplace().functions)?)
            }
            (Operator::Call(call), [input], None) => Ok(call.outline(input.clone())?),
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
            .downcast_ref::<Slot>()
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
        Ok(Arc::new(Slot {
            reads: from_json(bytes)?,
            schema,
            inputs,
        }))
    }

    /// Writes nothing for a function that the registry has.
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        let own = SerializedFunction::of(function)
            .map(Function::Rule)
            .or_else(|| {
                function
                    .inner()
                    .downcast_ref::<Route>()
                    .map(|route| Function::Route(route.types()))
            })
            .or_else(|| (*function == event_time_function()).then_some(Function::EventTime))
            .or_else(|| {
                stock(function.name())
                    .is_some_and(|stock| **stock == *function)
                    .then_some(Function::Stock)
            });
        own.map_or(Ok(()), |own| write_json(&own, bytes))
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        Ok(Arc::new(match from_json(bytes)? {
            Function::Rule(rule) => rule.rebuild(),
            Function::EventTime => event_time_function(),
            Function::Stock => {
                return stock(name)
                    .cloned()
                    .ok_or_else(|| not_impl_datafusion_err!("{name}"));
            }
            Function::Route(types) => {
                Route::function(types.fields().iter().map(|field| field.data_type()))
            }
        }))
    }
}
