//! A step in Ballista's physical plan, and how an executor runs one partition of it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tarn_common::Error;
use tarn_common::batch::{compacted, with_columns};
use tarn_common::settings::Settings;
use tarn_common::threads::cancelled;
use tarn_common::wire::SerializedColumns;
use tarn_engine::Engine;
use tokio::sync::mpsc::Sender;

use crate::cancel::task_cancelled;
use crate::codec::PlanCodec;
use crate::failure::packed;
use crate::json::{from_json, write_json};
use crate::slot::TaskInputs;

/// The prefix that tells an encoded step from Ballista's own nodes. Tarn's version follows it.
const MARK: &[u8] = b"\0tarn ";
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "\n");

/// All that an executor needs to know of a step.
#[derive(Debug, Serialize, Deserialize)]
pub struct StepSpec {
    /// The logical plan, encoded by [`PlanCodec`].
    pub plan: Vec<u8>,
    pub returns: SerializedColumns,
    /// The caller's settings that differ from DataFusion's defaults.
    pub settings: Vec<(String, String)>,
}

/// The operator that runs a step. Partition n of its result comes from partition n of each input.
#[derive(Clone)]
pub struct StepExec {
    spec: Arc<StepSpec>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// The engine that runs the step. It is `None` on the caller and on the scheduler.
    engine: Option<Engine>,
    properties: Arc<PlanProperties>,
}

impl StepExec {
    pub fn new(
        spec: Arc<StepSpec>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        engine: Option<Engine>,
    ) -> Self {
        let partitions = inputs
            .first()
            .map_or(0, |input| input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(spec.returns.0.schema()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            spec,
            inputs,
            engine,
            properties: Arc::new(properties),
        }
    }

    /// Plans and runs the step on one partition of its inputs, and sends its rows to `output`.
    async fn run(
        &self,
        engine: &Engine,
        inputs: Arc<TaskInputs>,
        output: Sender<Result<RecordBatch>>,
    ) -> Result<(), Error> {
        let mut state = engine.workplace().state.clone();
        let options = state.config_mut().options_mut();
        for (name, value) in &self.spec.settings {
            options.set(name, value)?;
        }
        // The executor's threads each have a partition of their own.
        options.execution.target_partitions = 1;
        let settings = Settings::of(options);
        let _cancel = settings.cancellation.on_drop();
        options.extensions.insert(settings);

        // Go straight to physical planning. The caller has analyzed and optimized the plan, and
        // Tarn's rules must not apply twice.
        let plan =
            PlanCodec(Some((engine.clone(), inputs))).decode(&self.spec.plan, &state.task_ctx())?;
        let plan = state
            .query_planner()
            .create_physical_plan(&plan, &state)
            .await?;
        let mut batches = execute_stream(plan, state.task_ctx())?;
        while let Some(batch) = batches.try_next().await? {
            output
                .send(Ok(compacted(&conformed(&batch, self.schema())?)?))
                .await
                .map_err(|_| cancelled())?;
        }
        Ok(())
    }
}

impl fmt::Debug for StepExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        "StepExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(
            Arc::clone(&self.spec),
            inputs,
            self.engine.clone(),
        )))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let engine = self
            .engine
            .clone()
            .ok_or_else(|| internal_datafusion_err!("a step ran outside an executor"))?;
        let inputs = Arc::new(TaskInputs {
            plans: self.inputs.clone(),
            partition,
            context,
            failure: OnceLock::new(),
        });
        let mut output = RecordBatchReceiverStream::builder(self.schema(), 2);
        let step = self.clone();
        let sender = output.tx();
        let runtime = engine.workplace().runtime.clone();

        // Run on the engine's threads, since Ballista's have too little stack for a planner.
        let run = async move {
            let ended = tokio::select! {
                ended = step.run(&engine, Arc::clone(&inputs), sender) => ended,
                () = task_cancelled(&inputs.context) => Err(cancelled()),
            };
            // An input's error goes back as plain text. If Ballista recognized a lost shuffle, it
            // would try to recompute it: see `running`.
            ended.map_err(|error| match inputs.failure.get() {
                Some(failure) => DataFusionError::Execution(failure.clone()),
                None => packed(&error),
            })
        };
        output.spawn_on(run, &runtime);
        Ok(output.build())
    }
}

/// Ballista's codec, with [`StepExec`] added.
pub struct TaskCodec {
    engine: Option<Engine>,
    ballista: BallistaPhysicalExtensionCodec,
}

impl TaskCodec {
    /// The steps that it decodes run on `engine`.
    pub fn new(engine: Option<Engine>) -> Self {
        Self {
            engine,
            ballista: BallistaPhysicalExtensionCodec::default(),
        }
    }
}

impl fmt::Debug for TaskCodec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("TaskCodec")
    }
}

impl PhysicalExtensionCodec for TaskCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(step) = node.downcast_ref::<StepExec>() else {
            return self.ballista.try_encode(node, bytes, converter);
        };
        bytes.extend([MARK, VERSION.as_bytes()].concat());
        write_json(&*step.spec, bytes)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(versioned) = bytes.strip_prefix(MARK) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        let spec = versioned.strip_prefix(VERSION.as_bytes()).ok_or_else(|| {
            let message = format!(
                "a node runs Tarn {}, and the caller another version",
                VERSION.trim()
            );
            packed(&Error::new(message))
        })?;
        Ok(Arc::new(StepExec::new(
            Arc::new(from_json(spec)?),
            inputs.to_vec(),
            self.engine.clone(),
        )))
    }
}

/// Casts `batch` to `schema`, whose types may differ in the names and nullability of nested fields.
pub fn conformed(batch: &RecordBatch, schema: SchemaRef) -> Result<RecordBatch> {
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| cast(column, field.data_type()));
    let columns = columns.collect::<Result<_, _>>()?;
    Ok(with_columns(schema, columns, batch.num_rows())?)
}
