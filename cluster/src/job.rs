//! Steps as the physical plan that Ballista schedules.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use tarn_common::Result;
use tarn_common::wire::SerializedColumns;
use tarn_tables::DivisibleTable;

use crate::codec::PlanCodec;
use crate::json::write_json;
use crate::step::{Step, StepInput, by_position};
use crate::task::{StepExec, StepSpec, TaskCodec, conformed};

/// A partition gets about this much of the files that the job reads.
const PARTITION_BYTES: u64 = 256 << 20;
/// Even a small job has a few, since a function may be slow for each row.
const MIN_PARTITIONS: usize = 8;
/// The scheduler keeps an entry for each pair of partitions of a shuffle.
const MAX_PARTITIONS: usize = 1024;

/// A tree of steps, with what is needed to run it.
#[derive(Debug)]
pub struct Job {
    /// The step that returns the result.
    pub last: Step,
    /// How many partitions each shuffle has.
    pub partitions: usize,
    /// The caller's DataFusion settings that differ from the defaults.
    settings: Vec<(String, String)>,
}

impl Job {
    pub fn new(last: Step, options: &ConfigOptions) -> Result<Self> {
        // Choose the number of partitions from the size of the files and the caller's threads.
        let files = last
            .all_inputs()
            .into_iter()
            .filter_map(|input| match input {
                StepInput::Files(files) => Some(files.bytes()),
                _ => None,
            });
        let for_size = (files.sum::<Result<u64>>()? / PARTITION_BYTES) as usize;
        let partitions = for_size
            .max(options.execution.target_partitions)
            .clamp(MIN_PARTITIONS, MAX_PARTITIONS);

        // Send only the settings that differ from DataFusion's defaults.
        let mut settings = options.entries();
        let defaults = ConfigOptions::default().entries();
        settings.retain(|entry| entry.key.starts_with("datafusion.") && !defaults.contains(entry));
        let settings = settings
            .into_iter()
            .filter_map(|entry| Some((entry.key, entry.value?)))
            .collect();
        Ok(Self {
            last,
            partitions,
            settings,
        })
    }

    /// The columns of its result.
    pub fn schema(&self) -> SchemaRef {
        self.last.schema()
    }

    /// Its plan as bytes. `sent` has the rows of each [`StepInput::Sent`], in the order of
    /// [`Step::all_inputs`].
    pub fn encode(&self, sent: Vec<Vec<RecordBatch>>) -> Result<Vec<u8>> {
        let plan = self.step(&self.last, &mut sent.into_iter())?;
        Ok(physical_plan_to_bytes_with_extension_codec(plan, &TaskCodec::new(None))?.into())
    }

    /// The physical plan of `step` and of all that it reads.
    fn step(
        &self,
        step: &Step,
        sent: &mut impl Iterator<Item = Vec<RecordBatch>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let inputs = step
            .inputs
            .iter()
            .map(|input| self.input(input, sent))
            .collect::<Result<_>>()?;
        let returns = SerializedColumns(RecordBatch::new_empty(step.schema()));
        let spec = StepSpec {
            plan: PlanCodec::encode(&step.plan)?,
            returns,
            settings: self.settings.clone(),
        };
        Ok(Arc::new(StepExec::new(Arc::new(spec), inputs, None)))
    }

    /// The physical plan that produces one input of a step.
    fn input(
        &self,
        input: &StepInput,
        sent: &mut impl Iterator<Item = Vec<RecordBatch>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(match input {
            StepInput::Files(files) => self.tickets(files)?,
            StepInput::Sent(plan, _) => {
                let schema = by_position(plan.schema().fields());
                let batches = sent.next().unwrap_or_default();

                // Deal the batches out to the partitions in turn.
                let mut partitions = vec![Vec::new(); batches.len().clamp(1, MIN_PARTITIONS)];
                for (batch, partition) in batches.iter().zip((0..partitions.len()).cycle()) {
                    partitions[partition].push(conformed(batch, Arc::clone(&schema))?);
                }
                MemorySourceConfig::try_new_exec(&partitions, schema, None)?
            }
            StepInput::Shuffled(step) => {
                let rows = self.step(step, sent)?;
                let route = step.width() - 1;
                let route = Arc::new(Column::new(rows.schema().field(route).name(), route));
                Arc::new(RepartitionExec::try_new(
                    rows,
                    Partitioning::Hash(vec![route], self.partitions),
                )?)
            }
            StepInput::Union(steps) => UnionExec::try_new(
                steps
                    .iter()
                    .map(|step| self.step(step, sent))
                    .collect::<Result<_>>()?,
            )?,
        })
    }

    /// A partition for each share of the files. Its one row, the ticket, describes the share.
    fn tickets(&self, files: &DivisibleTable) -> Result<Arc<dyn ExecutionPlan>> {
        let mut tickets = Vec::new();
        for share in files.shares(self.partitions)? {
            let mut bytes = Vec::new();
            write_json(&share, &mut bytes)?;
            let ticket: ArrayRef = Arc::new(BinaryArray::from_vec(vec![&bytes]));
            tickets.push(vec![RecordBatch::try_from_iter([("share", ticket)])?]);
        }
        Ok(MemorySourceConfig::try_new_exec(
            &tickets,
            tickets[0][0].schema(),
            None,
        )?)
    }
}
